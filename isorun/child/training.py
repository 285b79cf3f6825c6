"""Watches the training in one of a job's processes: its frameworks, what it prints, and its signals."""

from __future__ import annotations

import importlib
import os
import re
import signal
import sys
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from isorun.core import data_file
from isorun.core.messages import Printed
from isorun.core.protocol import SIGNALS_FILE, Spec
from isorun.core.worker_ref import WorkerRef
from isorun.job.job import Job
from isorun.job.scores import marks
from isorun.system.import_hooks import when_imported
from isorun.system.log_tail import Lines

# Each module, with the file in job/frameworks whose `install` it is given to once it is imported.
_FRAMEWORKS = {
    "torch": "torch",
    "lightning.pytorch": "lightning",
    "pytorch_lightning": "lightning",
    "transformers.trainer": "transformers",
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
}
_KERAS = dict.fromkeys(("keras", "tf_keras"), "keras.unasked")
# The descriptor of the file of signals, once the job has set a handler for SIGTERM.
_recording: list[int] = []
_NUMBER = re.compile(r"\d")
_HELD_OUT = re.compile(r"\b(?:val|eval|test|dev)[\w/ -]{0,30}[=:] ?-?[\d.]+", re.I)


def watch_frameworks(job: Job, with_keras: bool) -> None:
    def install(name: str, module: Any) -> None:
        importlib.import_module(f"isorun.job.frameworks.{name}").install(job, module)

    names = _FRAMEWORKS | (_KERAS if with_keras else {})
    when_imported({module: partial(install, name) for module, name in names.items()})


def watch_output(job: Job, only_as_rank: bool = False) -> None:
    """Put each line that a script prints into the journal, with the weights that it had at that moment."""
    spec, pid = job._spec, os.getpid()
    word = re.split(r"[_/ -]", spec.objective or "")[-1]
    has_score = re.compile("" if spec.metric_regex else re.escape(word) or "loss|acc|score", re.I).search
    is_rank = "RANK" in os.environ and spec.worker is None
    # The held-out scores that were last shown, and the number of whole lines that had any.
    shown: list[str] = []
    whole = 0

    def note(line: str, drawn: bool = False) -> None:
        nonlocal shown, whole
        if only_as_rank and not getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)():
            return
        if (is_rank or only_as_rank) and not drawn:
            job._tell(Printed(line))
        if job._fit or job._fits.fits or job.rank or not _NUMBER.search(line):
            return
        scores = _HELD_OUT.findall(line) if has_score(line) else None
        if drawn and (not scores or scores == shown or whole > 1):
            return
        if scores is not None:
            shown, whole = scores or shown, whole + bool(scores and not drawn)
            kind = {"drawn": drawn} if scores else {}
            job._record(line=line, marks=marks.of_callers(), files=job._journal.changed_files(), **kind)
        else:
            job._journal.add_unscored(line=line)

    def write(original: Any, lines: Lines, text: str) -> Any:
        count = original(text)
        if os.getpid() == pid:
            for line in lines.feed(text.encode(errors="replace")):
                note(line)
            if "\r" in text:
                note(lines.drawing(), drawn=True)
        return count

    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.write = partial(write, stream.write, Lines(quiet=False))  # type: ignore[method-assign]


def record_signals(folder: str) -> None:
    """A program may answer SIGTERM by exiting with 0, as Lightning does. The keeper reads this file."""
    path, pid, original = os.path.join(folder, SIGNALS_FILE), os.getpid(), signal.signal

    @wraps(original)
    def set_handler(signalnum: Any, handler: Any) -> Any:
        previous = original(signalnum, handler)
        if signalnum == signal.SIGTERM and callable(handler) and os.getpid() == pid and not _recording:
            _recording.append(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o666))
            _take_wakeup(-1, _recording[0])
        return previous

    signal.signal = set_handler
    os.register_at_fork(after_in_child=stop_recording_signals)


def stop_recording_signals() -> None:
    if _recording:
        _take_wakeup(_recording[0], -1)
        os.close(_recording.pop())


def _take_wakeup(expected: int, wanted: int) -> None:
    """Python writes each signal's number to one descriptor. An event loop that has set its own keeps it."""
    with suppress(ValueError, OSError):
        if (previous := signal.set_wakeup_fd(wanted)) != expected:
            signal.set_wakeup_fd(previous)


def give_data(spec: Spec, job: Job) -> None:
    """A notebook's function gets its DataFrame or array as it was given."""
    if spec.data and data_file.is_from_memory(spec.data) and WorkerRef.parse(spec.worker).is_pickle:
        job.data = data_file.read(spec.data)
