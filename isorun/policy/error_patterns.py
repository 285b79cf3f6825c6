"""Recognises the frameworks' messages that memory, a device or the disk has run out."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from isorun.core.protocol import Ending
from isorun.core.records import Outcome


class Diagnosis(NamedTuple):
    outcome: Outcome
    # The index of the matching exception in its chain.
    link: int = 0
    probable: bool = False


DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full", re.I)
_HOST = re.compile(
    r"by allocator (?:mkl)?cpu|by allocator \w*host\w*|Allocator \((?:mkl)?cpu\) ran out"
    r"|DefaultCPUAllocator: (?:can't allocate|not enough) memory|std::bad_alloc|\[Errno 12\]"
    r"|^\S*MemoryError\b|OOM when allocating[^\n]*device:CPU:0|LLVM ERROR: out of memory"
    r"|memory allocation of \d+ bytes failed|Memory allocation still failed",
    re.I | re.M,
)
_DEVICE = re.compile(
    r"by allocator GPU_\d|Allocator \(GPU_\d\w*\) ran out|(?:CUDA|HIP|MPS backend|XPU) out of memory"
    r"|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED"
    r"|CUDNN_STATUS_ALLOC_FAILED|memory space hbm|Hbm usage|Error allocating device buffer"
    r"|OutOfMemoryError: (?:Allocation on device|Out of memory allocating)|cudaErrorMemoryAllocation"
    r"|(?:on GPU:\d+|cuda\w+\(\)) failed\. Status: out of memory"
    r"|Attempting to (?:reserve|allocate) [\d.]+[BKMGT](?: at the \w+ of memory)?\. That was not possible"
    r"|(?:CUDA|HIP)(?: driver| runtime)? error[^\n]{0,12}: out of memory"
    r"|Cuda failure (?:2 )?'out of memory'|\b(?:cu|gpu|hip)\w+\([^\n]*\) failed: out of memory"
    r"|hipErrorOutOfMemory|\bCU[A-Z]+_(?:STATUS_)?(?:INTERNAL_ERROR_DEVICE_)?ALLOC(?:ATION)?_FAILED",
    re.I,
)
# These do not say whether host or device memory ran out.
_EITHER = re.compile(
    r"OOM when allocating|Out of memory while trying to allocate|RESOURCE_EXHAUSTED: Out of memory"
    r"|RESOURCE_EXHAUSTED: Failed to allocate|ResourceExhaustedError[\s\S]*\b(?:allocate|memory|OOM)\b",
    re.I,
)
_PROBABLY_DEVICE = re.compile(
    # On MIG, PyTorch fails as it asks NVML for the figures of its message that memory ran out.
    r"Dst tensor is not initialized|NVML_SUCCESS == r INTERNAL ASSERT FAILED(?! at \S*PeerToPeer)"
)
# CUDA's libraries fail like this for many reasons. The log must show that memory was short.
_MAYBE_DEVICE = re.compile(
    r"Could not create cudnn handle|DNN library initialization failed|failed to create cublas handle"
    r"|No algorithm worked|Failed to call (?:Do|Then)Rnn(?:Forward|Backward)"
    r"|No BLAS support (?:in|for) stream|without BLAS support|Blas \w+ launch failed"
    r"|Failed to get convolution algorithm|Fail to find the dnn implementation"
    r"|Unable to find a valid cuDNN algorithm|unable to find an engine"
    r"|CU(?:BLAS|DNN)_STATUS_(?:NOT_INITIALIZED|INTERNAL_ERROR|EXECUTION_FAILED)",
    re.I,
)
_BYTES_FREE = re.compile(r"(\d+) bytes free")
_LITTLE_FREE = 512 << 20
_DEVICE_LOST = re.compile(
    r"Unable to find a context_id|TPU is already in use|libtpu multi-process lockfile"
    r"|(?:UnavailableError|UNAVAILABLE)[\s\S]*(?:Socket closed|failed to connect to all addresses)"
    r"|CUDA_ERROR_ECC_UNCORRECTABLE|uncorrectable ECC error|GPU is lost|GPU has fallen off the bus"
    r"|CUDA_ERROR_DEVICE_UNAVAILABLE|busy or unavailable|cudaErrorDevicesUnavailable"
    r"|/dev/(?:vfio/\d+|accel\d+)[^\n]{0,80}(?:Device or resource busy|Operation not permitted)"
    r"|(?:Device or resource busy): '/dev/(?:vfio/|accel)\d|libtpu\.so (?:is )?already in use",
    re.I,
)
_LONGEST_TRACEBACK = 300
_HARMLESS = re.compile(r"not a failure|Garbage collection: deallocate|% of free system memory")
_ALLOCATION = re.compile(
    r"allocating tensor with shape ?\[[\d,]*\]|allocat(?:e:?|ing) [\d.,]+ ?(?:[KMGTPE]i?B|bytes)", re.I
)
# PyTorch asks the driver for blocks of these sizes on behalf of any small tensor.
_BLOCK = re.compile(r"Tried to allocate 20?\.00 MiB")


def _in_text(text: str, device: str | None, log: str) -> tuple[Outcome, bool] | None:
    if _DEVICE.search(text):
        return Outcome.DEVICE_OOM, False
    if _HOST.search(text):
        return Outcome.HOST_OOM, False
    if _EITHER.search(text):
        return (Outcome.HOST_OOM if device == "cpu" and "GPU" not in text else Outcome.DEVICE_OOM), False
    if _PROBABLY_DEVICE.search(text):
        return Outcome.DEVICE_OOM, True
    if _MAYBE_DEVICE.search(text) and "Loaded runtime CuDNN library" not in text + log:
        free = _BYTES_FREE.findall(log + text)
        refused = any(_DEVICE.search(line) and not _HARMLESS.search(line) for line in log.splitlines())
        if int(free[-1]) < _LITTLE_FREE if free else refused:
            return Outcome.DEVICE_OOM, True
    if _DEVICE_LOST.search(text):
        return Outcome.DEVICE_LOST, False
    return None


def is_disk_full(ending: Ending) -> bool:
    """Return whether the attempt failed for lack of disk space."""
    returned = ending.returned
    if ending.stopped or (returned and returned.how == "returned" and not ending.lost):
        return False
    texts = [error["message"] for error in returned.errors] if returned else [ending.log_tail[-2000:]]
    return ending.disk_full or any(map(DISK_FULL.search, texts))


def in_exceptions(errors: list[dict[str, Any]], device: str | None, log: str) -> Diagnosis | None:
    """Classify a chain of exceptions. The log decides only for errors that may or may not be an OOM."""
    for index, error in enumerate(errors):
        if found := _in_text(f"{error['type']}: {error['message']}", device, log):
            return Diagnosis(found[0], index, found[1])
        if "MemoryError" in error["types"]:
            return Diagnosis(Outcome.HOST_OOM, index)
    return None


def in_log(log: str, device: str | None) -> Diagnosis | None:
    """Classify the last lines of a process that ended without an exception."""
    # An earlier traceback is of an error that the program handled.
    last = "\n".join(log.splitlines()[-_LONGEST_TRACEBACK:]).rpartition("Traceback (most recent call last)")
    lines = last[2].splitlines() if last[1] else log.splitlines()[-8:]
    found = _in_text("\n".join(line for line in lines if not _HARMLESS.search(line)), device, log)
    return Diagnosis(found[0], probable=found[1]) if found else None


def failed_allocation(text: str) -> str | None:
    """Return the size or shape of the allocation that failed, to compare across batch sizes."""
    match = _ALLOCATION.search(text)
    return match[0] if match and not _BLOCK.search(text) else None
