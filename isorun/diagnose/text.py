"""The terminal output of `isorun probe`."""

from __future__ import annotations

from collections import deque
from typing import Any

from isorun.core.observer import Observer
from isorun.core.records import OUT_OF_MEMORY, Attempt, JobKey, JobRecord, Outcome
from isorun.core.text import one_line, plural
from isorun.core.units import format_duration, format_size
from isorun.diagnose.probe_plan import fitted
from isorun.display.table import aligned

_LAST_LINES = 30
_BOUNDS = {
    "data": "which holds all the training data",
    "max_batch_size": "which is as far as --max-batch-size lets it look",
    "failure": "and the search ended at the failure above",
}


class ProbeProgress(Observer):
    """Prints a line for each trial. A failed job's output is printed too, since its log will be deleted."""

    def __init__(self, display: Observer) -> None:
        self._display = display
        self._lines: deque[str] = deque(maxlen=_LAST_LINES)

    def output(self, job: JobKey, lines: list[str]) -> None:
        self._lines.extend(lines)

    def ended(self, job: JobKey, record: JobRecord, attempt: Attempt) -> None:
        if not fitted(attempt) and attempt.outcome not in (*OUT_OF_MEMORY, Outcome.INTERRUPTED):
            self._display.output(job, list(self._lines))
        self._lines.clear()
        batch = f"Batch size {attempt.batch_size}" if attempt.batch_size else "The trial"
        verdict = "fits" if fitted(attempt) else f"ended as {attempt.outcome}"
        self._display.note(f"{batch} {verdict}, at {format_size(attempt.peak_memory or 0)}.")


def findings(found: dict[str, Any]) -> str:
    rows = [["batch size", "peak memory", "on the GPU", "time", "result"]]
    for trial in sorted(found["trials"], key=lambda trial: trial["batch_size"] or 0):
        peak, seconds = format_size(trial["peak_memory"] or 0), format_duration(trial["seconds"] or 0)
        on_gpu = format_size(trial["peak_device_memory"]) if trial["peak_device_memory"] else ""
        rows.append([str(trial["batch_size"] or ""), peak, on_gpu, seconds, _result(trial)])
    return "\n".join([*aligned(rows), "", *_conclusions(found)]).rstrip()


def _result(trial: dict[str, Any]) -> str:
    if trial["fits"]:
        return "fits, as far as it ran before its time limit" if trial["outcome"] == "timeout" else "fits"
    if trial["outcome"] in OUT_OF_MEMORY:
        return "out of memory" + (" on the device" if trial["outcome"] == "device_oom" else "")
    return one_line(f"{trial['outcome']}: {trial['message']}", 300)


def _conclusions(found: dict[str, Any]) -> list[str]:
    lines, limit = [], format_size(found["memory_limit"])
    on_device = any(trial["outcome"] == "device_oom" for trial in found["trials"])
    lacking = "the device's memory" if on_device else f"{limit} of host memory"
    if peak := found["peak_memory"]:
        batch = f" at batch size {found['batch_size']}" if found["batch_size"] else ""
        lines.append(f"Peak memory: {format_size(peak)}{batch}")
    if size := found["max_batch_size"]:
        bound = _BOUNDS.get(found["limited_by"], f"limited by {lacking}")
        lines.append(f"Largest batch size that fits: {size}, {bound}")
    elif peak:
        lines.append("Largest batch size: unknown, as the worker does not ask job.batch_size()")
    elif found["limited_by"] == "memory":
        lines.append(f"It does not fit in {lacking}. Make the model or its data smaller.")
    if found["jobs"]:
        limits = f"memory allows {plural(found['jobs_by_memory'], 'job')}"
        if found["jobs_by_processors"]:
            limits += f"; cores and devices allow {found['jobs_by_processors']}"
        if share := found["gpu_memory"]:
            limits += f", with --gpu-memory {share >> 20}M"
        lines.append(f"Jobs at once: {found['jobs']} ({limits})")
    return lines
