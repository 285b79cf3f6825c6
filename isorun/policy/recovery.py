"""Decides whether and how to retry an attempt that did not succeed. The first rule that applies wins."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from isorun.core.records import OUT_OF_MEMORY, Attempt, Outcome, Terms
from isorun.core.settings import Settings
from isorun.core.units import format_size

_TRANSIENT = {Outcome.DEVICE_LOST, Outcome.LOST, Outcome.KILLED}
# Errors from cached code that is damaged, or was compiled for another GPU or another TensorFlow.
_BAD_CACHE = re.compile(
    r"/\.xla/|[Ss]erialized (?:HLO|cache)|AOT|[Dd]eserializ\w+ .*[Ee]xecutable"
    r"|(?i:load in-memory CUBIN|compute capability mismatch|no kernel image is available|Failed to load PTX)"
    r"|CUDA_ERROR_(?:NO_BINARY_FOR_GPU|INVALID_IMAGE|INVALID_PTX|UNSUPPORTED_PTX_VERSION)"
)
# The errors of TensorFlow and JAX, which isorun tells to take GPU memory only as they need it.
_GROWING_ALLOCATOR = re.compile(r"ResourceExhaustedError|RESOURCE_EXHAUSTED|OOM when allocating|GPU_\d+_bfc")
_MAX_DELAY = 120.0
# Seconds for the processes of a failed attempt to go.
_PROCESSES_END = 0.2
# The batch size is ruled out only after the same allocation has failed at this many sizes. Two prove little,
# since padding can hide a smaller batch, and a large batch can leave no memory for a fixed buffer.
_SAME_ALLOCATIONS = 3
# How often a job waits for other programs to free its GPU. Without a limit it might never end.
_MAX_WAITS = 5


class Retry(NamedTuple):
    terms: Terms
    reason: str | None = None
    delay: float = 0.0


class GiveUp(NamedTuple):
    remedy: str | None


def decide(attempts: list[Attempt], terms: Terms, settings: Settings) -> Retry | GiveUp:
    """`attempts` are all of the job's, and the last has just ended."""
    history = [attempt for attempt in attempts if attempt.number >= terms.since]
    last = history[-1]
    if last.outcome is Outcome.INTERRUPTED or last.disk_full:
        return Retry(terms)
    if last.out_of_processes and last.had_company:
        return Retry(terms, "the limit on processes was reached, so fewer jobs run at once", _PROCESSES_END)
    if last.outcome in OUT_OF_MEMORY:
        return _after_oom(history, terms, settings)
    if last.used_xla_cache and (last.outcome is Outcome.CRASH or _BAD_CACHE.search(last.message or "")):
        return Retry(replace(terms, xla_cache=False), "it runs again without XLA's shared cache")
    retried = {*_TRANSIENT, *settings.retry_on}
    used = sum(
        attempt.outcome in retried
        and not (attempt.disk_full or (attempt.out_of_processes and attempt.had_company))
        for attempt in history
    )
    if last.outcome in retried and used <= settings.retries:
        delay = min(settings.retry_delay * 2 ** min(used - 1, 20), max(_MAX_DELAY, settings.retry_delay))
        return Retry(terms, f"retry {used} of {settings.retries}", delay)
    return GiveUp(last.remedy)


def _advanced(history: list[Attempt]) -> bool:
    *earlier, last = history
    reached = [attempt.last_step for attempt in earlier if attempt.checkpointed]
    return (
        last.checkpointed
        and last.last_step is not None
        and all(step is None or last.last_step > step for step in reached)
    )


def _leaks_regardless(history: list[Attempt]) -> bool:
    """Return whether the job leaks, and got no further with a smaller batch."""
    if len(history) < 2:
        return False
    before, last = history[-2:]
    leaked = all(
        attempt.outcome in OUT_OF_MEMORY
        and not attempt.checkpointed
        and any(warning["kind"] == "memory_growth" for warning in attempt.warnings)
        for attempt in (before, last)
    )
    return (
        leaked and last.batch_size != before.batch_size and (last.last_step or 0) <= (before.last_step or 0)
    )


def _more_gpu_memory(history: list[Attempt], terms: Terms) -> Retry | None:
    """Try more GPU memory before a smaller batch, since that leaves the experiment unchanged."""
    last = history[-1]
    waits = sum(attempt.outcome is Outcome.DEVICE_OOM and bool(attempt.crowded_by) for attempt in history)
    if last.crowded_by and waits <= _MAX_WAITS:
        reason = f"its GPU's memory was held by {last.crowded_by}, so it runs again when there is room"
        return Retry(replace(terms, clear_gpu=True), reason)
    if last.gpu_memory is None:
        # If the job has asked for that size before, outside processes hold the larger GPU.
        if not last.larger_gpu or (terms.whole_gpu and (terms.gpu_memory or 0) >= last.larger_gpu):
            return None
        reason = f"it runs again on a larger GPU, of at least {format_size(last.larger_gpu)}"
        return Retry(replace(terms, gpu_memory=last.larger_gpu, whole_gpu=True), reason)
    if terms.gpu_memory is None:
        share = 2 * last.gpu_memory
        return Retry(replace(terms, gpu_memory=share), f"it runs again with {format_size(share)} of a GPU")
    return Retry(replace(terms, whole_gpu=True), "it runs again with a whole GPU")


def _after_oom(history: list[Attempt], terms: Terms, settings: Settings) -> Retry | GiveUp:
    last = history[-1]
    on_gpu = last.outcome is Outcome.DEVICE_OOM and bool(last.gpus)
    if on_gpu and (retry := _more_gpu_memory(history, terms)):
        return retry
    if on_gpu and not terms.one_region and _GROWING_ALLOCATOR.search(last.message or ""):
        reason = (
            "memory that grows in pieces can fragment, so it runs again with the GPU's memory in one piece"
        )
        return Retry(replace(terms, one_region=True), reason)
    if _advanced(history):
        return Retry(terms, "it had advanced, so it carries on from its checkpoint")
    # Running alone cannot help if the job exceeded --max-memory or already had a whole GPU.
    if last.had_company and not (last.over_cap or on_gpu or terms.alone):
        return Retry(replace(terms, alone=True), "it runs again, alone")
    more = "Raise --max-memory" if last.over_cap else "Give it more memory"
    if _leaks_regardless(history):
        return GiveUp(
            "The batch is not the cause: memory grows with each epoch, and a smaller batch got no further. "
            "Fix the leak, or pass job.callbacks() to fit, so that the job restarts from a checkpoint."
        )
    if last.batch_size is None:
        return GiveUp(
            f"{more}, or make the model or its data smaller. It had not asked job.batch_size(), "
            "so isorun could not try a smaller batch."
        )
    if settings.no_backoff:
        return GiveUp(f"{more}, lower the batch size from {last.batch_size}, or drop --no-backoff.")
    sizes = {attempt.batch_size for attempt in history if attempt.allocation == last.allocation}
    if (last.allocation and len(sizes) >= _SAME_ALLOCATIONS) or last.batch_size == 1:
        return GiveUp(
            f"The batch is not the cause: it fails alike at batch size {last.batch_size}. "
            f"{more}, or make the model or its data smaller."
        )
    if last.batch_size <= settings.min_batch_size:
        return GiveUp(
            f"It still fails at batch size {last.batch_size}, so the batch may not be the cause. "
            f"{more}, make the model smaller, or lower --min-batch-size."
        )
    size = max(last.batch_size // 2, settings.min_batch_size)
    return Retry(replace(terms, batch_size=size), f"it runs again with batch size {size}")
