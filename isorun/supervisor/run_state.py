"""One open run: its records in memory, and every change to them, mirrored in its ledger."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from isorun.core.notes import Note, NoteKind, as_warning
from isorun.core.observer import Observer
from isorun.core.protocol import RESULT_FILE, Ending
from isorun.core.records import (
    FINAL,
    Attempt,
    JobRecord,
    Outcome,
    Params,
    Report,
    RunStatus,
    Status,
    Terms,
    TrialRecord,
)
from isorun.errors import BusyError
from isorun.inputs.snapshot import Snapshot
from isorun.inputs.source_scan import Sources
from isorun.plans.base import Plan
from isorun.policy import outcomes, ranking, recovery
from isorun.policy.failure_limit import FailureLimit
from isorun.store import files
from isorun.store.folders import RunFolder
from isorun.store.ledger import Header, LedgerWriter
from isorun.supervisor.job_files import JobFiles
from isorun.supervisor.measured_metrics import add_measured
from isorun.supervisor.same_models import refuse_same_model
from isorun.system import lock
from isorun.system.survivors import end_survivors

# How long the keepers of a killed run may need to end their jobs.
_ORPHAN_WAIT = 10.0
_MAX_NOTES = 50


class RunState:
    """Serves as the plan's `PlanContext`. The caller holds the run's lock."""

    def __init__(
        self,
        folder: RunFolder,
        ledger: LedgerWriter,
        header: Header,
        sources: Sources,
        observer: Observer,
        code: Snapshot | None = None,
    ) -> None:
        self.folder, self.ledger, self.header, self.sources = folder, ledger, header, sources
        self.observer = observer
        self.key = str(folder.path)
        self.settings = header.settings
        self.trials = ledger.trials() if ledger.format else []
        self.plan = Plan()
        self.only_folds: list[int] = []
        self.version = header.version
        self.files = JobFiles(self, code)
        # The fraction of the machine that each of its jobs takes.
        self.share = 1.0
        self.halted: str | None = None
        self.interrupt = False
        # Whether the ledger has refused a write.
        self.broken = False
        # Trials whose jobs the loop has yet to stop.
        self.closed: list[int] = []
        self.done = sum(job.status in FINAL for trial in self.trials for job in trial.jobs)
        self._succeeded_here: set[tuple[int, int | None]] = set()
        self._discarded: list[TrialRecord] = []
        # Trials that may have ended since the last commit.
        self._changed_trials: set[int] = set()
        proven = any(job.status is Status.SUCCEEDED for trial in self.trials for job in trial.jobs)
        self._failure_limit = FailureLimit(self.settings.max_failures, proven)
        self.set_status(RunStatus.RUNNING)

    def add_trial(self, params: Params) -> TrialRecord:
        trial = TrialRecord(len(self.trials), params, jobs=list(map(JobRecord, self.settings.fold_numbers)))
        self.trials.append(trial)
        self.ledger.put_trial(trial)
        for job in trial.jobs:
            self.ledger.put_job(trial.number, job)
        self.observer.trial_added(self.key, trial)
        return trial

    def define(self, trial: TrialRecord, name: str, distribution: Any, value: Any) -> None:
        trial.params = {**trial.params, name: value}
        trial.distributions[name] = distribution
        self.ledger.put_trial(trial)
        self.ledger.put_distributions(trial)

    def close_trial(self, number: int, status: Status, reason: str, kind: NoteKind = NoteKind.INFO) -> None:
        trial = self.trials[number]
        if trial.status is Status.SUCCEEDED:
            return
        trial.status, trial.reason, trial.reason_kind = status, reason, kind
        self.ledger.put_trial(trial)
        self.closed.append(number)
        self._changed_trials.add(number)
        for job in trial.jobs:
            if job.status is Status.PENDING:
                self._set_job(trial, job, Status.PRUNED)

    def discard(self, number: int) -> None:
        self.trials[number].discarded = True
        self.ledger.put_trial(self.trials[number])
        self._discarded.append(self.trials[number])

    def halt(self, reason: str, interrupt: bool = False) -> None:
        self.interrupt |= interrupt
        if self.halted is None:
            self.halted = reason
            self.observer.note(f"Stopping: {reason}.")

    def say(self, text: str, kind: NoteKind = NoteKind.INFO) -> None:
        """Show a note once, and store it with the run."""
        if self._store_note(Note(kind, text)):
            self.observer.note(text)

    def warn(self, text: str) -> None:
        """Show a warning once, and store it with the run."""
        if self._store_note(Note(NoteKind.WARNING, as_warning(text))):
            self.observer.warn(text)

    def _store_note(self, note: Note) -> bool:
        """Return False if the run already has this note."""
        if note in self.header.notes:
            return False
        self.header.notes = [*self.header.notes[1 - _MAX_NOTES :], note]
        self.ledger.put_header(self.header)
        return True

    def retract(self, kind: NoteKind) -> None:
        """Remove the stored notes of this kind, which are no longer true."""
        self.header.notes = [note for note in self.header.notes if note.kind is not kind]
        self.ledger.put_header(self.header)

    def past_reports(self) -> Iterator[Report]:
        return self.ledger.reports() if self.ledger.format else iter(())

    def set_status(self, status: RunStatus) -> None:
        self.header.status, self.header.reason = status, self.halted
        self.ledger.put_header(self.header)

    def commit(self) -> None:
        self.ledger.commit()
        for number in sorted(self._changed_trials):
            if ranking.is_over(self.trials[number]):
                self.observer.trial_ended(self.key, self.trials[number])
        self._changed_trials.clear()
        while self._discarded:
            files.discard_trial(self.folder, self._discarded.pop())

    def begin(self, trial: TrialRecord, job: JobRecord) -> Attempt:
        attempt = Attempt(job.attempts[-1].number + 1 if job.attempts else 1, os.urandom(8).hex())
        job.attempts.append(attempt)
        self.files.began(trial, job)
        self.ledger.put_attempt(trial.number, job.fold, attempt)
        self._set_job(trial, job, Status.RUNNING)
        files.set_aside(self.folder, trial.number, job.fold, attempt.number - 1)
        return attempt

    def end(self, trial: TrialRecord, job: JobRecord, ending: Ending) -> recovery.Retry | None:
        """Record the end of the job's last attempt, and decide whether it gets another."""
        attempt = job.attempts[-1]
        ending, used = self.files.reviewed(trial, job, ending)
        outcomes.judge(attempt, ending, self.settings)
        self.files.collect(trial, job, used)
        if self.settings.refit and attempt.outcome is Outcome.SUCCEEDED:
            refuse_same_model(self.folder, trial, job)
        retry = None
        if attempt.outcome is Outcome.SUCCEEDED:
            if os.path.lexists(self.folder.job(trial.number, job.fold)):
                self._succeeded_here.add((trial.number, job.fold))
            status, job.metrics = Status.SUCCEEDED, outcomes.metrics_of(ending)
            add_measured(job, self.folder.job(trial.number, job.fold), self.settings.named_metrics)
            if refit := self.settings.refit:
                # What the worker measured is a score on rows that it trained on.
                job.metrics = {name: summary["mean"] for name, summary in refit["estimate"].items()}
        elif attempt.outcome is Outcome.PRUNED or trial.status in FINAL:
            status, job.metrics = Status.PRUNED, ending.reported
        elif isinstance(decision := recovery.decide(job.attempts, job.terms, self.settings), recovery.Retry):
            status, retry, job.terms = Status.PENDING, decision, decision.terms
        else:
            status, attempt.remedy = Status.FAILED, decision.remedy
        if status in (Status.SUCCEEDED, Status.PRUNED) or attempt.outcome is Outcome.DIVERGED:
            files.remove(self.folder.checkpoints(trial.number, job.fold))
            files.remove_evidence(self.folder, trial.number, job.fold, attempt.number)
        if status is not Status.SUCCEEDED:
            files.set_aside(self.folder, trial.number, job.fold, attempt.number)
        self.ledger.put_attempt(trial.number, job.fold, attempt, ending.memory)
        self._set_job(trial, job, status)
        for other, lost in self.files.jobs_without_model():
            other.status, lost.metrics = Status.RUNNING, {}
            self._set_job(other, lost, Status.PENDING)
        return retry

    def conclude(self, trial: TrialRecord, job: JobRecord) -> None:
        """Tell the plan and the failure limit about a job that will not be retried."""
        if job.status is Status.SUCCEEDED:
            self._failure_limit.succeeded()
        elif job.status is Status.PRUNED and job.attempts[-1].last_step is not None:
            self._failure_limit.pruned()
        elif job.status is Status.FAILED:
            reason = self._failure_limit.failed(trial.number, job.attempts[-1], self.plan.trials_planned())
            unfinished = self.plan.jobs_left() or self.done < len(self.trials) * len(trial.jobs)
            if reason and (unfinished or self.plan.open_ended):
                self.halt(reason)
        self.plan.ended(trial, job)

    def adopt(self) -> None:
        """Record the outcomes of the attempts that were running when isorun was last killed."""
        for trial in self.trials:
            for job in (job for job in trial.jobs if job.status is Status.RUNNING):
                attempt = job.attempts[-1]
                place = (trial.number, job.fold, attempt.number)
                lock.is_held(self.folder.log(*place), wait=_ORPHAN_WAIT)
                ending = Ending.read(Path(self.folder.attempt(*place), RESULT_FILE), attempt.token)
                if ending is None and (left := end_survivors(attempt.token, self.folder.attempt(*place))):
                    raise BusyError(
                        f"Process {left[0]} of the last attempt cannot be ended. Resume once it has gone."
                    )
                self.end(trial, job, ending or Ending(attempt.token, stopped="interrupted"))

    def measure_finished(self) -> None:
        """Give the jobs of earlier commands the measured metrics that only this command names."""
        names = self.settings.named_metrics
        changed = [
            (trial.number, job)
            for trial in self.trials
            for job in trial.jobs
            if job.status is Status.SUCCEEDED
            and add_measured(job, self.folder.job(trial.number, job.fold), names)
        ]
        memory = self.ledger.memory() if changed else {}
        for number, job in changed:
            last = job.attempts[-1]
            self.ledger.put_job(number, job)
            self.ledger.put_attempt(number, job.fold, last, memory.get((number, job.fold, last.number)))

    def drop_checkpoints(self) -> None:
        """Make unfinished jobs start over. Their earlier progress no longer counts in recovery."""
        files.remove(self.folder.all_checkpoints)
        memory = self.ledger.memory()
        for trial in self.trials:
            for job in (job for job in trial.jobs if job.status is not Status.SUCCEEDED):
                for attempt in (attempt for attempt in job.attempts if attempt.checkpointed):
                    attempt.checkpointed = False
                    samples = memory.get((trial.number, job.fold, attempt.number))
                    self.ledger.put_attempt(trial.number, job.fold, attempt, samples)

    def reopen_lost_jobs(self) -> None:
        """Stop the run if the models that it is about to report were deleted while it ran."""
        trials = self.trials
        if self.settings.mode == "search":
            trials = ranking.objectives_of(self.settings, trials).ranked(trials)[:1]
        for trial in (trial for trial in trials if not trial.discarded and self.settings.task == "train"):
            for job in (job for job in trial.jobs if (trial.number, job.fold) in self._succeeded_here):
                if not os.path.lexists(folder := self.folder.job(trial.number, job.fold)):
                    self.halt(
                        f"the models in {folder} were deleted during the run. Resume to train them again"
                    )
                    trial.status, job.metrics = Status.RUNNING, {}
                    self._set_job(trial, job, Status.PENDING)

    def add_repeats(self) -> None:
        """Give each trial the jobs that a higher --repeats adds. One that ended early stays as it is."""
        for trial in self.trials:
            ended_early = trial.status in (Status.PRUNED, Status.FAILED)
            for fold in self.settings.fold_numbers[len(trial.jobs) :]:
                trial.jobs.append(job := JobRecord(fold))
                trial.status = Status.RUNNING if trial.status is Status.SUCCEEDED else trial.status
                self._set_job(trial, job, Status.PRUNED if ended_early else Status.PENDING)

    def reopen_failed(self) -> None:
        for trial in self.trials:
            if any(job.status is Status.FAILED for job in trial.jobs) and trial.status is not Status.PRUNED:
                self.reopen(trial.number)

    def reopen(self, number: int) -> None:
        trial = self.trials[number]
        trial.status, trial.reason, trial.reason_kind = Status.PENDING, None, NoteKind.INFO
        for job in trial.jobs:
            if job.status is not Status.SUCCEEDED or trial.discarded:
                job.terms = Terms(since=job.attempts[-1].number + 1 if job.attempts else 1)
                job.metrics = {}
                self._set_job(trial, job, Status.PENDING)
        trial.discarded = False
        self.ledger.put_trial(trial)

    def terms_for(self, trial: TrialRecord, job: JobRecord) -> tuple[Terms, int | None]:
        """Return the job's terms, capped at a batch size that fitted in its trial, and the size asked for."""
        lasts = [other.attempts[-1] for other in trial.jobs if other.status is Status.SUCCEEDED]
        cut = [last for last in lasts if (last.batch_size or 0) < (last.requested_batch_size or 0)]
        sizes = [size for size in (job.terms.batch_size, *(last.batch_size for last in cut)) if size]
        asked = [known.requested_batch_size for known in (*job.attempts, *cut) if known.requested_batch_size]
        size = None if self.settings.no_backoff else min(sizes, default=None)
        return replace(job.terms, batch_size=size), max(asked, default=None)

    def _set_job(self, trial: TrialRecord, job: JobRecord, status: Status) -> None:
        self.done += (status in FINAL) - (job.status in FINAL)
        job.status = status
        self._changed_trials.add(trial.number)
        self.ledger.put_job(trial.number, job)
        if trial.status not in FINAL and (derived := _trial_status(trial)) is not trial.status:
            trial.status = derived
            self.ledger.put_trial(trial)
        elif trial.status is Status.PRUNED and _trial_status(trial) is Status.SUCCEEDED:
            # Its last folds finished before they could be stopped.
            trial.status, trial.reason, trial.reason_kind = Status.SUCCEEDED, None, NoteKind.INFO
            self.ledger.put_trial(trial)


def _trial_status(trial: TrialRecord) -> Status:
    statuses = {job.status for job in trial.jobs}
    order = (Status.RUNNING, Status.PENDING, Status.FAILED, Status.PRUNED, Status.SUCCEEDED)
    return next(status for status in order if status in statuses)
