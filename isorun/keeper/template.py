"""The template: imports the libraries once, then forks a keeper for each slot. It runs no user code."""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from functools import partial
from itertools import chain

from isorun.child import fork_safety, frameworks, preloaded, streams
from isorun.child.files import native
from isorun.core import messages
from isorun.keeper import keeper, learning
from isorun.system import process_tree
from isorun.system.cgroup import Cgroup


def main() -> None:
    """Arguments: the socket to the parent, the parent's pid, and the modules to import."""
    streams.install()
    # The caller's descriptor may be too high for select(), and its thread may have blocked signals.
    with socket.socket(fileno=int(sys.argv[1])) as inherited:
        control = inherited.dup()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    parent = _watch(int(sys.argv[2]))
    process_tree.adopt_orphans()
    gc.disable()  # Imports make little garbage, and the collector would walk their objects many times.
    with _while_wanted(control, parent):
        template = _import(sys.argv[3:])
    gc.freeze()
    gc.enable()
    # Only a child gets past this line. It runs at the top of the stack, and so can exit normally.
    work = _serve(control, parent, template)
    work()


def _watch(pid: int) -> list[int]:
    """A descriptor for the parent's death, which a socket misses if the parent has forked."""
    with suppress(AttributeError, OSError):
        return [os.pidfd_open(pid)]
    return []


@contextmanager
def _while_wanted(control: socket.socket, parent: list[int]) -> Iterator[None]:
    """Exit at once if the launcher goes meanwhile."""
    done, finish = os.pipe()

    def exit_if_abandoned() -> None:
        poller = select.poll()
        poller.register(control, select.POLLHUP)
        for descriptor in (done, *parent):
            poller.register(descriptor, select.POLLIN)
        if done not in dict(poller.poll()):
            os._exit(0)

    watcher = threading.Thread(target=exit_if_abandoned)
    watcher.start()
    try:
        yield
    finally:
        os.close(finish)
        watcher.join()
        os.close(done)


def _import(modules: list[str]) -> fork_safety.TemplateState:
    native.install()
    before = set(sys.modules)
    problem = None
    for name in chain(modules, frameworks.late_imports()):
        try:
            library = learning.load(name)
        except Exception as error:
            problem = f"importing {name} in the template raised {type(error).__name__}"
        else:
            preloaded.add(library)
    return fork_safety.TemplateState.after_importing(set(sys.modules) - before, problem)


def _learn(
    file: int, template: fork_safety.TemplateState, control: socket.socket, parent: list[int]
) -> fork_safety.TemplateState:
    with open(file, "rb") as stream:
        lesson = messages.Lesson(*json.load(stream))
    gc.disable()
    with suppress(OSError), chdir(lesson.cwd):
        template = learning.learn(lesson, template, partial(_while_wanted, control, parent))
    frameworks.warm_up()
    gc.freeze()
    gc.enable()
    return template


def _serve(
    control: socket.socket, parent: list[int], template: fork_safety.TemplateState
) -> Callable[[], None]:
    alarm = process_tree.ChildAlarm()
    cgroup = Cgroup()
    keepers: set[int] = set()
    while True:
        ready = select.select([control.fileno(), alarm.fd, *parent], [], [])[0]
        alarm.clear()
        _reap(keepers)
        if any(descriptor in ready for descriptor in parent):
            break
        if control.fileno() not in ready:
            continue
        try:
            request, links = socket.recv_fds(control, 1, 1)[:2]
        except OSError:
            break
        if not links:
            break
        if request == messages.LEARN:
            template = _learn(links[0], template, control, parent)
            continue
        template = template.checked()
        with suppress(OSError):
            reply = messages.Unforkable(template.problem) if template.problem else messages.Accepted()
            os.write(links[0], messages.encode(reply))
        if template.problem:
            # It may hold a device or a lock that jobs need. The launcher carries on when the link closes.
            if not keepers:
                os._exit(0)
            os.close(links[0])
            break
        try:
            pid = os.fork()
        except OSError as error:
            with socket.socket(fileno=links[0]) as link, suppress(OSError):
                link.send(messages.encode(messages.Fault(f"{type(error).__name__}: {error}")))
            continue
        if pid:
            keepers.add(pid)
            os.close(links[0])
            continue
        alarm.close()
        control.close()
        return keeper.keep(socket.socket(fileno=links[0]), parent, template, cgroup)
    while _reap(keepers):
        alarm.wait(0.05)
    os._exit(0)


def _reap(keepers: set[int]) -> bool:
    """Collect ended children, and kill what a killed keeper left. Whether any child remains."""
    while True:
        try:
            pid, _ = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if not pid:
            break
        keepers.discard(pid)
    for orphan in set(process_tree.children(os.getpid())) - keepers:
        process_tree.send([orphan, *process_tree.descendants(orphan)], signal.SIGKILL)
    return True
