"""Ends the processes of an attempt whose keeper was killed before it could end them itself."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress

from isorun.core.protocol import LOG_FILE, STACK_FILE, TOKEN_VARIABLE
from isorun.system import process_tree

_PATIENCE = 10.0


def end_survivors(token: str, folder: str) -> list[int]:
    """Kill every process that the attempt with this token and folder started. Return those that remain.

    A stored process id may since have gone to another program, so each process must show what only the
    attempt's descendants inherit: its token in their environment, or one of its files open for writing.
    """
    deadline = time.monotonic() + _PATIENCE
    while (found := list(_survivors(token, folder))) and time.monotonic() < deadline:
        process_tree.send(
            [*found, *(pid for top in found for pid in process_tree.descendants(top))], signal.SIGKILL
        )
        time.sleep(0.02)
    return found


def _survivors(token: str, folder: str) -> Iterator[int]:
    import psutil

    log, stack = (os.path.realpath(os.path.join(folder, name)) for name in (LOG_FILE, STACK_FILE))
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid == os.getpid():
                continue
            if process.environ().get(TOKEN_VARIABLE) == token or any(
                getattr(file, "mode", "r") == "a" and (file.path == stack or (file.path, file.fd) == (log, 1))
                for file in process.open_files()
            ):
                yield process.pid
