"""Reads a stored run into `RunResult`, `TrialResult` and `JobResult`, which are snapshots."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from isorun.core import secrets
from isorun.core.notes import STOPPED_BY_USER, NoteKind
from isorun.core.param_values import from_stored
from isorun.core.records import Attempt, JobRecord, Metrics, Outcome, Params, RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.policy import ranking
from isorun.store import database, labels
from isorun.store.folders import RETRAIN_FILE, RunFolder
from isorun.store.ledger import Header, Ledger
from isorun.system import lock

_ATTEMPT_FIELDS = (
    *("number", "pid", "host", "outcome", "message", "remedy", "stack", "start", "start_reason", "device"),
    *("batch_size", "requested_batch_size", "peak_memory", "started", "seconds", "warnings"),
    *("gpus", "gpu_memory", "peak_device_memory", "version"),
)
# Text from the job, which may repeat a secret.
_SAID = ("message", "remedy", "stack", "warnings")


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _hidden(said: Any) -> Any:
    if isinstance(said, dict):
        return {key: _hidden(text) for key, text in said.items()}
    return list(map(_hidden, said)) if isinstance(said, list) else said and secrets.hide(said)


class JobResult:
    """One fold of a trial: its `status`, its final `metrics`, and each of its `attempts`."""

    def __init__(self, folder: RunFolder, trial: int, record: JobRecord, repeat: int = 0) -> None:
        self.folder, self.trial = folder, trial
        # With repeats it counts on: fold 5 of a 5-fold run is the first of repeat 1.
        self.fold: int | None = record.fold
        self.repeat: int = repeat
        self.status: Status = record.status
        self.metrics: Metrics = record.metrics
        self.attempts: list[Attempt] = record.attempts

    def __repr__(self) -> str:
        return f"JobResult(fold={self.fold}, status='{self.status}', metrics={self.metrics})"

    @property
    def dir(self) -> Path:
        """The folder with the job's model and other output: the worker's `job.dir`."""
        return Path(self.folder.job(self.trial, self.fold))

    @property
    def epoch(self) -> int | None:
        """The Keras epoch that `metrics` describe, counted from 1. None if the job ran no Keras fit."""
        return self.attempts[-1].epoch if self.attempts else None

    def log(self, attempt: int | None = None) -> Path:
        """Return the path of an attempt's log, by default the last attempt's."""
        return Path(self.folder.log(self.trial, self.fold, attempt or len(self.attempts)))

    def to_dict(self) -> dict[str, Any]:
        place = (self.trial, self.fold)
        return {
            "fold": self.fold,
            "repeat": self.repeat,
            "status": self.status.value,
            "metrics": {name: _finite(value) for name, value in self.metrics.items()},
            "epoch": self.epoch,
            "dir": self.folder.job(*place),
            "attempts": [
                {
                    **{name: getattr(attempt, name) for name in _ATTEMPT_FIELDS},
                    **{name: _hidden(getattr(attempt, name)) for name in _SAID},
                    "outcome": attempt.outcome and attempt.outcome.value,
                    "log": self.folder.log(*place, attempt.number),
                }
                for attempt in self.attempts
            ],
        }


class TrialResult:
    """One set of parameters: its `params`, its `jobs` (one for each fold), and their `metrics`."""

    def __init__(self, folder: RunFolder, record: TrialRecord, settings: Settings | None = None) -> None:
        self.record, self._settings = record, settings or Settings()
        self.number: int = record.number
        self.status: Status = record.status
        self.params: Params = from_stored(record.params)
        # Why it was pruned or failed, where its jobs do not say.
        self.reason: str | None = record.reason
        self.discarded: bool = record.discarded
        self.jobs: list[JobResult] = [
            JobResult(folder, record.number, job, self._settings.repeat_of(job.fold)) for job in record.jobs
        ]

    def __repr__(self) -> str:
        return (
            f"TrialResult(number={self.number}, status='{self.status}', params={secrets.masked(self.params)})"
        )

    @cached_property
    def metrics(self) -> dict[str, ranking.Summary]:
        """`mean`, `std` and `n` of each metric, over the folds that succeeded."""
        if self._settings.refit and self.status is Status.SUCCEEDED:
            return {name: ranking.Summary(**each) for name, each in self._settings.refit["estimate"].items()}
        return ranking.summarise(self.record)

    def to_dict(self) -> dict[str, Any]:
        return {
            "number": self.number,
            "status": self.status.value,
            "reason": _hidden(self.reason),
            "discarded": self.discarded,
            "params": secrets.masked(self.params),
            "metrics": {
                name: {"mean": _finite(mean), "std": _finite(std), "n": n}
                for name, (mean, std, n) in self.metrics.items()
            },
            "jobs": [job.to_dict() for job in self.jobs],
        }


class RunResult:
    def __init__(self, folder: RunFolder, header: Header, records: list[TrialRecord]) -> None:
        _add_warnings(records)
        secrets.remember(header.settings.given_values)
        self.folder, self.header, self.records = folder, header, records
        self.settings, self.fingerprints = header.settings, header.fingerprints
        self.status: RunStatus = header.status
        # Why the run stopped, if it did.
        self.reason: str | None = header.reason
        self.created: float = header.created
        # For a refit, the trial that it repeats. For an ensemble, its members and its score.
        self.refit: dict[str, Any] | None = header.settings.refit
        self.ensemble: dict[str, Any] | None = header.settings.ensemble
        self.outdated = [note.text for note in header.notes if note.kind is NoteKind.OUTDATED]
        self.notes: list[str] = [
            *self.outdated,
            *(note.text for note in header.notes if note.text not in self.outdated),
        ]
        self.trials: list[TrialResult] = [TrialResult(folder, record, header.settings) for record in records]
        self.objectives: ranking.Objectives = ranking.objectives_of(header.settings, records)
        self.objective: ranking.Objective | None = self.objectives.first
        self._ranked = self.objectives.ranked(records)
        best = next(iter(self._ranked), None) if len(records) > 1 else ranking.best(header.settings, records)
        self.best: TrialResult | None = self.trials[best.number] if best else None

    def __repr__(self) -> str:
        return "".join(f"{note}\n" for note in self.outdated) + (
            f"Result(name={self.name!r}, status='{self.status}', trials={len(self.trials)}, best={self.best})"
        )

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def dir(self) -> Path:
        return self.folder.path

    def masked(self) -> RunResult:
        """The run without its secrets, for whatever shows or exports it."""
        given = self.settings.given_values
        if not secrets.found_in(given):
            return self
        header = replace(self.header, settings=replace(self.settings, **secrets.masked(given)))
        return RunResult(self.folder, header, [secrets_masked(record) for record in self.records])

    @property
    def ok(self) -> bool:
        """Whether the command line would exit with 0."""
        if self.status is RunStatus.PARTIAL:
            return not any(job.status is Status.FAILED for trial in self.trials for job in trial.jobs)
        if self.status is not RunStatus.COMPLETE:
            return False
        if self.settings.mode == "search":
            return self.best is not None
        if self.nearest:
            return False
        # A trial that the user stopped is no failure, unless nothing else is left.
        kept = [trial for trial in self.trials if trial.reason != STOPPED_BY_USER] or self.trials
        return all(trial.status is Status.SUCCEEDED for trial in kept)

    @cached_property
    def labels(self) -> labels.Labels:
        return labels.read(self.folder)

    @property
    def tags(self) -> list[str]:
        return self.labels.tags

    @property
    def note(self) -> str | None:
        return self.labels.note

    @cached_property
    def is_nightly(self) -> bool:
        """Whether `retrain` made it. It names its ensembles and refits after the night's run."""
        night = re.sub(r"\.(?:ensemble|refit).*", "", self.name)
        return any((self.dir.parent / name / RETRAIN_FILE).exists() for name in {self.name, night})

    @property
    def sampler(self) -> str | None:
        """The sampler of a search, as chosen by the user or by `auto`."""
        return self.settings.sampler

    def trial(self, number: int) -> TrialResult:
        if not 0 <= number < len(self.trials):
            raise UsageError(
                f"{self.name} has no trial {number}. Its {len(self.trials)} trials count from 0."
            )
        return self.trials[number]

    def version_of(self, trial: TrialResult) -> str | None:
        """Such as "version 2", if changes were allowed between the run's jobs."""
        own = sorted({job.attempts[-1].version for job in trial.jobs if job.attempts})
        if self.header.version == 1 or not (own and self.header.code):
            return None
        return f"version{'s' * (len(own) > 1)} {' and '.join(map(str, own))}"

    def ranked(self) -> list[TrialResult]:
        """The trials that have a score and meet the requirements, best first."""
        return [self.trials[record.number] for record in self._ranked]

    def near_misses(self) -> list[TrialResult]:
        """The complete trials that miss a requirement, nearest first."""
        return [self.trials[record.number] for record in self.objectives.near_misses(self.records)]

    @cached_property
    def front(self) -> list[TrialResult]:
        """The ranked trials that no other beats on all objectives, best on the first objective first."""
        return [self.trials[record.number] for record in self.objectives.front(self.records)]

    @cached_property
    def nearest(self) -> TrialResult | None:
        """If no complete trial meets the requirements, the one that comes nearest."""
        if not (missed := self.near_misses()):
            return None
        complete = sum(self.objectives.losses(record) is not None for record in self.records)
        return missed[0] if len(missed) == complete else None

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return {
            "name": self.name,
            "dir": str(self.dir),
            "status": self.status.value,
            "reason": _hidden(self.reason),
            "notes": _hidden(self.notes),
            "tags": self.tags,
            "note": self.note,
            "refit": self.refit,
            "ensemble": secrets.masked(self.ensemble),
            "sampler": self.sampler,
            "objective": self.objective and self.objective._asdict(),
            "objectives": [objective._asdict() for objective in self.objectives.all],
            "requirements": [requirement.text for requirement in self.objectives.requirements],
            "best": self.best.number if self.best else None,
            "front": [trial.number for trial in self.front],
            "nearest": self.nearest.number if self.nearest else None,
            "trials": [trial.to_dict() for trial in self.trials],
        }


