"""The events that a run sends to its displays and loggers."""

from __future__ import annotations

from functools import partial

from isorun.core.notes import as_warning
from isorun.core.records import Attempt, JobKey, JobRecord, Metrics, TrialRecord


class Observer:
    """A listener that ignores every event. Override the ones that you need.

    The methods are called from the supervisor's loop, so they must never block.
    """

    def note(self, text: str) -> None:
        """Something that the user should know, such as a fallback or a retry."""

    def warn(self, text: str) -> None:
        """Something that may need the user's attention. `text` does not begin with "Warning"."""
        self.note(as_warning(text))

    def progress(self, done: int, total: int) -> None:
        """`done` of `total` jobs have ended and will not be retried."""

    def trial_added(self, run: str, trial: TrialRecord) -> None:
        """A trial was created. `run` is the run's folder, as in `JobKey`."""

    def trial_ended(self, run: str, trial: TrialRecord) -> None:
        """A trial succeeded, failed or was pruned, and none of its jobs is still running."""

    def started(self, job: JobKey, attempt: Attempt) -> None:
        """An attempt's process has started."""

    def output(self, job: JobKey, lines: list[str]) -> None:
        """The job printed these lines."""

    def reported(self, job: JobKey, step: float, metrics: Metrics) -> None:
        """The job called `job.report`."""

    def usage(self, job: JobKey, memory: int) -> None:
        """The job's processes now use this many bytes."""

    def ended(self, job: JobKey, record: JobRecord, attempt: Attempt) -> None:
        """An attempt has ended. `record.status` is pending if the job will be retried."""


class Observers(Observer):
    """Sends every event to each observer in `members`, in order."""

    def __init__(self, *members: Observer) -> None:
        self.members = list(members)
        for event in vars(Observer):
            if not event.startswith("_"):
                setattr(self, event, partial(self.send, event))

    def send(self, event: str, *arguments: object) -> None:
        for member in self.members:
            getattr(member, event)(*arguments)
