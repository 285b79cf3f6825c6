"""The plan of `isorun probe`: short trials, one at a time, that search for the largest batch that fits."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from isorun.core.protocol import Spec
from isorun.core.records import (
    OUT_OF_MEMORY,
    Attempt,
    JobRecord,
    Metrics,
    Outcome,
    Params,
    Status,
    TrialRecord,
)
from isorun.plans.base import Plan, PlanContext

_REPORTS = 2
# The search stops within 1/16 of the answer, since memory use varies by about that much.
_PRECISION = 16


def fitted(attempt: Attempt) -> bool:
    """Return whether the attempt ran without running out of memory or failing."""
    return attempt.outcome in (Outcome.SUCCEEDED, Outcome.PRUNED, Outcome.TIMEOUT, Outcome.DIVERGED)


def next_size(fits: int | None, fails: int | None, least: int, most: int) -> int | None:
    """Double or halve until the answer is bracketed, then bisect."""
    if fails is None:
        return min(2 * fits, most) if fits and fits < most else None
    if fits is None:
        return max(fails // 2, least) if fails > least else None
    return (fits + fails) // 2 if fails - fits > max(1, fits // _PRECISION) else None


class ProbePlan(Plan):
    """Starts with the given parameters, then varies the batch size. Each trial runs only its first fold."""

    prunes = True

    def __init__(self, run: PlanContext, params: Params, most: int) -> None:
        self._run, self._params, self._most = run, params, most
        self._next: Params | None = params
        self._reports: Counter[int] = Counter()
        self._single_batch: set[int] = set()
        # Each trial's batch size and its attempt.
        self.tried: list[tuple[int | None, Attempt]] = []
        self.fits: int | None = None
        self.fails: int | None = None
        # Whether the largest batch that was tried holds all the training data.
        self.whole_data = False

    def propose(self) -> tuple[int, int | None] | None:
        if self._next is None:
            return None
        trial, self._next = self._run.add_trial(self._next), None
        return trial.number, trial.jobs[0].fold

    def spec_for(self, trial: TrialRecord, spec: Spec) -> Spec:
        return replace(spec, probe=True)

    def jobs_left(self) -> int:
        return int(self._next is not None)

    def trials_planned(self) -> int:
        return len(self._run.trials) + 1

    def reported(self, trial: TrialRecord, fold: int | None, step: float, metrics: Metrics) -> None:
        """`job.callbacks()` shortens each fit by itself, and says how many batches the data makes."""
        if "batches_per_epoch" in metrics:
            if metrics["batches_per_epoch"] == 1:
                self._single_batch.add(trial.number)
            return
        self._reports[trial.number] += 1
        if self._reports[trial.number] >= _REPORTS:
            self._run.close_trial(trial.number, Status.PRUNED, "measured")

    def ended(self, trial: TrialRecord, job: JobRecord) -> None:
        attempt = job.attempts[0]
        # A job may run out of memory before it asks for its batch size.
        size = attempt.batch_size or (trial.params["batch_size"] if self.tried else None)
        self.tried.append((size, attempt))
        if size is None or not (fitted(attempt) or attempt.outcome in OUT_OF_MEMORY):
            return
        if fitted(attempt):
            self.fits, self.whole_data = size, trial.number in self._single_batch
        else:
            self.fails = size
        following = next_size(self.fits, self.fails, self._run.settings.min_batch_size, self._most)
        if following and not self.whole_data:
            self._next = {**self._params, "batch_size": following}
