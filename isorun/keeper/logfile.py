"""An attempt's output.log, as its keeper holds it: locked while processes live, and capped."""

from __future__ import annotations

import fcntl
import os
import signal
from contextlib import suppress

from isorun.core.protocol import MAX_LOG
from isorun.system import process_tree

_HEAD = MAX_LOG // 2
_TAIL = 1 << 20
_CUT = b"\n[isorun: this log passed its cap, and output between here and the next line was dropped]\n"


class LogFile:
    def __init__(self, path: str, piped: bool = False) -> None:
        """`piped` output passes through the keeper. A shell's `> /dev/stderr` would empty a file."""
        self.path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        self._size = 0
        self._pipe: tuple[int, ...] = os.pipe() if piped else ()
        self.inlets = self._pipe[:1]
        for inlet in self.inlets:
            os.set_blocking(inlet, False)
        # A resumed run waits on this lock for the processes of the run that was killed.
        with suppress(OSError):
            fcntl.flock(self._fd, fcntl.LOCK_EX)

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            os.write(self._fd, data)

    def relay(self) -> bool:
        """Move piped output into the file, and return whether there was any."""
        for inlet in self.inlets:
            with suppress(BlockingIOError):
                self.write(os.read(inlet, _TAIL))
                return True
        return False

    def close(self) -> None:
        for descriptor in (self._fd, *self._pipe):
            os.close(descriptor)

    def become_output(self) -> None:
        """In the child: make the log standard output and error, without sharing the lock."""
        output = os.dup(self._pipe[1]) if self._pipe else os.open(self.path, os.O_WRONLY | os.O_APPEND)
        self.close()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)

    def grew(self, writers: list[int]) -> bool:
        """Whether there is new output. Past the cap, the start and the newest part are kept."""
        before, self._size = self._size, os.fstat(self._fd).st_size
        if self._size > MAX_LOG:
            self._cut([] if self._pipe else writers)
        return self._size != before

    def _cut(self, writers: list[int]) -> None:
        """The writers pause, or what they printed meanwhile, which may be a traceback, would be lost."""
        process_tree.send(writers, signal.SIGSTOP)
        try:
            with suppress(OSError):
                os.utime(self._fd)  # This waits for a write that has already begun.
            tail = self.tail(_TAIL)
            os.ftruncate(self._fd, _HEAD)
            self.write(_CUT + tail)
        finally:
            process_tree.send(writers, signal.SIGCONT)

    def tail(self, size: int) -> bytes:
        return os.pread(self._fd, size, max(0, os.fstat(self._fd).st_size - size))
