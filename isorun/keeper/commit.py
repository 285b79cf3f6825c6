"""Gathers the evidence about an ended attempt, and makes it and the job's files durable."""

from __future__ import annotations

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from isorun.child.failures import describe
from isorun.child.tasks import command
from isorun.core.protocol import (
    CALL_TASKS,
    CHECKSUMS_FILE,
    OUTBOX_FILE,
    RESULT_FILE,
    RETURNED_FILE,
    SIGNALS_FILE,
    STACK_FILE,
    Ending,
    Returned,
    Spec,
)
from isorun.errors import WorkerError
from isorun.job.metrics import numbers
from isorun.job.scores import journal, settle, settle_steps
from isorun.job.scores.fits import FitLog
from isorun.job.scores.steps import Course
from isorun.keeper import script_scores, variables
from isorun.keeper.logfile import LogFile
from isorun.keeper.printed_reports import scraper_for
from isorun.keeper.scrape_metrics import Scraper
from isorun.loader.checksums import checksums_of
from isorun.system import atomic, process_tree
from isorun.system.process_memory import Meter

_MAX_STACK = 16 << 10
# TensorFlow follows a real OOM with a long allocator dump, which a short tail would end in.
_LOG_TAIL = 96 << 10
_NEARLY_FULL = 256 << 10


def dump_stack(spec: Spec, pid: int, pause: float) -> None:
    """Have the child write its Python stack. It creates the file once it can."""
    if os.path.exists(os.path.join(spec.folder, STACK_FILE)):
        process_tree.send([pid], process_tree.STACK_SIGNAL)
        time.sleep(pause)


def account(spec: Spec) -> Returned | None:
    """Read the child's own report of how the worker ended, if it wrote one."""
    with suppress(OSError, ValueError, TypeError):
        return Returned(**json.loads(Path(spec.folder, RETURNED_FILE).read_bytes()))
    return None


def commit(
    spec: Spec, ending: Ending, log: LogFile, meter: Meter, high_water: int, scraper: Scraper | None
) -> None:
    """Complete `ending`, flush the job's files to disk, and only then write result.json."""
    folder = Path(spec.folder)
    ending.returned = account(spec)
    with suppress(OSError):
        (folder / RETURNED_FILE).unlink()
    with suppress(OSError), open(folder / STACK_FILE, errors="replace") as stack:
        ending.stack = stack.read(_MAX_STACK) or None
        (folder / STACK_FILE).unlink()
    # The kernel's high-water mark catches a spike between two polls, but includes mapped files.
    files = max(meter.files, ending.returned.file_memory if ending.returned else 0)
    ending.peak_memory = max(meter.peak, high_water - files)
    ending.memory = meter.samples
    if scraper:
        command.remove_links(spec)
        ending.reported = scraper.metrics | ending.reported
        if ending.exit_code == 0:
            ending.returned = ending.returned or Returned("returned")
    ending.handled_signal = _handled_signal(folder)
    if ending.returned:
        ending.torn_file = _torn_file(spec, ending.returned) if ending.exit_code != 0 else None
        ending.returned.files = {}
    if ending.returned and ending.returned.how == "returned":
        score(spec, ending, ending.returned, scraper)
    for name in (OUTBOX_FILE, SIGNALS_FILE):
        with suppress(OSError):
            (folder / name).unlink()
    returned = ending.returned is not None and ending.returned.how == "returned"
    if not returned or ending.exit_code != 0 or ending.handled_signal:
        ending.log_tail = log.tail(_LOG_TAIL).decode(errors="replace")
        ending.checkpointed = _written_since(spec.checkpoint_dir, ending.started or 0)
        ending.used_xla_cache = spec.xla_cache and _written_since(spec.xla_cache_dir, 0)
        ending.disk_full = _nearly_full(folder)
    if ending.stack:
        log.write(b"\n" + ending.stack.encode())
    variables.scrub(spec, ending, log.path)
    try:
        if spec.task in CALL_TASKS:
            (folder / RESULT_FILE).write_text(json.dumps(ending.to_dict()))
            return
        if returned:
            if spec.task == "train" and (found := checksums_of(spec.dir)):
                (folder / CHECKSUMS_FILE).write_text(json.dumps(found))
            atomic.sync_tree(spec.dir)
            atomic.sync(os.path.dirname(spec.dir))
        atomic.write_text(folder / RESULT_FILE, json.dumps(ending.to_dict()))
    except OSError as error:
        ending.disk_full = error.errno in atomic.DISK_FULL
        ending.lost = f"the result could not be saved: {error}"


def score(spec: Spec, ending: Ending, returned: Returned, scraper: Scraper | None) -> None:
    """Replace the evidence in `returned` by the job's final metrics."""

    def warn(kind: str, message: str) -> None:
        ending.warnings.append({"kind": kind, "message": message})

    entries = journal.read(spec)
    if not (entries or returned.record or scraper or ending.reported):
        # Nothing could correct its numbers, and each page that a keeper touches after a fork is a fault.
        returned.metrics = numbers(returned.metrics or {}, warn, spec.objectives)
        return
    log, returned.record = FitLog.from_json(returned.record) if returned.record else FitLog(), None
    if scraper:
        log, given = script_scores.of_command(spec, log, scraper, warn)
    else:
        given = settle.of_worker(log, returned.metrics, ending.reported, spec.objectives)
    course = Course(entries, spec, scraper_for(spec).read)
    # Keras's own record is used unless the job has overruled it, or has gone on to train with something else.
    by_steps = not log.trained() or course.last("keep") is not None or course.by_framework
    try:
        if by_steps and course.live and not (spec.refit or spec.probe):
            found = settle_steps.settle(course, given, spec, warn)
            if len(log.fits) == 1 and found.length and not found.fit_epochs:
                found = found._replace(fit_epochs=[found.length])
        else:
            found = settle.settle(log, given, spec, warn)
    except WorkerError as error:
        ending.returned = describe(error, silent=True)
        ending.returned.traceback = None
        return
    returned.metrics, returned.epoch, returned.fit_epochs, returned.length = found


def _handled_signal(folder: Path) -> int | None:
    with suppress(OSError):
        return signal.SIGTERM if signal.SIGTERM in (folder / SIGNALS_FILE).read_bytes() else None
    return None


def _torn_file(spec: Spec, returned: Returned) -> str | None:
    """Name a file that was open, or has changed, since the worker returned."""
    if returned.how != "returned" or spec.task != "train":
        return None
    changed = (name for name, _ in journal.stamps(spec.dir, []).items() - returned.files.items())
    return min((*returned.writing, *changed), default=None)


def _written_since(folder: str, moment: float) -> bool:
    with suppress(OSError):
        return any(path.is_file() and path.stat().st_mtime >= moment for path in Path(folder).rglob("*"))
    return False


def _nearly_full(folder: Path) -> bool:
    with suppress(OSError):
        disk = os.statvfs(folder)
        return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _NEARLY_FULL
    return False
