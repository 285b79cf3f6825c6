"""Starts and reuses template processes: one for each combination of preloaded modules and environment."""

from __future__ import annotations

import json
import os
import site
import socket
import subprocess
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import NamedTuple

from isorun.core import import_variables, messages
from isorun.core.protocol import Spec
from isorun.core.worker_ref import WorkerRef
from isorun.system.interpreter import python_command
from isorun.system.modules import FAMILIES, PRELOADABLE

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Keras on PyTorch chooses its device at import, so the template must already see no GPU.
_NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "KERAS_TORCH_DEVICE": "cpu"}
_MAX_TEMPLATES = 4
_CLOSE_WAIT = 5.0
# Each lesson costs a fork of the template and new keepers.
_MAX_LESSONS = 12
# A lesson takes about half a second, which a few quick predictions would never win back.
_PREDICTS_UNTAUGHT = 2.0
_BRING_NUMPY = frozenset({"tensorflow", "keras", "jax", "scipy", "pandas", "sklearn", "h5py"})


def child_environment(spec: Spec) -> dict[str, str]:
    """Return a child's variables. The hash seed is fixed so that sets iterate alike after fork and exec."""
    inherited = spec.environment or os.environ
    folders = [*spec.python_path, inherited.get("PYTHONPATH")]
    return {
        "PYTHONHASHSEED": "0",
        # Keras on PyTorch looks for a GPU at import. By default that starts CUDA, which forbids a fork.
        **({"PYTORCH_NVML_BASED_CUDA_CHECK": "1"} if spec.gpus else {}),
        **inherited,
        **({"PYTHONPATH": os.pathsep.join(filter(None, folders))} if spec.python_path else {}),
        **(_NO_GPU if spec.device == "cpu" else {}),
        **dict.fromkeys(_THREAD_VARIABLES, str(spec.threads)),
        "PYTHONUNBUFFERED": "1",
        **(spec.import_env if spec.start == "fork" else {}),
    }


