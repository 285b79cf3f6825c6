"""Reads every run in a store, and tells them apart."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from isorun.config.params import describe
from isorun.core import function_file, secrets
from isorun.core.records import FINAL, Status
from isorun.core.worker_ref import WorkerRef
from isorun.errors import IsorunError, UsageError
from isorun.results.follow import planned_jobs
from isorun.results.result import RunResult, read
from isorun.store.folders import Store


def read_all(store: Store) -> tuple[list[RunResult], dict[str, str]]:
    """The runs, oldest first, and by name the reason why each of the others cannot be read."""
    results, problems = [], {}
    for name in store.names():
        try:
            result = read(store.folder(name))
            results += [result] if result.labels else []
        except IsorunError as error:
            problems[name] = str(error)
    return sorted(results, key=lambda result: result.created), problems


def worker_of(result: RunResult) -> str:
    """What trained the run, as short as the user would write it."""
    settings, worker = result.settings, WorkerRef.parse(result.settings.worker)
    if settings.command or result.ensemble:
        return " ".join(secrets.masked(settings.command or ["ensemble"]))
    if worker.is_pickle:
        with suppress(UsageError):
            return function_file.read_label(worker.target).name
        return "a function"
    return os.path.basename(worker.target) + ("" if worker.function == "train" else f":{worker.function}")


def progress(result: RunResult) -> tuple[int, int]:
    """The jobs that have succeeded, and all jobs but those that were pruned or skipped."""
    statuses = [job.status for trial in result.trials for job in trial.jobs]
    dropped = sum(status in FINAL and status not in (Status.SUCCEEDED, Status.FAILED) for status in statuses)
    return statuses.count(Status.SUCCEEDED), planned_jobs(result) - dropped


def params_of(result: RunResult) -> dict[str, str]:
    """Each parameter's value, values or range, as text."""
    return {name: describe(values) for name, values in secrets.masked(result.settings.params).items()}


def differences(results: list[RunResult]) -> list[str]:
    """For each run, the parameters that not all runs of its worker share."""
    found = [(worker_of(result), params_of(result)) for result in results]
    runs = Counter(worker for worker, _ in found)
    uses = Counter((worker, *pair) for worker, params in found for pair in params.items())
    return [
        " ".join(
            f"{name}={text}"
            for name, text in params.items()
            if not 1 < uses[worker, name, text] == runs[worker]
        )
        for worker, params in found
    ]


def matching(
    results: list[RunResult],
    tags: Sequence[str],
    worker: str | None,
    note: str | None,
    params: Mapping[str, Any],
) -> list[RunResult]:
    """The runs that have all the tags, the texts in any case, and a trial with the parameters' values."""
    for name in (name for name, values in params.items() if not isinstance(values, list)):
        raise UsageError(f"Give the parameter {name} one or more values, and not a range.")
    return [
        result
        for result in results
        if set(tags) <= set(result.tags)
        and (worker or "").casefold() in worker_of(result).casefold()
        and (note or "").casefold() in (result.note or "").casefold()
        and (
            not params
            or any(all(n in t.params and t.params[n] in params[n] for n in params) for t in result.trials)
        )
    ]
