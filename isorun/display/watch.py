"""`show --watch`: turns the changes in another process's ledger into the events of a live view."""

from __future__ import annotations

import os
import time

from isorun.core.observer import Observer
from isorun.core.records import FINAL, JobKey, RunStatus
from isorun.core.text import format_params, plain
from isorun.errors import UsageError
from isorun.policy.ranking import is_over
from isorun.results.follow import RunFollower, planned_jobs
from isorun.results.leaderboard import spread
from isorun.results.result import RunResult
from isorun.store.folders import RunFolder
from isorun.store.ledger import Ledger
from isorun.system import lock
from isorun.system.log_tail import Tail

_INTERVAL = 0.3


def watch(folder: RunFolder, observer: Observer, trial: int | None = None) -> RunResult:
    """Show the run, or one `trial` of it, until it ends. Return it as it then stands."""
    follower = RunFollower(folder)
    result = _first_read(follower)
    if result.status is not RunStatus.RUNNING:
        return result
    observer.note(f"Watching {folder.name}. Ctrl-C stops watching, and the run goes on.")
    events = _Events(result, observer, trial)
    while True:
        began = time.monotonic()
        events.send(result, follower)
        if result.status is not RunStatus.RUNNING:
            return result
        time.sleep(_INTERVAL)
        if not os.path.exists(folder.ledger):
            raise UsageError(f"The run {folder.name} has been deleted.")
        result = follower.refresh()
        # Leave most of a core to the run, however large it is.
        time.sleep(min(1.0, max(0.0, time.monotonic() - began - _INTERVAL)))


def _first_read(follower: RunFollower) -> RunResult:
    """A run that is only starting has a ledger with nothing in it yet."""
    while lock.is_held(follower.folder.lock):
        with Ledger(follower.folder.ledger) as ledger:
            if (header := ledger.header()) and header.status is RunStatus.RUNNING:
                break
        time.sleep(_INTERVAL)
    return follower.refresh()


class _Events:
    def __init__(self, result: RunResult, observer: Observer, trial: int | None) -> None:
        self._observer, self._trial = observer, trial
        # The attempts that need no more events. Those that ended before we came are not replayed.
        self._ended = {
            (each.number, job.fold, attempt.number)
            for each in result.trials
            for job in each.jobs
            for attempt in job.attempts
            if attempt.outcome
        }
        self._ended_trials = {record.number for record in result.records if is_over(record)}
        self._tails: dict[tuple[JobKey, int], Tail] = {}
        self._last_report = 0
        self._best: int | None = None

    def send(self, result: RunResult, follower: RunFollower) -> None:
        done = sum(job.status in FINAL for trial in result.trials for job in trial.jobs)
        self._observer.progress(done, planned_jobs(result))
        for number in sorted(follower.changed):
            if self._trial in (None, number):
                self._starts_and_ends(result, number)
                if is_over(record := result.records[number]) and number not in self._ended_trials:
                    self._ended_trials.add(number)
                    self._observer.trial_ended(str(result.dir), record)
        running = {key.trial for key, _ in self._tails}
        with Ledger(result.folder.ledger) as ledger:
            for report in ledger.reports(running, self._last_report, follower.cursor.report):
                if (
                    (key := JobKey(str(result.dir), report.trial, report.fold)),
                    report.attempt,
                ) in self._tails:
                    self._observer.reported(key, report.step, report.metrics)
            memory = ledger.memory(running)
        self._last_report = follower.cursor.report
        for (key, attempt), tail in self._tails.items():
            self._observer.output(key, tail.read())
            if samples := memory.get((key.trial, key.fold, attempt)):
                self._observer.usage(key, int(samples[-1][1]))
        if (
            (best := result.best)
            and result.objective
            and len(result.trials) > 1
            and best.number != self._best
        ):
            self._best, metric = best.number, result.objective.metric
            score = f"{metric} {spread(best.metrics.get(metric))}"
            self._observer.note(
                plain(f"Best so far: trial {best.number}, {score}  {format_params(best.params)}")
            )

    def _starts_and_ends(self, result: RunResult, number: int) -> None:
        for job in result.records[number].jobs:
            key = JobKey(str(result.dir), number, job.fold)
            for attempt in job.attempts:
                place = (number, job.fold, attempt.number)
                if place in self._ended or not (attempt.started or attempt.outcome):
                    continue
                if (key, attempt.number) not in self._tails:
                    self._tails[key, attempt.number] = Tail(result.folder.log(*place))
                    self._observer.started(key, attempt)
                if attempt.outcome:
                    self._ended.add(place)
                    self._observer.output(key, self._tails.pop((key, attempt.number)).finish())
                    self._observer.ended(key, job, attempt)
