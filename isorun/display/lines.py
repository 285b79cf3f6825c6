"""Progress as lines of text. A thread writes them, so that a stalled terminal never stalls the run."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from isorun.core.notes import as_warning
from isorun.core.observer import Observer
from isorun.core.records import Attempt, JobKey, JobRecord, Outcome, Status, TrialRecord
from isorun.core.text import format_metrics, plain
from isorun.core.units import format_duration, format_size

_BACKLOG = 20_000
_INTERVAL = 0.1
_CLOSE_WAIT = 3.0


class Line(NamedTuple):
    label: str
    text: str
    # The colour of `text` on a terminal.
    style: str = ""


class LineDisplay(Observer):
    """Prints a line for each event. `named` adds the run's name, for commands that drive several runs."""

    def __init__(self, write: Callable[[str], object], named: bool = False) -> None:
        self._write, self._named = write, named
        self._lines: deque[Line] = deque()
        self._dropped = 0
        self._flushed = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._write_until_closed, name="isorun-display", daemon=True)
        self.done = self.total = 0

    def __enter__(self) -> LineDisplay:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Wait until the last lines are written. Give up if the reader of the output has stalled."""
        self._closing.set()
        flushed = None
        while self._thread.is_alive() and flushed != self._flushed:
            flushed = self._flushed
            self._thread.join(_CLOSE_WAIT)

    def label(self, job: JobKey) -> str:
        return plain(f"{os.path.basename(job.run)} {job.label}") if self._named else job.label

    def note(self, text: str) -> None:
        self._lines.append(Line("", plain(text), "bold"))

    def warn(self, text: str) -> None:
        self._lines.append(Line("", plain(as_warning(text)), "yellow"))

    def progress(self, done: int, total: int) -> None:
        self.done, self.total = done, total

    def started(self, job: JobKey, attempt: Attempt) -> None:
        again = f", attempt {attempt.number}" if attempt.number > 1 else ""
        self._lines.append(Line(self.label(job), f"started (pid {attempt.pid}{again})", "dim"))

    def output(self, job: JobKey, lines: list[str]) -> None:
        if len(self._lines) > _BACKLOG:
            self._dropped += len(lines)
            return
        label = self.label(job)
        self._lines.extend(Line(label, line) for line in lines)

    def ended(self, job: JobKey, record: JobRecord, attempt: Attempt) -> None:
        text = str(attempt.outcome)
        if attempt.seconds is not None:
            text += f" after {format_duration(attempt.seconds)}, peak {format_size(attempt.peak_memory or 0)}"
        if attempt.peak_device_memory:
            text += (
                f" and {format_size(attempt.peak_device_memory)} on the {(attempt.device or 'gpu').upper()}"
            )
        good = attempt.outcome is Outcome.SUCCEEDED
        detail = format_metrics(record.metrics) if good else plain(attempt.message or "")
        style = (
            "green" if good else "dim" if attempt.outcome in (Outcome.PRUNED, Outcome.INTERRUPTED) else "red"
        )
        self._lines.append(Line(self.label(job), f"{text}: {detail}" if detail else text, style))

    def trial_ended(self, run: str, trial: TrialRecord) -> None:
        # Folds that never start have no line of their own, so say why the trial stops.
        if trial.status is Status.PRUNED and trial.reason and len(trial.jobs) > 1:
            label = self.label(JobKey(run, trial.number, None))
            self._lines.append(Line(label, f"pruned: {plain(trial.reason)}", "dim"))

    def show(self, lines: list[Line]) -> None:
        """Write new lines. The display's thread calls this about ten times a second."""
        if lines:
            self._write("".join(f"[{label}] {text}\n" if label else f"{text}\n" for label, text, _ in lines))

    def finish(self) -> None:
        """Clean up. The display's thread calls this once, after the last `show`."""

    def _write_until_closed(self) -> None:
        while True:
            last = self._closing.wait(0 if self._lines else _INTERVAL) and not self._lines
            lines = [self._lines.popleft() for _ in range(min(len(self._lines), 500))]
            if self._dropped and not self._lines:
                lines.append(Line("", f"({self._dropped:,} lines came too fast to show; see `isorun logs`.)"))
                self._dropped = 0
            with suppress(OSError, ValueError):  # A closed pipe or terminal must not end the run.
                self.show(lines)
                if last:
                    self.finish()
            self._flushed += 1
            if last:
                return
