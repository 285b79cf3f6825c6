"""Runs a user's hook: a JSON document on its standard input, and a time limit."""

from __future__ import annotations

import json
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from isorun.core.text import one_line
from isorun.core.units import format_duration

_TAIL = 300


def run_hook(command: list[str], document: Mapping[str, Any], cwd: str, timeout: float) -> str | None:
    """What went wrong, if anything. A server that a hook starts and leaves behind is left alone."""
    named = one_line(shlex.join(command), 100)
    # Files rather than pipes, which a hook that reads nothing or leaves a server behind would block.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(json.dumps(document).encode() + b"\n")
        given.seek(0)
        try:
            process = subprocess.Popen(
                command, stdin=given, stdout=output, stderr=output, cwd=cwd, start_new_session=True
            )
        except OSError as error:
            return f"{named} could not start: {error.strerror}; check its path, its #! line and chmod +x"
        try:
            code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            return f"{named} was killed at its hook_timeout of {format_duration(timeout)}"
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if not code:
            return None
        size = os.fstat(output.fileno()).st_size
        said = one_line(
            os.pread(output.fileno(), _TAIL, max(0, size - _TAIL)).decode(errors="replace"), _TAIL
        )
    ending = f"exited with {code}" if code > 0 else f"died of signal {-code}"
    return f"{named} {ending}" + (f": {said}" if said else "")
