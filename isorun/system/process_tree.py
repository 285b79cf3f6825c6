"""A process's descendants: finding them, ending them, and adopting those that try to leave."""

from __future__ import annotations

import ctypes
import os
import select
import signal
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
libc = ctypes.PyDLL(None)
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")

# Asks a child for its Python stack. Workers and their libraries leave this signal alone.
STACK_SIGNAL = getattr(signal, "SIGRTMIN", signal.SIGUSR2 - 7) + 7


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        libc.prctl(option, *(ctypes.c_ulong(argument) for argument in (value, 0, 0, 0)))


def adopt_orphans() -> None:
    """Make orphans, even after `setsid`, children of this process rather than of init."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def children(pid: int) -> list[int]:
    if not _LISTS_CHILDREN:
        import psutil

        with suppress(psutil.Error):
            return [child.pid for child in psutil.Process(pid).children()]
        return []
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                found += map(int, listing.read().split())
    return found


def descendants(pid: int) -> list[int]:
    found = children(pid)
    for member in found:
        found += children(member)
    return found


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def is_resource_tracker(pid: int) -> bool:
    """multiprocessing and joblib each start one. It frees their shared memory once its users have ended."""
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as words:
        return b".resource_tracker import main" in words.read()
    return False


class ChildAlarm:
    """A descriptor that becomes readable when a child ends."""

    def __init__(self) -> None:
        self.fd, self._write = os.pipe()
        os.set_blocking(self.fd, False)
        os.set_blocking(self._write, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)

    def clear(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.fd, 4096)

    def wait(self, seconds: float) -> None:
        select.select([self.fd], [], [], seconds)
        self.clear()

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(self.fd)
        os.close(self._write)
