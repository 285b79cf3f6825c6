"""What the supervisor asks of a plan, and what a plan may do to its run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from isorun.core.notes import NoteKind
from isorun.core.protocol import Spec
from isorun.core.questions import Question
from isorun.core.records import JobRecord, Metrics, Params, Report, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.store.folders import RunFolder


class PlanContext(Protocol):
    """A run, as its plan sees it. Each change is committed to the ledger before it takes effect."""

    settings: Settings
    folder: RunFolder
    # Indexed by trial number, and always current. A plan must not change them directly.
    trials: list[TrialRecord]
    # The folds to train in this command. Empty for all.
    only_folds: list[int]
    # The version of the code and the data that jobs now get.
    version: int

    def add_trial(self, params: Params) -> TrialRecord: ...

    def define(self, trial: TrialRecord, name: str, distribution: Any, value: Any) -> None:
        """Add a parameter that the worker's code defines to a trial."""

    def close_trial(self, number: int, status: Status, reason: str, kind: NoteKind = NoteKind.INFO) -> None:
        """End a trial as pruned or failed: its running jobs are stopped, and the rest never start."""

    def reopen(self, number: int) -> None:
        """Make an ended trial pending again. Its finished folds stay, unless their models are gone."""

    def discard(self, number: int) -> None:
        """Delete an ended trial's models. Its metrics and logs stay."""

    def halt(self, reason: str, interrupt: bool = False) -> None:
        """Start nothing more, and end the run as stopped. With `interrupt`, stop running jobs too."""

    def say(self, text: str, kind: NoteKind = NoteKind.INFO) -> None:
        """Show a note once, and store it with the run."""

    def warn(self, text: str) -> None:
        """Show a warning once, and store it with the run."""

    def retract(self, kind: NoteKind) -> None:
        """Remove the stored notes of this kind."""

    def past_reports(self) -> Iterator[Report]: ...


class Plan:
    """Decides which jobs a run has. Subclasses override the events that they care about."""

    # Whether `job.report` should wait to hear if its trial is pruned.
    prunes = False
    # Whether more jobs may still arrive from outside, so that the run must not end when it has none.
    open_ended = False

    def propose(self) -> tuple[int, int | None] | None:
        """Return the trial and fold of the next job, or None for now. Called only when a job could start."""
        raise NotImplementedError

    def jobs_left(self) -> int:
        """How many more jobs this plan may propose."""
        raise NotImplementedError

    def trials_planned(self) -> int:
        raise NotImplementedError

    def reported(self, trial: TrialRecord, fold: int | None, step: float, metrics: Metrics) -> None:
        pass

    def spec_for(self, trial: TrialRecord, spec: Spec) -> Spec:
        """Adjust the spec of an attempt just before it starts."""
        return spec

    def asked(self, trial: TrialRecord, question: Question, answer: Callable[[Any], None]) -> None:
        """A job waits until `answer` is called, now or later and from any thread.

        The answer is sent only after the ledger has committed the run's changes so far.
        """
        answer(None)

    def ended(self, trial: TrialRecord, job: JobRecord) -> None:
        """A job has ended for good. The trial's status is already up to date."""

    def closed(self, trial: TrialRecord) -> None:
        """The user has ended a trial, so none of its jobs may be proposed any more."""

    def tick(self) -> None:
        """Called on each turn of the loop, and so at least once a second."""