def secrets_masked(trial: TrialRecord) -> TrialRecord:
    return replace(
        trial, params=secrets.masked(trial.params), distributions=secrets.masked(trial.distributions)
    )


def read(folder: RunFolder, trials: Callable[[Ledger], list[TrialRecord]] = Ledger.trials) -> RunResult:
    """Read a run, even while it goes on. This writes nothing, and never blocks the run."""
    alive = lock.is_held(folder.lock)
    with Ledger(folder.ledger) as ledger:
        if (header := ledger.header()) is None:
            raise UsageError(f"The run {folder.name} has not recorded anything yet. Repeat its command.")
        records = trials(ledger)
    if header.status is RunStatus.RUNNING and not alive and not lock.is_held(folder.lock):
        header.status = RunStatus.INTERRUPTED
        _mark_interrupted(records)
    with database.decoding(folder.ledger):
        return RunResult(folder, header, records)


def _mark_interrupted(records: list[TrialRecord]) -> None:
    """Show running jobs as interrupted, for a run whose process died before it could record that."""
    for trial in records:
        trial.status = Status.PENDING if trial.status is Status.RUNNING else trial.status
        for job in trial.jobs:
            if job.status is Status.RUNNING:
                job.status, job.attempts[-1].outcome = Status.PENDING, Outcome.INTERRUPTED


