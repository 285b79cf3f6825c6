"""`--tensorboard`: writes each job's reports as event files while it runs."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path

from isorun.core.observer import Observer
from isorun.core.records import Attempt, JobKey, JobRecord, Metrics, Outcome
from isorun.export import tensorboard_events
from isorun.export.steps import Steps


@dataclass
class _Log:
    """One attempt's file. A retry gets its own, so a record that a kill tore never hides later ones."""

    path: Path
    file: FileIO | None = None
    steps: Steps = field(default_factory=Steps)
    last_step: float = 0

    def append(self, step: float, metrics: Metrics) -> None:
        now = time.time()
        data = tensorboard_events.scalars(now, step, metrics)
        if self.file is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.file = FileIO(self.path, "w")
            data = tensorboard_events.opening(now, step) + data
        size = self.file.tell()
        try:
            while data:
                data = data[self.file.write(data) :]
        except OSError:
            with suppress(OSError):
                self.file.truncate(size)
            raise
        self.last_step = step

    def close(self) -> None:
        if self.file is not None:
            with suppress(OSError):
                self.file.close()


class TensorBoardWriter(Observer):
    """Writes the files of the run in `run`, and passes everything on to `inner`."""

    def __init__(self, run: Path, inner: Observer) -> None:
        self._folder, self._inner = run / "tensorboard", inner
        self._logs: dict[JobKey, _Log] = {}
        self._complained = False

    def note(self, text: str) -> None:
        self._inner.note(text)

    def progress(self, done: int, total: int) -> None:
        self._inner.progress(done, total)

    def output(self, job: JobKey, lines: list[str]) -> None:
        self._inner.output(job, lines)

    def usage(self, job: JobKey, memory: int) -> None:
        self._inner.usage(job, memory)

    def started(self, job: JobKey, attempt: Attempt) -> None:
        self._inner.started(job, attempt)
        folder = self._folder / f"trial-{job.trial}" / ("" if job.fold is None else f"fold-{job.fold}")
        # TensorBoard reads a folder's files in the order of their names.
        name = f"events.out.tfevents.{int(time.time())}.isorun.{attempt.number:06}"
        self._logs[job] = _Log(folder / name)

    def reported(self, job: JobKey, step: float, metrics: Metrics) -> None:
        self._inner.reported(job, step, metrics)
        if (log := self._logs.get(job)) is None:
            return
        by_step: dict[float, Metrics] = {}
        for name, value in metrics.items():
            by_step.setdefault(log.steps.place(name, step), {})[name] = value
        for placed, values in by_step.items():
            self._append(job, placed, values)

    def ended(self, job: JobKey, record: JobRecord, attempt: Attempt) -> None:
        self._inner.ended(job, record, attempt)
        if job in self._logs and attempt.outcome is Outcome.SUCCEEDED and record.metrics:
            final = {f"final/{name}": value for name, value in record.metrics.items()}
            self._append(job, self._logs[job].last_step, final)
        if log := self._logs.pop(job, None):
            log.close()

    def _append(self, job: JobKey, step: float, metrics: Metrics) -> None:
        """An attempt whose file cannot be written trains on without it."""
        try:
            if job in self._logs:
                self._logs[job].append(step, metrics)
        except OSError as error:
            self._logs.pop(job).close()
            if not self._complained:
                self._complained = True
                self.note(
                    f"Warning: cannot write to {self._folder}: {error.strerror}. Its curves will have gaps."
                )
