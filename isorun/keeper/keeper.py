"""A keeper: forks one child at a time, and is the parent of whatever that child leaves behind.

It needs nothing from isorun's main process, so limits hold when that stalls or dies. Like the
template it runs no user code, and so serves one attempt after another.
"""

from __future__ import annotations

import gc
import os
import select
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from isorun.child import entry
from isorun.child.fork_safety import TemplateState
from isorun.core import messages
from isorun.core.protocol import LOG_FILE, TOKEN_VARIABLE, Spec
from isorun.keeper.logfile import LogFile
from isorun.keeper.watch import POLITE, Watch
from isorun.system import process_tree
from isorun.system.cgroup import Cgroup


def keep(
    link: socket.socket, parent: list[int], template: TemplateState, cgroup: Cgroup
) -> Callable[[], None]:
    """Run attempts until the link closes. Returns only in a forked child, with the function to call."""
    try:
        process_tree.adopt_orphans()
        keeper, environment = os.getpid(), dict(os.environ)
        for number in POLITE:
            signal.signal(number, lambda *_: None)
        while spec := _next_spec(link, parent):
            log = LogFile(os.path.join(spec.folder, LOG_FILE))
            with suppress(OSError):
                log.write(os.pread(2, 1 << 16, 0))  # What the template printed while it imported.
            ours, theirs = socket.socketpair()
            watch = Watch(spec, link, ours, log, cgroup)
            if not (pid := os.fork()):
                gc.freeze()  # The child's collector then sees only what the child makes.
                watch.close()
                _detach(keeper, [link.detach(), *parent])
                log.become_output()
                os.environ[TOKEN_VARIABLE] = environment[TOKEN_VARIABLE] = spec.token
                return partial(entry.begin, spec, theirs, template, environment)
            theirs.close()
            if not watch.guard(pid, parent):
                break
            watch.close()
            log.close()
    except BaseException:
        with suppress(OSError):
            link.send(messages.encode(messages.Fault(traceback.format_exc(limit=-1))))
    os._exit(0)


def _next_spec(link: socket.socket, parent: list[int]) -> Spec | None:
    """Wait for the next attempt, skipping stale messages. Return None if it was cancelled already."""
    reader = messages.Reader()
    while select.select([link.fileno(), *parent], [], [])[0] == [link.fileno()]:
        if not (data := link.recv(1 << 16)):
            break
        received = list(reader.feed(data))
        if any(isinstance(message, messages.Begin) for message in received):
            if isinstance(last := received[-1], messages.Begin):
                return Spec.from_json(Path(last.spec_path).read_bytes())
            break
    return None


def _detach(keeper: int, descriptors: list[int]) -> None:
    """In the child: take a session of its own, and the signal handling of a new interpreter."""
    for descriptor in descriptors:
        os.close(descriptor)
    os.setsid()
    process_tree.die_with(keeper)
    for number in POLITE:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
