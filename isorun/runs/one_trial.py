"""Trains one trial of a stored run again, as a run of its own."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from isorun.config.options import SEARCH_ONLY
from isorun.config.request import RunRequest
from isorun.core.input_roles import imported_modules, is_code
from isorun.core.observer import Observer
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import ChangedInputsError, UsageError
from isorun.inputs import fingerprints
from isorun.launch.templates import Templates
from isorun.results.result import RunResult
from isorun.results.trial_refs import RunTrial
from isorun.runs import stored_function
from isorun.runs.open import open_run, supervise
from isorun.supervisor.interrupts import Interrupts
from isorun.system import modules

# Carries out several requests, side by side.
Train = Callable[[list[RunRequest]], list[RunResult]]

_NOT_CARRIED = {"keep", "time_budget", "require", *SEARCH_ONLY}


def request(source: RunTrial, name: str, **changes: Any) -> RunRequest:
    """The request to train that trial under `name`, in the same store. `changes` are settings."""
    store = str(source.result.dir.parent)
    settings = stored_function.located(source.result.settings, RunRequest({}, source.result.name, store))
    settings = replace(settings, import_path=import_path(source.result))
    usual = vars(Settings())
    carried = {k: value for k, value in vars(settings).items() if k not in _NOT_CARRIED and value != usual[k]}
    params = source.trial.params
    # A command's parameters that this trial lacks must stay known, so that their words are dropped.
    space = {k: [params.get(k)] for k in settings.params} if settings.command else {}
    space |= {k: [value] for k, value in params.items()}
    return RunRequest({**carried, "mode": "run", "params": space, "points": [params], **changes}, name, store)


def import_path(result: RunResult) -> list[str]:
    """The folders where the run's worker finds the modules that it trained with, whatever PYTHONPATH is."""
    settings, prints = result.settings, result.fingerprints
    worker, own = WorkerRef.parse(settings.worker), imported_modules(prints)
    if not (worker.is_file or worker.is_module):
        return list(settings.import_path)
    if worker.is_module and "worker" in prints:
        own[worker.target] = prints["worker"].path
    own = {name: path for name, path in own.items() if os.path.isfile(path)}
    searched = [os.path.dirname(worker.target) if worker.is_file else settings.cwd, *settings.import_path]
    if all(modules.module_file(name, searched) == path for name, path in own.items()):
        return list(settings.import_path)

    def modules_hidden_by(folder: str) -> int:
        return sum(modules.module_file(name, [folder], False) not in (None, own[name]) for name in own)

    folders = dict.fromkeys(modules.import_folder(name, path) for name, path in own.items())
    return list(dict.fromkeys([*settings.import_path, *sorted(folders, key=modules_hidden_by)]))


def changed_inputs(result: RunResult) -> list[str]:
    """The run's code and data files that are no longer as they were."""
    changed = []
    for known in (known for known in result.fingerprints.values() if known.stamp):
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
    prints = result.fingerprints
    code = [known for role, known in prints.items() if is_code(role)]
    present = (known for known in code if os.path.isfile(known.path))
    return tuple(
        known.path for known in present if fingerprints.fingerprint(known.path).digest != known.digest
    )
