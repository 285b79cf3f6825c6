"""Decides the settings of a run that exists already, and refuses to mix different experiments."""

from __future__ import annotations

import json

from isorun.config.options import OnResume, names_where
from isorun.config.request import RunRequest
from isorun.config.space import Space
from isorun.core import function_file, spelling
from isorun.core.input_roles import is_code
from isorun.core.notes import NoteKind
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerKind, WorkerRef
from isorun.errors import ChangedInputsError
from isorun.inputs.watched import changed_inputs
from isorun.store.ledger import Header
from isorun.supervisor.run_state import RunState

_FIXED = ("mode", "task", *names_where(lambda traits: traits.on_resume is OnResume.REFUSED))
_GUARDED = (
    *("params", "points", "command"),
    *names_where(lambda traits: traits.on_resume is OnResume.NEEDS_ALLOW_CHANGES),
)


def check_settings(name: str, stored: Settings, wanted: Settings, allow_changes: bool) -> list[str]:
    """Return the settings that changed, or raise if that is not allowed."""
    for key in _FIXED:
        if (before := getattr(stored, key)) != (after := getattr(wanted, key)):
            raise ChangedInputsError(
                f"The run {name} has {key} {before}, and cannot carry on with {after}. Choose another "
                f"{spelling.option('--name')}."
            )
    changed = [
        key
        for key in _GUARDED
        if json.dumps(getattr(stored, key), sort_keys=True)
        != json.dumps(getattr(wanted, key), sort_keys=True)
    ]
    if wanted.mode == "search":
        # A search's points only say where it starts.
        wider = Space(wanted.params).widens(Space(stored.params))
        changed = [key for key in changed if key != "points" and not (key == "params" and wider)]
    if WorkerRef.parse(stored.worker).function != WorkerRef.parse(wanted.worker).function:
        changed.append("the worker's function")
    _refuse_unless(allow_changes, name, changed)
    return changed


def check_inputs(
    name: str, stored: Header, current: dict[str, Fingerprint], allow_changes: bool
) -> list[str]:
    """Return the inputs that changed, or raise if that is not allowed."""
    changed = changed_inputs(stored, current)
    if WorkerRef.parse(stored.settings.worker).kind is WorkerKind.BUILT_IN:
        code = {
            known.path
            for prints in (stored.fingerprints, current)
            for role, known in prints.items()
            if is_code(role)
        }
        upgraded = [f"the built-in worker {stored.settings.worker}, as isorun was upgraded"]
        changed = (upgraded if code & set(changed) else []) + [path for path in changed if path not in code]
    _refuse_unless(allow_changes, name, changed)
    return changed


def _refuse_unless(allowed: bool, name: str, changed: list[str]) -> None:
    if changed and not allowed:
        raise ChangedInputsError(
            f"Changed since the run {name} began: {', '.join(changed[:10])}. Choose another "
            f"{spelling.option('--name')} to start afresh, or add {spelling.option('--allow-changes')} to "
            "keep its finished folds and carry on."
        )


def say_which_code_runs(run: RunState, request: RunRequest, changes: list[str]) -> None:
    """Make sure that nobody takes the results of old code for those of an edit."""
    worker, will_train = WorkerRef.parse(run.settings.worker), run.plan.jobs_left()
    resumed = f"Resumed after a change of {', '.join(changes[:10])}"
    if will_train or changes:
        run.retract(NoteKind.OUTDATED)
    if changes and run.done and not will_train:
        run.say(
            f"Nothing was trained: every result is from the old code or data. {resumed}; "
            "to train with it, give the run another name.",
            NoteKind.OUTDATED,
        )
    elif changes:
        run.say(f"{resumed}; earlier results are kept.")
    if worker.is_pickle and "worker" not in request.given and (request.retry_failed or request.allow_changes):
        function = function_file.read_label(worker.target).name
        advice = (
            f"isorun.resume({run.folder.name!r}, worker={function}, retry_failed=True, allow_changes=True)"
        )
        if will_train:
            run.warn(f"This runs the stored copy of {function}, without later edits. To use those: {advice}.")
        elif not changes:
            run.say(
                f"Nothing was trained: every result is from the stored copy of {function}, without later "
                "edits. To train with those, give the run another name.",
                NoteKind.OUTDATED,
            )
