"""All that isorun asks of NVML. It creates no CUDA context, and an answer in doubt becomes None."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from isorun.core.hardware import Card, Holder, Reading

_LIBRARY = "libnvidia-ml.so.1"
_MAX_DEPTH = 64


class Board(NamedTuple):
    """A physical GPU. Its `cards` are itself, or its MIG instances, or none if it forbids computing."""

    uuid: str
    name: str | None
    cards: list[Card]


class NoDriver(Exception):
    """NVML cannot be used; the text says why."""


def library_exists() -> bool:
    """Far cheaper than importing pynvml."""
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
        # Some drivers under WSL give names that are no text.
        self._errors = (api.NVMLError, mismatch, UnicodeDecodeError)
        self._handles: dict[str, Any] = {}

    def driver_version(self) -> str | None:
        version: str | None = self._ask("nvmlSystemGetDriverVersion")
        return version

    def boards(self) -> list[Board]:
        """In PCI order, without those that this process may not open, as CUDA counts them."""
        boards = []
        for index in range(self._ask("nvmlDeviceGetCount") or 0):
            handle = self._ask("nvmlDeviceGetHandleByIndex", index)
            if handle is None or (card := self._card(handle, f"GPU {index}")) is None:
                continue
            mode = self._ask("nvmlDeviceGetComputeMode", handle)
            if (self._ask("nvmlDeviceGetMigMode", handle) or [0])[0]:
                cards = list(self._instances(handle, card.label))
            elif mode and mode == self._api.NVML_COMPUTEMODE_PROHIBITED:
                cards = []
            else:
                cards = [card._replace(shareable=not mode)]
            boards.append(Board(card.id, card.name, cards))
        return boards

    def read(self, card: Card) -> Reading:
        if (handle := self._handles.get(card.id)) is None:
            return Reading()
        try:
            memory = self._api.nvmlDeviceGetMemoryInfo(handle)
        except self._errors as error:
            return Reading(lost=type(error).__name__ == "NVMLError_GpuIsLost")
        rates = self._ask("nvmlDeviceGetUtilizationRates", handle)
        holders = _holders(self._ask("nvmlDeviceGetComputeRunningProcesses", handle))
        if holders is not None:
            holders += self._drawers(handle, {holder.pid for holder in holders})
        return Reading(memory.total - memory.free, holders, rates and rates.gpu)

    def _drawers(self, handle: Any, counted: set[int]) -> tuple[Holder, ...]:
        """Unless they are named, a browser that grows during a job looks like memory that the job left."""
        processes = self._ask("nvmlDeviceGetGraphicsRunningProcesses", handle) or ()
        drawers = _holders([each for each in processes if each.usedGpuMemory and each.pid not in counted])
        return tuple(holder._replace(computes=False) for holder in drawers or ())

    def _instances(self, handle: Any, label: str) -> Iterator[Card]:
        for index in range(self._ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0):
            instance = self._ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, index)
            if instance is not None and (card := self._card(instance, f"{label} MIG {index}")):
                yield card

    def _card(self, handle: Any, label: str) -> Card | None:
        if not (uuid := self._ask("nvmlDeviceGetUUID", handle)):
            return None
        self._handles[uuid] = handle
        memory = self._ask("nvmlDeviceGetMemoryInfo", handle)
        return Card(uuid, label, self._ask("nvmlDeviceGetName", handle), (memory and memory.total) or None)

    def _ask(self, name: str, *arguments: Any) -> Any:
        function: Callable[..., Any] = getattr(self._api, name, lambda *_: None)
        with suppress(*self._errors):
            return function(*arguments)
        return None


def _holders(processes: list[Any] | None) -> tuple[Holder, ...] | None:
    """A container is shown the host's process ids, its own with no sizes, or one id for all its processes.

    One such entry spoils all.
    """
    if processes is None or len({process.pid for process in processes} - {1}) < len(processes):
        return None
    holders = []
    for process in processes:
        if not process.usedGpuMemory or (lineage := _ancestors(process.pid)) is None:
            return None
        holders.append(Holder(process.pid, process.usedGpuMemory, lineage))
    return tuple(holders)


def parent_of(pid: int) -> int | None:
    """None if there is no such process. A thread's id names none."""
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
    """This process and those that started it, which most likely wait for it: a notebook's kernel, say."""
    return frozenset({os.getpid(), *(_ancestors(os.getpid()) or ())})


def has_context(pid: int) -> bool:
    """Whether the process has used CUDA, which shows even where NVML names no process.

    NVML opens the driver's files and maps none. A desktop maps some, and does not open nvidia-uvm.
    """
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
        if b"/dev/nvidia" in maps.read():
            links = (f"/proc/{pid}/fd/{number}" for number in os.listdir(f"/proc/{pid}/fd"))
            return any(os.path.realpath(link).endswith("/dev/nvidia-uvm") for link in links)
    return False


def describe(pid: int) -> str:
    """Its name and user, but not its arguments, which may hold secrets."""
    import psutil

    if pid == os.getpid():
        return f"this very process ({pid})"
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return f"process {pid} ({process.name()}, user {process.username()})"
    return f"process {pid}"
