"""`--tensorboard`: writes each job's reports as event files while it runs."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

# These modules of TensorBoard's do not import TensorFlow. (tensorboardX would import PyTorch.)
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from isorun.core.observer import Observer
from isorun.core.records import Attempt, JobKey, JobRecord, Metrics, Outcome
from isorun.export.steps import Steps, whole_step


class _EventFile:
    """One attempt's file. A retry gets its own, so a record cut short by a kill never hides later ones."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer: RecordWriter | None = None
        self.steps = Steps()
        self.last_step: float = 0

    def append(self, step: float, metrics: Metrics) -> None:
        now, whole = time.time(), whole_step(step)
        values = [
            Summary.Value(tag=name.encode(errors="replace").decode(), simple_value=value)
            for name, value in metrics.items()
        ]
        events = [Event(wall_time=now, step=whole, summary=Summary(value=values))]
        if self._writer is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = RecordWriter(self._path.open("wb"))
            # START makes TensorBoard drop what earlier attempts wrote from this step on.
            start = Event(wall_time=now, step=whole, session_log=SessionLog(status=SessionLog.START))
            events = [Event(wall_time=now, file_version="brain.Event:2"), start, *events]
        for event in events:
            self._writer.write(event.SerializeToString())
        self._writer.flush()
        self.last_step = step

    def close(self) -> None:
        if self._writer is not None:
            with suppress(OSError):
                self._writer.close()


class TensorBoardWriter(Observer):
    """Writes the event files of the run whose folder is `run`. `warn` shows a message to the user."""

    def __init__(self, run: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._warn = run / "tensorboard", warn
        self._files: dict[JobKey, _EventFile] = {}
        self._warned = False

    def started(self, job: JobKey, attempt: Attempt) -> None:
        folder = self._folder / f"trial-{job.trial}" / ("" if job.fold is None else f"fold-{job.fold}")
        # TensorBoard reads a folder's files in the order of their names.
        name = f"events.out.tfevents.{int(time.time())}.isorun.{attempt.number:06}"
        self._files[job] = _EventFile(folder / name)

    def reported(self, job: JobKey, step: float, metrics: Metrics) -> None:
        if (file := self._files.get(job)) is None:
            return
        by_step: dict[float, Metrics] = {}
        for name, value in metrics.items():
            by_step.setdefault(file.steps.place(name, step), {})[name] = value
        for placed, values in by_step.items():
            self._append(job, placed, values)

    def ended(self, job: JobKey, record: JobRecord, attempt: Attempt) -> None:
        if job in self._files and attempt.outcome is Outcome.SUCCEEDED and record.metrics:
            final = {f"final/{name}": value for name, value in record.metrics.items()}
            self._append(job, self._files[job].last_step, final)
        if file := self._files.pop(job, None):
            file.close()

    def _append(self, job: JobKey, step: float, metrics: Metrics) -> None:
        """If the file cannot be written, warn once and let the attempt train on without it."""
        try:
            if job in self._files:
                self._files[job].append(step, metrics)
        except OSError as error:
            self._files.pop(job).close()
            if not self._warned:
                self._warned = True
                self._warn(f"cannot write to {self._folder}: {error.strerror}. Its curves will have gaps.")
