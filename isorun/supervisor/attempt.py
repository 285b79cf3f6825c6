"""One running attempt, as the parent follows it from its spec to its ending."""

from __future__ import annotations

import time
from dataclasses import replace

from isorun.core.protocol import Ending, Spec
from isorun.core.records import FINAL, JobKey, Report
from isorun.launch.base import Reported, Started
from isorun.policy.leaks import LeakDetector
from isorun.policy.recovery import Retry
from isorun.supervisor import specs
from isorun.supervisor.run_state import RunState

_MEMORY_INTERVAL = 2.0


class RunningAttempt:
    def __init__(self, run: RunState, key: JobKey, memory_limit: int | None) -> None:
        self.run, self.key = run, key
        self.trial = run.trials[key.trial]
        self.job = self.trial.job(key.fold)
        self.attempt = run.begin(self.trial, self.job)
        self._limit = run.settings.max_memory or run.settings.total_memory or memory_limit
        self._growth = LeakDetector()
        self._told_of_growth = False
        self._memory: list[list[float]] = []

    def spec(self) -> Spec:
        run = self.run
        terms, requested = run.terms_for(self.trial, self.job)
        return replace(
            specs.build(run.settings, run.sources, run.folder, self.trial, self.job, self.attempt),
            batch_size=terms.batch_size,
            requested_batch_size=requested,
            prunable=run.plan.prunes,
            files=run.files.guard.for_job(self.trial.params),
        )

    def started(self, event: Started) -> None:
        attempt = self.attempt
        first = attempt.pid is None
        attempt.pid, attempt.host, attempt.started = event.pid, event.host, attempt.started or time.time()
        attempt.start, attempt.start_reason = event.start, event.reason
        self.run.ledger.put_attempt(self.key.trial, self.key.fold, attempt, urgent=False)
        if event.reason and event.start == "fork":
            self.run.say(f"Each job starts slowly, as {event.reason}. Import it only where it is needed.")
        elif event.reason:
            self.run.say(f"Each job starts a new interpreter, which is slower: {event.reason}.")
        if first:
            self.run.observer.started(self.key, attempt)

    def reported(self, event: Reported) -> bool:
        """Whether the job should end as pruned."""
        _, step, metrics, memory, _ = event
        run, key = self.run, self.key
        if refit := run.settings.refit:
            # The training loss shows progress. Anything else may pass for a score on held-out rows.
            metrics = {k: v for k, v in metrics.items() if k == "loss" and k != refit["objective"]}
        run.ledger.add_report(Report(key.trial, key.fold, self.attempt.number, step, metrics, memory))
        run.observer.reported(key, step, metrics)
        self._growth.add(step, memory)
        if not self._told_of_growth and self._growth.urgent(self._limit):
            self._told_of_growth = True
            run.observer.warn(f"{key.label}: {self._growth.warning(self._limit)}.")
        if self.trial.status not in FINAL:
            run.plan.reported(self.trial, key.fold, step, metrics)
        return self.trial.status in FINAL

    def used(self, memory: int) -> None:
        """Store the memory so far, for those who watch the run. The keeper's finer samples replace it."""
        age = time.time() - (self.attempt.started or time.time())
        last = self._memory[-1][0] if self._memory else 0.0
        # Samples thin out as the job gets older: a day's job has about 180.
        if age - last >= max(_MEMORY_INTERVAL, last / 20):
            self._memory.append([round(age, 1), memory])
            self.run.ledger.put_attempt(
                self.key.trial, self.key.fold, self.attempt, self._memory, urgent=False
            )

    def warned(self, kind: str, message: str) -> None:
        self.attempt.warn(kind, message)
        self.run.warn(f"{message}.")

    def ended(self, ending: Ending) -> Retry | None:
        run, attempt = self.run, self.attempt
        if growth := self._growth.warning(self._limit):
            attempt.warn("memory_growth", growth)
        retry = run.end(self.trial, self.job, ending)
        run.observer.ended(self.key, self.job, attempt)
        if attempt.disk_full and not ending.full_node:
            run.halt("the disk is full. Free some space, then resume", interrupt=True)
        if retry is None:
            run.conclude(self.trial, self.job)
        elif retry.reason:
            run.observer.note(f"{self.key.label}: {retry.reason}.")
        run.files.halt_if_data_changed()
        return retry
