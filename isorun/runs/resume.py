"""Decides the settings of a run that exists already, and refuses to mix different experiments."""

from __future__ import annotations

import json
import shlex
from typing import Any

from isorun.config.options import OnResume, names_where
from isorun.config.request import RunRequest
from isorun.config.space import Space
from isorun.core import function_file, secrets, spelling
from isorun.core.input_roles import is_code
from isorun.core.notes import NoteKind
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.core.text import one_line
from isorun.core.worker_ref import WorkerKind, WorkerRef
from isorun.errors import ChangedInputsError
from isorun.inputs import differences
from isorun.inputs.snapshot import Snapshot
from isorun.inputs.watched import changed_inputs
from isorun.store import upgrade
from isorun.store.ledger import Header
from isorun.supervisor.run_state import RunState

_FIXED = ("mode", "task", *names_where(lambda traits: traits.on_resume is OnResume.REFUSED))
_GUARDED = (
    *("params", "points", "command", "library_settings"),
    *names_where(lambda traits: traits.on_resume is OnResume.NEEDS_ALLOW_CHANGES),
)
_MAX_LINES = 30


def check_settings(name: str, stored: Settings, wanted: Settings, allow_changes: bool) -> list[str]:
    """Return the settings that changed, or raise if that is not allowed."""
    for key in _FIXED:
        before, after = getattr(stored, key), getattr(wanted, key)
        if key == "repeats" and (after or 1) >= (before or 1):
            continue
        if before != after:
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
    if changed and not allow_changes:
        shown = [key if key in _GUARDED else "worker" for key in changed]
        found = setting_changes({key: getattr(stored, key) for key in shown}, vars(wanted))
        raise _refusal(name, changed, list(map(as_line, found)), False)
    return changed


def setting_changes(before: dict[str, Any], after: dict[str, Any]) -> list[dict[str, Any]]:
    """The `name`, `old` and `new` value of each setting in `before`, or parameter, that differs."""
    found = []
    for key, value in before.items():
        is_table = key in ("params", "library_settings")
        old, new = (value, after[key]) if is_table else ({key: value}, {key: after[key]})
        shown_old, shown_new = secrets.masked(old), secrets.masked(new)
        found += [
            {"name": name, "old": shown_old.get(name), "new": shown_new.get(name)}
            for name in {**old, **new}
            if json.dumps(old.get(name), sort_keys=True) != json.dumps(new.get(name), sort_keys=True)
        ]
    return found


def as_line(change: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        return "not set" if value is None else one_line(json.dumps(value, ensure_ascii=False), 300)

    return f"{change['name']}: {text(change['old'])} -> {text(change['new'])}"


def check_inputs(
    name: str, stored: Header, current: dict[str, Fingerprint], allow_changes: bool, kept: Snapshot | None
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
    if changed and not allow_changes:
        before, now = upgrade.comparable_inputs(stored.settings, stored.fingerprints, current)
        found = differences.of_files(
            differences.Side("", before, kept), differences.Side("", now, today=True), 0
        )
        lines = [
            line
            for each in found
            if each["diff"]
            for line in (each["path"], *(f"  {one_line(text, 200)}" for text in each["diff"].splitlines()))
        ]
        replaced = {known.path for known in kept.replaced().values()} if kept else set()
        replaced |= {known.path for role, known in now.items() if role not in before and is_code(role)}
        replaced |= {known.path for known in (*before.values(), *now.values()) if not known.stamp}
        raise _refusal(name, changed, lines, bool(kept) and all(each["path"] in replaced for each in found))
    return changed


def _refusal(name: str, changed: list[str], lines: list[str], has_code: bool) -> ChangedInputsError:
    more = [f"and {len(lines) - _MAX_LINES:,} more lines: see {spelling.verb('diff')}"][
        : len(lines) > _MAX_LINES
    ]
    details = "".join(f"\n  {line}" for line in (*lines[:_MAX_LINES], *more)) + ("\n" if lines else " ")
    own = f" To finish with the run's own code, use {stored_code_call(name)}." if has_code else ""
    return ChangedInputsError(
        f"Changed since the run {name} began: {', '.join(changed[:10])}.{details}Choose another "
        f"{spelling.option('--name')} to start afresh, or add {spelling.option('--allow-changes')} to "
        f"keep its finished folds and carry on.{own}"
    )


def stored_code_call(name: str) -> str:
    return spelling.either(
        f"`isorun resume {shlex.quote(name)} --stored-code`", f"isorun.resume({name!r}, stored_code=True)"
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
