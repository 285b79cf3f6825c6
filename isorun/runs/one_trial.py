"""Trains one trial of a stored run again, as a run of its own."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NoReturn

from isorun.config.options import SEARCH_ONLY
from isorun.config.request import RunRequest
from isorun.core import function_file, spelling
from isorun.core.input_roles import imported_modules, is_code
from isorun.core.observer import Observer
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerKind, WorkerRef
from isorun.errors import ChangedInputsError, UsageError
from isorun.inputs import fingerprints, snapshot
from isorun.inputs.snapshot import Snapshot
from isorun.launch.templates import Templates
from isorun.results.result import JobResult, RunResult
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
    if (code := one_code(source)) and (function := code.folder / function_file.FILE).exists():
        settings = replace(settings, worker=str(WorkerRef.pickled(function)))
    usual = vars(Settings())
    carried = {k: value for k, value in vars(settings).items() if k not in _NOT_CARRIED and value != usual[k]}
    params = source.trial.params
    # A command's parameters that this trial lacks must stay known, so that their words are dropped.
    space = {k: [params.get(k)] for k in settings.params} if settings.command else {}
    space |= {k: [value] for k, value in params.items()}
    given = {**carried, "mode": "run", "params": space, "points": [params], **changes}
    return RunRequest(given, name, store, code=code)


def code_by_job(result: RunResult, jobs: Sequence[JobResult]) -> list[Snapshot | None]:
    """The stored code that trained each job. None if the run was stored without it."""
    # Of the snapshots that share a version, the last knows all that its jobs used.
    newest: dict[int, int] = {}
    for attempt in (each for trial in result.trials for job in trial.jobs for each in job.attempts):
        newest[attempt.version] = max(attempt.code, newest.get(attempt.version, 0))
    numbers = [newest[job.attempts[-1].version] if job.attempts else result.header.code for job in jobs]
    loaded = {number: snapshot.load(result.folder, number) for number in numbers}
    return [loaded[number] for number in numbers]


def one_code(source: RunTrial, jobs: Sequence[JobResult] | None = None) -> Snapshot | None:
    """The stored code of a trial, or of these of its jobs. Refuses folds that different code trained."""
    found = code_by_job(source.result, jobs or source.trial.jobs)
    if not is_one_code(found):
        refuse_mixed(source.name)
    return found[-1] and found[-1].verified()


def is_one_code(found: Sequence[Snapshot | None]) -> bool:
    return all(each is found[0] or _digests(each) == _digests(found[0]) for each in found)


def refuse_mixed(name: str) -> NoReturn:
    raise ChangedInputsError(
        f"The folds of {name} were trained by different versions of the code, and this takes one. Train it "
        f"again under another {spelling.option('--name')}. Where a {spelling.option('--worker')} can be "
        "given, one that fits every fold will do."
    )


def _digests(code: Snapshot | None) -> dict[str, str] | None:
    held = code.sources.held if code else {}
    return {role: known.digest for role, known in (code.kept() | held).items()} if code else None


def import_path(result: RunResult) -> list[str]:
    """The folders where the run's worker finds the modules that it trained with, whatever PYTHONPATH is."""
    settings, prints = result.settings, result.fingerprints
    worker, own = WorkerRef.parse(settings.worker), imported_modules(prints)
    if not (worker.is_file or worker.is_module):
        return list(settings.import_path)
    if worker.is_module and "worker" in prints:
        own[worker.target] = prints["worker"].path
    own = {name: path for name, path in own.items() if result.header.code or os.path.isfile(path)}
    searched = [os.path.dirname(worker.target) if worker.is_file else settings.cwd, *settings.import_path]
    if all(modules.module_file(name, searched) == path for name, path in own.items()):
        return list(settings.import_path)

    def modules_hidden_by(folder: str) -> int:
        return sum(modules.module_file(name, [folder], False) not in (None, own[name]) for name in own)

    folders = dict.fromkeys(modules.import_folder(name, path) for name, path in own.items())
    return list(dict.fromkeys([*settings.import_path, *sorted(folders, key=modules_hidden_by)]))


def changed_inputs(source: RunTrial) -> list[str]:
    """The trial's inputs that are no longer as they were, and of which it has no copy to use."""
    code, changed = one_code(source), []
    prints, replaced = (code.prints, code.replaced()) if code else (source.result.fingerprints, {})
    for known in (known for role, known in prints.items() if known.stamp and role not in replaced):
        try:
            same = fingerprints.fingerprint(known.path, known).digest == known.digest
        except UsageError:
            same = False
        changed += [] if same else [known.path]
    return changed


def refuse_changes(source: RunTrial, remedy: str) -> None:
    if changed := changed_inputs(source):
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


def refuse_edited_code(result: RunResult) -> None:
    """For a run that was stored without its code. A built-in worker reads its older models."""
    if WorkerRef.parse(result.settings.worker).kind is WorkerKind.BUILT_IN:
        return
    code = (
        known for role, known in result.fingerprints.items() if is_code(role) and os.path.isfile(known.path)
    )
    if edited := [
        known.path for known in code if fingerprints.fingerprint(known.path).digest != known.digest
    ]:
        raise ChangedInputsError(
            f"{', '.join(edited[:10])} changed after {result.name} was trained, and that run was stored "
            "without its code. Restore the code or, if it still fits the models, name it as "
            f"{spelling.option('--worker')}."
        )
