"""The parent's handles on template processes: one for each set of imports and environment."""

from __future__ import annotations

import os
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress

from isorun.interpreter import python_command
from isorun.protocol import Spec

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_MAX_TEMPLATES = 4
_CLOSE_WAIT = 5.0


def child_environment(spec: Spec) -> dict[str, str]:
    """Hashing is fixed so that sets iterate alike in every child, however it was started."""
    return {
        "PYTHONHASHSEED": "0",
        **os.environ,
        **dict.fromkeys(_THREAD_VARIABLES, str(spec.threads)),
        "PYTHONUNBUFFERED": "1",
        **(spec.import_env if spec.start == "fork" else {}),
    }


class Template:
    def __init__(self, modules: tuple[str, ...], environment: dict[str, str], cwd: str) -> None:
        self._control, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as chatter:
            self._process = subprocess.Popen(
                python_command("isorun.child.template", theirs.fileno(), os.getpid(), *modules),
                stdin=subprocess.DEVNULL,
                stdout=chatter,
                stderr=chatter,
                pass_fds=[theirs.fileno()],
                env=environment,
                cwd=cwd,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def fork(self) -> socket.socket:
        """A link to a new keeper. The request waits in the socket while the template imports."""
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # A dead template shows as a link that is closed at once.
            socket.send_fds(self._control, [b"+"], [theirs.fileno()])
        return ours

    def retire(self) -> None:
        """The template exits once its running attempts have ended."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()

    def wait(self) -> None:
        try:
            self._process.wait(_CLOSE_WAIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class Templates:
    """Starts templates on demand, and replaces dead ones. Threads may share it."""

    def __init__(self) -> None:
        self._templates: dict[object, Template] = {}
        self._retired: list[Template] = []
        self._lock = threading.RLock()

    def get(self, spec: Spec) -> Template:
        modules = tuple(spec.preload) if spec.start == "fork" else ()
        environment = child_environment(spec)
        # Python resolves a relative PYTHONPATH once, at its start.
        cwd = spec.cwd if "PYTHONPATH" in environment else "/"
        key = (modules, frozenset(environment.items()), cwd)
        with self._lock:
            if (template := self._templates.get(key)) and not template.alive:
                self.discard(template)
            known = key in self._templates
            self._templates[key] = self._templates.pop(key) if known else Template(modules, environment, cwd)
            if len(self._templates) > _MAX_TEMPLATES:
                self.discard(next(iter(self._templates.values())))
            return self._templates[key]

    def discard(self, template: Template) -> None:
        with self._lock:
            self._templates = {key: kept for key, kept in self._templates.items() if kept is not template}
            template.retire()
            self._retired = [old for old in {*self._retired, template} if old.alive]

    def close(self) -> None:
        with self._lock:
            for template in list(self._templates.values()):
                self.discard(template)
            while self._retired:
                self._retired.pop().wait()
