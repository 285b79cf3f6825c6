"""Trains one trial of a stored run again, as a run of its own."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from isorun.config.options import SEARCH_ONLY
from isorun.config.request import RunRequest
from isorun.core.input_roles import is_code
from isorun.core.observer import Observer
from isorun.core.settings import Settings
from isorun.errors import ChangedInputsError, UsageError
from isorun.launch.templates import Templates
from isorun.results.result import RunResult
from isorun.results.trial_refs import RunTrial
from isorun.runs import stored_function
from isorun.runs.open import open_run, supervise
from isorun.store import fingerprints
from isorun.supervisor.interrupts import Interrupts

# Carries out several requests, side by side.
Train = Callable[[list[RunRequest]], list[RunResult]]

_NOT_CARRIED = {"keep", "time_budget", "require", *SEARCH_ONLY}


def request(source: RunTrial, name: str, **changes: Any) -> RunRequest:
    """The request to train that trial under `name`, in the same store. `changes` are settings."""
    store = str(source.result.dir.parent)
    settings = stored_function.located(
        source.result._header.settings, RunRequest({}, source.result.name, store)
    )
    usual = vars(Settings())
    carried = {k: value for k, value in vars(settings).items() if k not in _NOT_CARRIED and value != usual[k]}
    params = source.trial.params
    # A command's parameters that this trial lacks must stay known, so that their words are dropped.
    space = {k: [params.get(k)] for k in settings.params} if settings.command else {}
    space |= {k: [value] for k, value in params.items()}
    return RunRequest({**carried, "mode": "run", "params": space, "points": [params], **changes}, name, store)


def changed_inputs(result: RunResult) -> list[str]:
    """The run's code and data files that are no longer as they were."""
    changed = []
    for known in (known for known in result._header.fingerprints.values() if known.stamp):
        try:
            same = fingerprints.fingerprint(known.path, known).digest == known.digest
        except UsageError:
            same = False
        changed += [] if same else [known.path]
    return changed


def refuse_changes(source: RunTrial, remedy: str) -> None:
    if changed := changed_inputs(source.result):
        raise ChangedInputsError(
            f"Changed since {source.name} was scored: {', '.join(changed[:10])}. "
            f"Its score would not describe the new model. {remedy}"
        )


def train_all(
    requests: list[RunRequest], observer: Observer, interrupts: Interrupts, templates: Templates | None = None
) -> list[RunResult]:
    with ExitStack() as stack:
        runs = [stack.enter_context(open_run(each, observer)) for each in requests]
        return supervise(runs, observer, interrupts, templates)


def edited_code(result: RunResult) -> tuple[str, ...]:
    """The files of the run's worker that have been edited since."""
    prints = result._header.fingerprints
    code = [known for role, known in prints.items() if is_code(role)]
    present = (known for known in code if os.path.isfile(known.path))
    return tuple(
        known.path for known in present if fingerprints.fingerprint(known.path).digest != known.digest
    )