def _finished(trial: TrialRecord) -> Iterator[Attempt]:
    return (job.attempts[-1] for job in trial.jobs if job.status is Status.SUCCEEDED)


def _sizes_in_turn(job: JobRecord) -> list[int]:
    """Return the batch sizes that the job's model was trained at, in order, across its checkpoints."""
    sizes: list[int | None] = []
    for attempt in job.attempts:
        if any(warning["kind"] == "checkpoint_ignored" for warning in attempt.warnings):
            sizes.clear()
        if attempt.outcome is Outcome.DIVERGED:
            sizes.clear()
        elif attempt is job.attempts[-1] or (attempt.checkpointed and attempt.last_step is not None):
            sizes.append(attempt.batch_size)
    return [size for size, _ in groupby(filter(None, sizes))]


def _add_warnings(records: list[TrialRecord]) -> None:
    """Add the warnings that come from comparing attempts or jobs, such as a parameter that none read."""
    used = {
        name
        for trial in records
        for last in _finished(trial)
        for name in trial.params
        if name not in last.unread_params
    }
    for trial in records:
        for job in trial.jobs:
            retried = job.status is Status.SUCCEEDED and len(job.attempts) > 1
            if retried and len(course := _sizes_in_turn(job)) > 1:
                listed = ", then ".join(map(str, course))
                message = f"it resumed from a checkpoint, so it ran at batch size {listed}"
                job.attempts[-1].warn("batch_changed", message)
        lasts = list(_finished(trial))
        sizes = sorted({last.batch_size for last in lasts if last.batch_size})
        for last in lasts:
            for name in (name for name in last.unread_params if name not in used):
                last.warn(
                    "unused_parameter", f"the worker never read the parameter {name}; check its spelling"
                )
            if last.batch_size != last.requested_batch_size:
                asked = last.requested_batch_size
                last.warn(
                    "batch_backoff", f"memory ran out at batch size {asked}, so it used {last.batch_size}"
                )
            if len(sizes) > 1:
                listed = ", ".join(map(str, sizes))
                last.warn("mixed_batch_sizes", f"the trial's folds used different batch sizes: {listed}")
