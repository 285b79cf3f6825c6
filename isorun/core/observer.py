"""What the supervisor tells whoever is watching."""

from __future__ import annotations

from isorun.core.records import Attempt, JobKey, JobRecord, Metrics


class Observer:
    """Ignores everything. Its methods run in the supervisor's loop, so an override must never block."""

    def note(self, text: str) -> None:
        """Something that the user should know: a fallback, a retry, a warning."""

    def progress(self, done: int, total: int) -> None:
        """How many jobs have ended for good, of how many."""

    def started(self, job: JobKey, attempt: Attempt) -> None:
        pass

    def output(self, job: JobKey, lines: list[str]) -> None:
        pass

    def reported(self, job: JobKey, step: float, metrics: Metrics) -> None:
        pass

    def usage(self, job: JobKey, memory: int) -> None:
        pass

    def ended(self, job: JobKey, record: JobRecord, attempt: Attempt) -> None:
        pass
