"""Queries NVIDIA's management library. This creates no CUDA context, and doubtful answers become None."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from isorun.core.hardware import Device, GpuProcess, Reading

_LIBRARY = "libnvidia-ml.so.1"
_MAX_DEPTH = 64


class PhysicalGpu(NamedTuple):
    """One GPU. `devices` holds the GPU itself, or its MIG instances, or nothing if compute is disabled."""

    uuid: str
    name: str | None
    devices: list[Device]


class NoDriver(Exception):
    """NVML cannot be used; the text says why."""


def library_exists() -> bool:
    """Check for NVML without importing pynvml, which is slow."""
    if sys.platform != "linux":
        return False
    import ctypes

    with suppress(OSError):
        ctypes.CDLL(_LIBRARY)
        return True
    return False


@cache
def connect() -> Nvml:
    try:
        import pynvml
    except ImportError:
        raise NoDriver("the package nvidia-ml-py is not installed") from None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NoDriver(f"NVML says: {error}") from None
    return Nvml(pynvml)


class Nvml:
    def __init__(self, api: Any) -> None:
        self._api = api
        mismatch = getattr(api, "NVMLLibraryMismatchError", api.NVMLError)
        # Some drivers under WSL return names that are not valid text.
        self._errors = (api.NVMLError, mismatch, UnicodeDecodeError)
        self._handles: dict[str, Any] = {}

    def driver_version(self) -> str | None:
        version: str | None = self._ask("nvmlSystemGetDriverVersion")
        return version

    def physical_gpus(self) -> list[PhysicalGpu]:
        """List the GPUs in PCI order. Like CUDA, skip those that this process may not open."""
        physical_gpus = []
        for index in range(self._ask("nvmlDeviceGetCount") or 0):
            handle = self._ask("nvmlDeviceGetHandleByIndex", index)
            if handle is None or (device := self._describe_device(handle, f"GPU {index}")) is None:
                continue
            mode = self._ask("nvmlDeviceGetComputeMode", handle)
            if (self._ask("nvmlDeviceGetMigMode", handle) or [0])[0]:
                devices = list(self._instances(handle, device.label))
            elif mode and mode == self._api.NVML_COMPUTEMODE_PROHIBITED:
                devices = []
            else:
                devices = [device._replace(shareable=not mode)]
            physical_gpus.append(PhysicalGpu(device.id, device.name, devices))
        return physical_gpus

    def read(self, device: Device) -> Reading:
        if (handle := self._handles.get(device.id)) is None:
            return Reading()
        try:
            memory = self._api.nvmlDeviceGetMemoryInfo(handle)
        except self._errors as error:
            return Reading(lost=type(error).__name__ == "NVMLError_GpuIsLost")
        rates = self._ask("nvmlDeviceGetUtilizationRates", handle)
        processes = _processes(self._ask("nvmlDeviceGetComputeRunningProcesses", handle))
        if processes is not None:
            processes += self._graphics_processes(handle, {process.pid for process in processes})
        return Reading(memory.total - memory.free, processes, rates and rates.gpu)

    def _graphics_processes(self, handle: Any, counted: set[int]) -> tuple[GpuProcess, ...]:
        """List graphics processes, so that a growing browser is not mistaken for memory that a job left."""
        processes = self._ask("nvmlDeviceGetGraphicsRunningProcesses", handle) or ()
        graphics = _processes([each for each in processes if each.usedGpuMemory and each.pid not in counted])
        return tuple(process._replace(computes=False) for process in graphics or ())

    def _instances(self, handle: Any, label: str) -> Iterator[Device]:
        for index in range(self._ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0):
            instance = self._ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, index)
            if instance is not None and (device := self._describe_device(instance, f"{label} MIG {index}")):
                yield device

    def _describe_device(self, handle: Any, label: str) -> Device | None:
        if not (uuid := self._ask("nvmlDeviceGetUUID", handle)):
            return None
        self._handles[uuid] = handle
        memory = self._ask("nvmlDeviceGetMemoryInfo", handle)
        return Device(uuid, label, self._ask("nvmlDeviceGetName", handle), (memory and memory.total) or None)

    def _ask(self, name: str, *arguments: Any) -> Any:
        function: Callable[..., Any] = getattr(self._api, name, lambda *_: None)
        with suppress(*self._errors):
            return function(*arguments)
        return None


def _processes(processes: list[Any] | None) -> tuple[GpuProcess, ...] | None:
    """Convert NVML's process list, or return None if any entry cannot be trusted.

    In a container NVML may report the host's pids, local pids with no sizes, or one pid for all processes.
    """
    if processes is None or len({process.pid for process in processes} - {1}) < len(processes):
        return None
    found = []
    for process in processes:
        if not process.usedGpuMemory or (ancestors := _ancestors(process.pid)) is None:
            return None
        found.append(GpuProcess(process.pid, process.usedGpuMemory, ancestors, not _is_mps(process.pid)))
    return tuple(found)


def _is_mps(pid: int) -> bool:
    """The MPS server holds a GPU in exclusive mode on behalf of its clients, and so keeps no job out."""
    with suppress(OSError):
        name, line = (Path(f"/proc/{pid}/{file}").read_bytes() for file in ("comm", "cmdline"))
        return any(
            os.path.basename(each).startswith(b"nvidia-cuda-mps") for each in (name, line.split(b"\0")[0])
        )
    return False


def parent_of(pid: int) -> int | None:
    """Return the parent's pid, or None if `pid` is not a process (it may be a thread)."""
    with suppress(OSError, IndexError, ValueError), open(f"/proc/{pid}/status", "rb") as status:
        text = status.read(2048)
        group, parent = (int(text.split(name)[1].split(None, 1)[0]) for name in (b"\nTgid:", b"\nPPid:"))
        return parent if group == pid else None
    return None


def _ancestors(pid: int) -> frozenset[int] | None:
    if (parent := parent_of(pid)) is None:
        return None
    found: set[int] = set()
    while parent and len(found) < _MAX_DEPTH:
        found.add(parent)
        parent = parent_of(parent)
    return frozenset(found)


def callers() -> frozenset[int]:
    """Return this process and its ancestors, such as a notebook's kernel. They probably wait for the run."""
    return frozenset({os.getpid(), *(_ancestors(os.getpid()) or ())})


def has_context(pid: int) -> bool:
    """Return whether the process has used CUDA. This works even where NVML lists no processes.

    A CUDA user both maps the driver's files and opens nvidia-uvm. NVML maps none, and a desktop does not
    open nvidia-uvm.
    """
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
        if b"/dev/nvidia" in maps.read():
            links = (f"/proc/{pid}/fd/{number}" for number in os.listdir(f"/proc/{pid}/fd"))
            return any(os.path.realpath(link).endswith("/dev/nvidia-uvm") for link in links)
    return False


def describe(pid: int) -> str:
    """Describe a process by name and user. Its arguments are left out, as they may hold secrets."""
    import psutil

    if pid == os.getpid():
        return f"this very process ({pid})"
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return f"process {pid} ({process.name()}, user {process.username()})"
    return f"process {pid}"
