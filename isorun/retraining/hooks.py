"""Runs a command of the user's, such as a hook, with JSON on its standard input and a time limit."""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from isorun.core import secrets
from isorun.core.text import one_line
from isorun.core.units import format_duration
from isorun.system.interpreter import complete_path

_TAIL = 300
# More is read than is shown, so that no secret is cut in two before it is masked.
_READ = 8192
# Reads the command's process id and then a second line. If its input ends first, isorun has died, and it
# kills its own process group and any that the command has made for itself, as `timeout` does.
_SCRIPT = "trap '' HUP INT TERM; read pid; read line || { kill -s KILL -- -${pid:-$$}; kill -s KILL 0; }"
_WATCHDOG = ["/bin/sh", "-c", _SCRIPT]


@contextmanager
def _process_group() -> Iterator[subprocess.Popen[bytes]]:
    """Start the leader of a new process group, which is killed if this process dies or the block raises."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        _WATCHDOG, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
    ) as dog:
        try:
            yield dog
        except BaseException:
            with suppress(OSError):
                os.killpg(dog.pid, signal.SIGKILL)
            raise
        dog.communicate(b"done\n")


def run_hook(
    command: list[str],
    document: Mapping[str, Any],
    cwd: str,
    timeout: float,
    limit_name: str = "hook_timeout",
    name: str | None = None,
) -> str | None:
    """Return what went wrong, if anything. A server that the command leaves behind is left alone."""
    secrets.remember(command)
    # Any argument may be a secret, so a message names only the program and the files that it is given.
    shown = [command[0], *(word for word in command[1:] if os.path.isfile(os.path.join(cwd, word)))]
    named = name or one_line(shlex.join(shown), 100)
    # Files rather than pipes, which a hook that reads nothing or leaves a server behind would block.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(json.dumps(document).encode() + b"\n")
        given.seek(0)
        env, process = {**os.environ, "PATH": complete_path()}, None
        try:
            with _process_group() as watchdog:
                process = subprocess.Popen(
                    command,
                    stdin=given,
                    stdout=output,
                    stderr=output,
                    cwd=cwd,
                    env=env,
                    process_group=watchdog.pid,
                )
                assert watchdog.stdin
                os.write(watchdog.stdin.fileno(), b"%d\n" % process.pid)
                code = process.wait(timeout)
        except OSError as error:
            return f"{named} could not start: {error.strerror}; check its path, its #! line and chmod +x"
        except subprocess.TimeoutExpired:
            return f"{named} was killed at its {limit_name} of {format_duration(timeout)}"
        finally:
            if process and process.returncode is None:
                # A command such as `timeout` moves to a process group of its own.
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.wait()
        if not code:
            return None
        size = os.fstat(output.fileno()).st_size
        tail = os.pread(output.fileno(), _READ, max(0, size - _READ)).decode(errors="replace")
    for address in re.findall(r"https?://[^/\s]+(/[^\s\"']{8,})", " ".join(command)):
        tail = tail.replace(address, f"/{secrets.MASK}")
    said = one_line(secrets.hide(tail)[-_TAIL:], _TAIL)
    ending = f"exited with {code}" if code > 0 else f"died of signal {-code}"
    return f"{named} {ending}" + (f": {said}" if said else "")
