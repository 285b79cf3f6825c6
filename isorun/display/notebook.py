"""The live view in a notebook: one output, redrawn in place. It needs no widgets and no scripts."""

from __future__ import annotations

import contextvars
import importlib
import time
from collections import deque
from html import escape
from typing import Any

from isorun.core.text import format_metrics, one_line
from isorun.core.units import format_duration, format_size
from isorun.display.lines import Line
from isorun.display.result_html import preformatted, table
from isorun.display.state import RunningJobsDisplay

_REFRESH = 0.5
_MAX_ROWS = 20
_MAX_NOTES = 20
_LIVE_LINES = 10
_KEPT_LINES = 200
_LINE_WIDTH = 300


class NotebookDisplay(RunningJobsDisplay):
    """Only the newest lines are shown, so that long logs are not saved in the notebook's file."""

    def __init__(self) -> None:
        super().__init__(lambda text: None)
        self._notes: deque[str] = deque(maxlen=_MAX_NOTES)
        self._log: deque[str] = deque(maxlen=_KEPT_LINES)
        self._handle: Any = None
        self._drawn_at = 0.0
        # Jupyter uses the thread's context to decide which cell an output belongs to.
        self._context = contextvars.copy_context()

    def show(self, lines: list[Line]) -> None:
        for label, text, _ in lines:
            if label:
                self._log.append(f"[{label}] {text}"[:_LINE_WIDTH])
            else:
                self._notes.append(one_line(text, 2 * _LINE_WIDTH))
        if self._notes and time.monotonic() - self._drawn_at >= _REFRESH:
            self._drawn_at = time.monotonic()
            self._draw(self.headline(), self._running() + preformatted(list(self._log)[-_LIVE_LINES:]))

    def finish(self) -> None:
        if self._notes:
            log = f"<details><summary>The last output</summary>{preformatted(self._log)}</details>"
            took = format_duration(round(time.monotonic() - self._opened))
            self._draw(f"{self.done:,}/{self.total:,} jobs, {took}", log if self._log else "")

    def _running(self) -> str:
        rows = [
            [
                row.label,
                format_duration(round(time.monotonic() - row.began)),
                format_size(row.memory) if row.memory else "",
                row.epoch,
                format_metrics(row.metrics),
            ]
            for row in list(self.rows.copy().values())[:_MAX_ROWS]
        ]
        return table(["job", "time", "memory", "epoch", "metrics"], rows) if rows else ""

    def _draw(self, headline: str, below: str) -> None:
        bar = f'<progress value="{self.done}" max="{max(self.total, 1)}"></progress>'
        bundle = {
            "text/html": f"<div>{preformatted(self._notes)}<p>{bar} {escape(headline)}</p>{below}</div>",
            "text/plain": "\n".join([*self._notes, headline]),
        }
        if self._handle is None:
            display = importlib.import_module("IPython.display").display
            self._handle = self._context.run(display, bundle, raw=True, display_id=True)
        else:
            self._context.run(self._handle.update, bundle, raw=True)
