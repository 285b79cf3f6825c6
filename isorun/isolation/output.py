"""Shows what a pool's children print, and the engine's notes, on the caller's own streams."""

from __future__ import annotations

from isorun.api.keywords import as_keywords
from isorun.core.observer import Observer
from isorun.core.records import JobKey
from isorun.core.text import plain
from isorun.isolation.calls import Call
from isorun.isolation.console import write

# A caller whose terminal has stalled must not fill its memory with output.
_MAX_BACKLOG = 2000


class PoolOutput(Observer):
    """Output goes through each call's inbox, so it appears before the call's result does."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self.interrupted = False
        # The running calls, by trial number.
        self.running: dict[int, Call] = {}

    def output(self, job: JobKey, lines: list[str]) -> None:
        call = self.running[job.trial]
        if not self._quiet and len(call.inbox) < _MAX_BACKLOG:
            call.inbox.put(call.console.show_log, call.prefix, lines)

    def note(self, text: str) -> None:
        """Notes from before the first call and during an interrupt say nothing that the caller needs."""
        if self.running and not self._quiet and not self.interrupted:
            self._tell(text)

    def warn(self, text: str) -> None:
        self._tell(f"Warning: {text}")

    def _tell(self, text: str) -> None:
        if call := next(iter(self.running.values()), None):
            call.inbox.put(tell, text)
        else:
            tell(text)


def tell(text: str) -> None:
    write("stderr", f"isorun: {plain(as_keywords(text))}\n")
