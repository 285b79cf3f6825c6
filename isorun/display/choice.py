"""Chooses the display for the command line: a live view on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager, nullcontext

from isorun.core.observer import Observer
from isorun.display.lines import LineDisplay


def _write_unbuffered(text: str) -> None:
    """Write past `sys.stderr`: a stalled write would hold its lock, and Python could then not exit."""
    data = text.encode(sys.stderr.encoding, errors="replace")
    while data:
        data = data[os.write(2, data) :]


def for_terminal(quiet: bool, named: bool = False) -> AbstractContextManager[Observer]:
    if quiet or sys.stderr is None:
        return nullcontext(Observer())
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from isorun.display.live import LiveDisplay

        return LiveDisplay(named)
    return LineDisplay(_write_unbuffered, named)
