"""Picks the display that suits standard error."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager, nullcontext

from isorun.core.observer import Observer
from isorun.display.lines import LineDisplay


def _write_unbuffered(text: str) -> None:
    """Bypasses `sys.stderr`, whose lock a stalled write would hold through the interpreter's exit."""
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
