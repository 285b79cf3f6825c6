"""Runs isorun's real search plan one job at a time in this process, with no ledger and no children."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from isorun.config import params
from isorun.config.search_choices import defaults
from isorun.config.space import Space
from isorun.core.records import FINAL, Attempt, JobRecord, Metrics, Params, Report, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.plans.search.plan import SearchPlan

# Takes the parameters and the fold, and gives the metrics of each epoch. The last are the job's result.
Training = Callable[[Params, int], Iterable[Metrics]]


class InMemorySearch:
    def __init__(self, space: dict[str, Any], **options: Any) -> None:
        stored = params.from_varied(space, "space")
        asked = Settings(mode="search", params=stored, **options)
        self.settings = Settings(**vars(asked) | defaults(asked, Space(stored), None))
        self.trials: list[TrialRecord] = []
        self.epochs, self.version = 0, 1
        context: Any = self
        self.plan = SearchPlan(context)

    def add_trial(self, values: Params) -> TrialRecord:
        jobs = list(map(JobRecord, self.settings.fold_numbers))
        self.trials.append(TrialRecord(len(self.trials), values, jobs=jobs))
        return self.trials[-1]

    def close_trial(self, number: int, status: Status, reason: str, *_: Any) -> None:
        trial = self.trials[number]
        trial.status, trial.reason = status, reason
        for job in trial.jobs:
            job.status = Status.PRUNED if job.status is Status.PENDING else job.status

    def past_reports(self) -> Iterator[Report]:
        return iter(())

    def say(self, *_: Any, **__: Any) -> None:
        pass

    retract = warn = say

    def run_job(self, train: Training) -> bool:
        """Run the next job. False if the search is over."""
        if (proposal := self.plan.propose()) is None:
            return False
        trial = self.trials[proposal[0]]
        job = trial.job(proposal[1])
        job.status, job.attempts = Status.RUNNING, [Attempt(1)]
        for epoch, job.metrics in enumerate(train(trial.params, job.fold or 0)):  # noqa: B020
            self.epochs += 1
            self.plan.reported(trial, job.fold, epoch, job.metrics)
            if trial.status in FINAL:
                break
        job.status = Status.PRUNED if trial.status in FINAL else Status.SUCCEEDED
        if all(other.status is Status.SUCCEEDED for other in trial.jobs):
            trial.status = Status.SUCCEEDED
        self.plan.ended(trial, job)
        return True
