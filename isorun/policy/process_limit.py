"""Recognises an attempt that a limit such as `ulimit -u` refused a process or a thread."""

from __future__ import annotations

import re

from isorun.core.protocol import Ending

# EAGAIN, on Linux and on macOS.
_NO_FORK = re.compile(r"\[Errno (?:11|35)\]")
_NO_PROCESS = re.compile(
    r"can't start new thread|pthread_create\S* failed|[Tt]hread creation failed|RLIMIT_NPROC|Cannot fork"
    r"|(?:fork|[Tt]hread|system_error|what\(\))[^\n]*Resource temporarily unavailable"
    r"|(?:fork|fork_exec|posix_spawn)\([^\n]*\n(?:[ ^~]*\n)?BlockingIOError"
)


def out_of_processes(ending: Ending) -> bool:
    if ending.lost:
        return bool(_NO_FORK.search(ending.lost))
    failed = ending.exit_code != 0 and (not ending.returned or ending.returned.how in ("raised", "exited"))
    return failed and not ending.stopped and bool(_NO_PROCESS.search(ending.log_tail[-8000:]))