class Template:
    def __init__(self, key: _Key, modules: tuple[str, ...], environment: dict[str, str], cwd: str) -> None:
        self.key = key
        # How many lessons it has been sent, their modules, and those that wait until a job needs it again.
        self.lessons = 0
        self._offered: set[str] = set()
        self._waiting: list[messages.Lesson] = []
        # The seconds of the predictions that had a lesson for it.
        self.predicted = 0.0
        self._control, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as output:
            self._process = subprocess.Popen(
                python_command("isorun.keeper.template", theirs.fileno(), os.getpid(), *modules),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=environment,
                cwd=cwd,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def offer(self, lesson: messages.Lesson) -> None:
        if lesson.modules.keys() - self._offered and self.lessons + len(self._waiting) < _MAX_LESSONS:
            self._offered.update(lesson.modules)
            self._waiting.append(lesson)

    def teach(self) -> None:
        while self._waiting:
            self.lessons += 1
            lesson = self._waiting.pop(0)
            with suppress(OSError), tempfile.TemporaryFile(buffering=0) as file:
                file.write(json.dumps(lesson).encode())
                file.seek(0)
                socket.send_fds(self._control, [messages.LEARN], [file.fileno()])

    def fork(self) -> tuple[socket.socket, socket.socket]:
        """Ask for a new keeper, and return our end of the socket to it and the keeper's end.

        The request waits while the template imports. Close the keeper's end only once the template has
        answered or died: macOS may discard the data of a socket that is closed while it is being passed.
        """
        ours, theirs = socket.socketpair()
        with suppress(OSError):
            socket.send_fds(self._control, [messages.FORK], [theirs.fileno()])
        return ours, theirs

    def retire(self) -> None:
        """Tell the template to exit once its running attempts have ended."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()

    def disown(self) -> None:
        """Forget the template. Call this in a fork of the parent, which must neither use it nor end it."""
        self._control.close()
        self._process.returncode = 0

    def wait(self) -> None:
        try:
            self._process.wait(_CLOSE_WAIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class _Key(NamedTuple):
    modules: frozenset[str]
    # Everything else that must match: the variables, the working folder and the installed packages.
    setting: object

    @property
    def frameworks(self) -> set[str | None]:
        return {FAMILIES.get(name.partition(".")[0]) for name in self.modules} - {None}

    def serves(self, wanted: _Key) -> bool:
        """Return whether this template can serve `wanted`. Extra modules are fine, but no extra framework."""
        if self.setting != wanted.setting or self.frameworks != wanted.frameworks:
            return False
        missing = wanted.modules - self.modules - ({"numpy"} if self.modules & _BRING_NUMPY else set())
        if "keras" in self.modules or "tensorflow" in self.modules:
            missing -= {"keras", "tensorflow"}
        return not missing and bool(wanted.modules) == bool(self.modules)


def _installed() -> tuple[int, ...]:
    """Return a value that changes when a package is installed, upgraded or removed."""
    times = []
    for folder in (*site.getsitepackages(), site.getusersitepackages()):
        with suppress(OSError):
            times.append(os.stat(folder).st_mtime_ns)
    return tuple(times)


class Templates:
    """Starts templates on demand, and replaces dead ones. Threads may share it."""

    def __init__(self) -> None:
        self._templates: dict[_Key, Template] = {}
        self._retired: list[Template] = []
        # Templates that proved unsafe to fork, and why.
        self._unforkable: dict[_Key, str] = {}
        # Frameworks that a worker loads without naming them, and libraries that no template is to learn.
        self._unnamed: dict[str | None, tuple[str, ...]] = {}
        self._barred: set[str] = set()
        self._lock = threading.RLock()
        self._installed = _installed()
        _ALL.add(self)

    def refresh(self) -> None:
        """Call between runs, so that jobs get new templates if packages were installed meanwhile."""
        self._installed = _installed()
        self._unnamed.clear()

    def _describe(self, spec: Spec) -> tuple[_Key, tuple[str, ...], dict[str, str], str]:
        """Return the key of the template that `spec` needs, and its modules, variables and folder."""
        modules = (*spec.preload, *self._unnamed.get(spec.worker, ())) if spec.start == "fork" else ()
        environment = child_environment(spec)
        # Python resolves a relative PYTHONPATH once, at its start.
        cwd = spec.cwd if "PYTHONPATH" in environment else "/"
        key = _Key(frozenset(modules), (frozenset(environment.items()), cwd, self._installed))
        return key, modules, environment, cwd

    def why_unforkable(self, spec: Spec) -> str | None:
        return self._unforkable.get(self._describe(spec)[0]) if self._unforkable else None

    def get(self, spec: Spec) -> Template:
        wanted, modules, environment, cwd = self._describe(spec)
        with self._lock:
            fitting = (key for key in self._templates if key.serves(wanted))
            key = min(fitting, key=lambda candidate: len(candidate.modules), default=wanted)
            if (template := self._templates.get(key)) and not template.alive:
                self.discard(template)
                key = wanted
            known = key in self._templates
            self._templates[key] = (
                self._templates.pop(key) if known else Template(key, modules, environment, cwd)
            )
            if len(self._templates) > _MAX_TEMPLATES:
                self.discard(next(iter(self._templates.values())))
            self._templates[key].teach()
            return self._templates[key]

    def learn(self, spec: Spec, template: Template, lesson: messages.Lesson, seconds: float) -> None:
        """Note what a job imported. A framework goes into a new template, which others do not share."""
        with self._lock:
            if spec.task == "predict":
                template.predicted += seconds
                if template.predicted < _PREDICTS_UNTAUGHT:
                    return
            if template.key.frameworks or not (frameworks := FAMILIES.keys() & lesson.modules.keys()):
                template.offer(lesson._replace(barred=sorted(self._barred), cwd=spec.cwd))
                return
            named = tuple(name for name in lesson.modules if name in PRELOADABLE)
            is_read = any(frameworks & import_variables.readers(name) for name in lesson.set_by_job)
            if not (is_read or WorkerRef.parse(spec.worker).is_pickle or spec.task != "train"):
                self._unnamed.setdefault(spec.worker, named)

    def bar(self, library: str, template: Template) -> None:
        with self._lock:
            self._barred.add(library)
            self.discard(template)

    def discard(self, template: Template, unforkable: str | None = None) -> None:
        """Retire a template. With `unforkable`, remember that one like it is of no use, and why."""
        with self._lock:
            if unforkable:
                self._unforkable[template.key] = unforkable
            self._templates = {key: kept for key, kept in self._templates.items() if kept is not template}
            template.retire()
            self._retired = [old for old in {*self._retired, template} if old.alive]

    def close(self) -> None:
        with self._lock:
            for template in list(self._templates.values()):
                self.discard(template)
            while self._retired:
                self._retired.pop().wait()

    def disown(self) -> None:
        for template in (*self._templates.values(), *self._retired):
            template.disown()
        self._templates, self._retired, self._lock = {}, [], threading.RLock()


def _disown_all() -> None:
    for templates in _ALL:
        templates.disown()


_ALL: weakref.WeakSet[Templates] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_all)
