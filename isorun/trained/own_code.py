"""Chooses the code that a trained model predicts with, and checks the other files that it read."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from isorun.core import spelling
from isorun.core.input_roles import READ_ROLE, imported_modules
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerKind, WorkerRef
from isorun.errors import ChangedInputsError, UsageError
from isorun.inputs import additions, fingerprints, functions, reads, source_scan, walk
from isorun.inputs.snapshot import Snapshot
from isorun.inputs.source_scan import Sources
from isorun.results.result import JobResult, RunResult
from isorun.results.trial_refs import RunTrial
from isorun.runs import one_trial
from isorun.system import fixed_outputs
from isorun.system.file_journal import Journal
from isorun.trained import evidence


def in_store(code: Snapshot) -> Sources:
    """Its sources, with the paths of the stored copies."""
    files = {place: code.copy_of(path) or path for place, path in code.sources.files.items()}
    return replace(code.sources, files=files)


def defines(sources: Sources, name: str) -> bool:
    try:
        functions.require(sources, name, "")
    except UsageError:
        return False
    return True


def choose(result: RunResult, jobs: Sequence[JobResult]) -> list[Snapshot] | None:
    """The stored code for each job, or None if the project's files serve.

    They do if they have only gained a function that prediction needs, or if the run was stored without code.
    """
    found = one_trial.code_by_job(result, jobs)
    kept = [code.verified() for code in {id(code): code for code in found}.values() if code]
    if None in found:
        if kept:
            one_trial.refuse_mixed(result.name)
        one_trial.refuse_edited_code(result)
        return None
    if WorkerRef.parse(result.settings.worker).kind in (WorkerKind.FILE, WorkerKind.MODULE):
        for name in ("predict", "evaluate"):
            lacking = [code for code in kept if not defines(in_store(code), name)]
            if lacking and defines(lacking[0].sources, name):
                if not (altered := [path for code in kept for path in additions.altered(code)]):
                    return None
                if name == "predict":
                    raise ChangedInputsError(
                        f"{result.name} was trained before its worker had a predict, and more than that has "
                        f"changed in {', '.join(dict.fromkeys(altered))}: see {spelling.verb('diff')}. If "
                        f"that code still fits the models, name it as {spelling.option('--worker')}."
                    )
    return [code for code in found if code]


def has_worker_file(settings: Settings) -> bool:
    return settings.worker is not None and not WorkerRef.parse(settings.worker).is_pickle


def predicting_script(result: RunResult, jobs: Sequence[JobResult]) -> str | None:
    """The stored script of `python script.py`, as a worker, if it defines `predict(model_dir, data)`."""
    if not (result.settings.command and (code := last_stored(result, jobs))):
        return None
    copy = code.sources.worker and code.copy_of(WorkerRef.parse(code.sources.worker).target)
    return code.sources.worker if copy and functions.script_predicts(copy) else None


def to_publish(source: RunTrial) -> tuple[Sources, dict[str, str], Snapshot | None] | None:
    """A trial's sources and its other modules by name, with their stored code. None if it has no worker."""
    result, jobs = source.result, evidence.predicting_jobs(source.trial)
    if not (has_worker_file(result.settings) or predicting_script(result, jobs)):
        return None
    if found := choose(result, jobs):
        if not one_trial.is_one_code(found):
            one_trial.refuse_mixed(source.name)
        return found[-1].sources, imported_modules(found[-1].prints) | found[-1].sources.imported, found[-1]
    if (worker := WorkerRef.parse(result.settings.worker)).is_file and not os.path.exists(worker.target):
        return None
    settings = replace(result.settings, task="predict", import_path=one_trial.import_path(result))
    sources, known = source_scan.inspect(settings), imported_modules(result.fingerprints)
    return (
        sources,
        {name: path for name, path in known.items() if os.path.isfile(path)} | sources.imported,
        None,
    )


def from_store(code: Snapshot | None, paths: Mapping[str, str]) -> dict[str, str]:
    """The same files and folders, with the stored copy in place of each file that training used."""
    kept = {known.path for known in code.kept().values()} if code else set()
    found = {}
    for place, path in paths.items():
        inside = {each for each in kept if each.startswith(f"{path}/")}
        for file in sorted(inside | {file for file, _ in walk.files(path)}) if inside else [path]:
            inner = os.path.normpath(os.path.join(place, os.path.relpath(file, path)))
            found[inner] = code.tree + file if code and file in kept else file
    return found


def last_stored(result: RunResult, jobs: Sequence[JobResult]) -> Snapshot | None:
    return one_trial.code_by_job(result, jobs[-1:])[0]


def files_read(prints: dict[str, Fingerprint]) -> dict[str, Fingerprint]:
    """The files of a run that its `predict` may need as well."""
    return {role: known for role, known in prints.items() if role.startswith((READ_ROLE, "watch "))}


def note_files_used(scored: RunResult, code: Sequence[Snapshot]) -> None:
    """After prediction: `diff` is to show the stored files that only `predict` uses, too."""
    for stored in code[-1:]:
        jobs = (job for trial in scored.trials for job in trial.jobs if job.attempts)
        stored.used_to_predict([path for job in jobs for path in Journal(str(job.log().parent)).kept])


def refuse_changed_files(
    scored: RunResult, needs: Iterable[Fingerprint], folders: Sequence[str], cwd: str, data: str
) -> None:
    """After prediction: refuse if it read a project file that training had with other content."""
    attempts = (job.log().parent for trial in scored.trials for job in trial.jobs if job.attempts)
    used = [Journal(str(folder)) for folder in attempts]
    read = {path for each in used for path in each.read if not reads.is_within(path, [data, *folders])}
    expected = [known for known in needs if known.path in read]
    for path in read:
        own = (fixed_outputs.place_in(folder, path, cwd) for folder in folders if path.startswith(cwd))
        expected += [
            fingerprints.fingerprint(copy)._replace(path=path) for copy in own if os.path.isfile(copy)
        ]
    for known in expected:
        if os.path.isfile(known.path) and fingerprints.fingerprint(known.path, known).digest != known.digest:
            raise ChangedInputsError(
                f"predict reads {known.path}, which is not as it was when the model was trained, so nothing "
                "was written. Restore it. A file that a model needs is safe in job.dir, which predict gets "
                "as model_dir."
            )
