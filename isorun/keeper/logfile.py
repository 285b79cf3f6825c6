"""An attempt's output.log, as its keeper holds it: locked while processes live, and capped."""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress

from isorun.core.protocol import MAX_LOG

_HEAD = MAX_LOG // 2
_TAIL = 1 << 20
_PIPE = 1 << 16
# Waking for each printed line would cost the keeper a good part of a core, so a trickle is left to gather.
GATHER = 0.02
_FLOOD_LASTS = 0.2
_CUT = b"\n[isorun: this log passed its cap, and output between here and the next line was dropped]\n"


class LogFile:
    """The job writes to a pipe. If it had the file, opening /dev/stdout for writing would empty that."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        self._size = 0
        self._flooded_at = -_FLOOD_LASTS
        self.is_gathering = False
        self.inlet, self._outlet = os.pipe()
        os.set_blocking(self.inlet, False)
        # A resumed run waits on this lock for the processes of the run that was killed.
        with suppress(OSError):
            fcntl.flock(self._fd, fcntl.LOCK_EX)

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            os.write(self._fd, data)

    def relay(self) -> bool:
        """Move the job's output into the file, and return whether there was any."""
        data, now = b"", time.monotonic()
        with suppress(BlockingIOError):
            self.write(data := os.read(self.inlet, _PIPE))
        if len(data) > _PIPE // 4:
            self._flooded_at = now
        self.is_gathering = bool(data) and now - self._flooded_at > _FLOOD_LASTS
        return bool(data)

    def close(self) -> None:
        for descriptor in (self._fd, self.inlet, self._outlet):
            os.close(descriptor)

    def become_output(self) -> None:
        """In the child: make the pipe standard output and error, without sharing the lock."""
        output = os.dup(self._outlet)
        self.close()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)

    def grew(self) -> bool:
        """Whether there is new output. Past the cap, the start and the newest part are kept."""
        before, self._size = self._size, os.fstat(self._fd).st_size
        if self._size > MAX_LOG:
            tail = self.tail(_TAIL)
            os.ftruncate(self._fd, _HEAD)
            self.write(_CUT + tail)
        return self._size != before

    def tail(self, size: int) -> bytes:
        return os.pread(self._fd, size, max(0, os.fstat(self._fd).st_size - size))
