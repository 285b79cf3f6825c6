"""The child's entry points, after a fork or in a new interpreter. Both run the task and write its result."""

from __future__ import annotations

import faulthandler
import io
import json
import os
import shutil
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from isorun.child import (
    compiled_code,
    devices,
    fast_exit,
    fork_safety,
    lesson,
    load_worker,
    streams,
    training,
)
from isorun.child.files import start as project_files
from isorun.child.tasks import command as commands
from isorun.child.tasks import dispatch
from isorun.core.messages import Started
from isorun.core.protocol import RETURNED_FILE, SPEC_FILE, STACK_FILE, Spec
from isorun.core.worker_ref import WorkerRef
from isorun.job import carried
from isorun.job.channel import Channel
from isorun.job.job import Job
from isorun.job.scores import journal
from isorun.system.interpreter import python_command
from isorun.system.model_files import may_hold_model
from isorun.system.process_memory import resident
from isorun.system.process_tree import STACK_SIGNAL


def begin(
    spec: Spec, connection: socket.socket, template: fork_safety.TemplateState, environment: dict[str, str]
) -> None:
    """Continue in this forked process if that is safe, and otherwise exec a new interpreter."""
    with suppress(OSError):
        # When memory runs out, the kernel should kill a child and not the parent.
        _write("/proc/self/oom_score_adj", "900")
    has_files = carried.begin(spec)

    def restart(obstacle: fork_safety.Obstacle) -> NoReturn:
        connection.set_inheritable(True)
        if not has_files:
            shutil.rmtree(spec.dir, ignore_errors=True)
        os.makedirs(spec.dir, exist_ok=True)
        command = python_command(__name__, os.path.join(spec.folder, SPEC_FILE), connection.fileno())
        os.execve(command[0], [*command, *(part or "" for part in obstacle)], environment)

    if spec.command and (spec.worker is None or (spec.start == "exec" and not commands.uses_keras(spec))):
        _run_in_new_interpreter(spec, connection, spec.start_reason)
    if spec.start == "exec":
        restart(fork_safety.Obstacle(spec.start_reason))
    obstacle = template.obstacle(load_worker.import_folders(spec))
    if obstacle := obstacle or (fork_safety.cuda_obstacle() if spec.check_cuda else None):
        restart(obstacle)
    channel = Channel(connection)
    channel.send(Started("fork", template.slow))
    recorder = lesson.Recorder(spec, lambda: channel.has_reported)
    prepare(spec)
    _record_stacks(spec)
    changed = fork_safety.watch(template.packages, lambda: channel.has_reported, restart)
    ours, libraries = fast_exit.open_descriptors(), fast_exit.libraries_loaded()
    exit_code = _work(spec, channel)
    if imported := recorder.lesson(environment, changed):
        channel.send(imported)
    fast_exit.exit_child(exit_code, ours, template.packages, libraries)


def main() -> None:
    """Entry point after exec. Arguments: the spec's path, the socket, and the `Obstacle` to forking."""
    streams.install()
    spec = Spec.from_json(Path(sys.argv[1]).read_bytes())
    connection = socket.socket(fileno=int(sys.argv[2]))
    connection.set_inheritable(False)
    _run_in_new_interpreter(spec, connection, sys.argv[3] or None, sys.argv[4] or None)


def _run_in_new_interpreter(
    spec: Spec, connection: socket.socket, reason: str | None, culprit: str | None = None
) -> NoReturn:
    channel = Channel(connection)
    channel.send(Started("exec", reason, culprit=culprit))
    prepare(spec)
    if spec.command and not commands.uses_keras(spec):
        commands.become(spec, Job(spec, channel))
    _record_stacks(spec)
    sys.exit(_work(spec, channel))


def prepare(spec: Spec) -> None:
    """Give this process the job's folder, import path, devices and variables."""
    os.chdir(spec.cwd)
    sys.path[:0] = load_worker.import_folders(spec)
    sys.argv = [WorkerRef.parse(spec.worker).target]
    facts = {
        "TRIAL": spec.trial,
        "FOLD": spec.fold,
        "FOLDS": spec.folds,
        "REPEAT": spec.repeat,
        "ATTEMPT": spec.attempt,
        "SEED": spec.seed,
        "DIR": spec.dir,
        "DATA": spec.data,
        "PROBE": 1 if spec.probe else None,
        # These are inherited if a job started this run.
        "JOB_SPEC": None,
        "JOB_PYTHON": None,
    }
    for name, value in facts.items():
        if value is None:
            os.environ.pop(f"ISORUN_{name}", None)
        else:
            os.environ[f"ISORUN_{name}"] = str(value)
    if spec.xla_cache:
        compiled_code.share(spec.xla_cache_dir)
    devices.prepare(spec)
    project_files.watch(spec)


def _record_stacks(spec: Spec) -> None:
    """Make the child dump its Python stack on a fatal signal, or when the keeper asks."""
    draft = os.path.join(spec.folder, STACK_FILE + ".new")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    faulthandler.enable(descriptor)
    faulthandler.register(STACK_SIGNAL, descriptor)
    os.replace(draft, os.path.join(spec.folder, STACK_FILE))
    if spec.task == "train":
        training.record_signals(spec.folder)


def _work(spec: Spec, channel: Channel) -> int:
    pid = os.getpid()
    returned, exit_code = dispatch.perform(spec, channel)
    if os.getpid() != pid:
        # The worker forked, and its copy also returned from the worker.
        os._exit(exit_code)
    returned = devices.record_device(spec, returned, channel.warn)
    if spec.task == "train":
        training.stop_recording_signals()
        returned.threads = sum(not thread.daemon for thread in threading.enumerate()) - 1
        if _holds_files(spec.dir):
            returned.writing = _being_written(spec.dir)
            returned.files = journal.stamps(spec.dir, [])
    project_files.finish()
    returned.file_memory = resident(pid).files
    _write(draft := f"{spec.folder}/{RETURNED_FILE}.new", json.dumps(vars(returned)))
    os.replace(draft, f"{spec.folder}/{RETURNED_FILE}")
    return exit_code


def _write(path: str, text: str) -> None:
    """Plainer than `Path.write_text`: a forked child pays with a page fault for most code that it runs."""
    with io.BufferedWriter(io.FileIO(path, "w")) as file:
        file.write(text.encode())


def _holds_files(folder: str) -> bool:
    with suppress(OSError):
        return bool(os.listdir(folder))
    return False


def _being_written(folder: str) -> list[str]:
    """The model files in `folder` that this process has open for writing."""
    paths = (os.path.realpath(f"/dev/fd/{descriptor}") for descriptor in fast_exit.open_descriptors())
    inside = os.path.join(os.path.realpath(folder), "")
    return [path.removeprefix(inside) for path in paths if path.startswith(inside) and may_hold_model(path)]
