"""Writes each call of a pool to files that its child can load."""

from __future__ import annotations

import functools
import itertools
import shutil
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from isorun.core import function_file
from isorun.core.settings import Settings
from isorun.isolation.array_files import ArrayFile, ArrayFiles
from isorun.isolation.carrier import Carrier
from isorun.isolation.console import Console
from isorun.isolation.overlaps import Watch
from isorun.isolation.preload import Preloads
from isorun.pickling.live import send, settings, trackers
from isorun.pickling.live.pickler import can_import
from isorun.pickling.live.remote import CallerObjects


class Changes(Enum):
    """What becomes of a call's changes to the caller's variables and objects."""

    STAY = auto()
    COME_BACK = auto()
    # They are an error, since calls that run at once would each miss the others'.
    REFUSED = auto()


@dataclass(frozen=True)
class Task:
    """A call as the caller describes it."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    # Its parts under the names that the user knows, the user's function first, for error messages.
    named: list[tuple[str, Any]]
    changes: Changes = Changes.STAY
    # Whether an object stays in the caller, where the child reaches it through a proxy.
    stays: Callable[[Any], bool] = lambda thing: False
    # Objects whose changes may be dropped where they would be refused.
    scratch: Sequence[Any] = ()
    # The caller's settings, if they were read in another thread.
    state: settings.State | None = None
    loop: send.Loop | None = None
    # Whether `sys.exit` in the child exits the caller.
    may_exit: bool = False
    # Whether the child lists the files that the call opens.
    notes_files: bool = False


@dataclass
class Payload:
    task: Task
    folder: Path
    written: send.Written
    preload: list[str]
    carrier: Carrier
    console: Console
    objects: CallerObjects
    state: settings.State
    # Whether the child continues the caller's random streams, and hands them back.
    shares_streams: bool
    watch: Watch | None
    # Gets the folder with the reply of a call that succeeded, before that is read.
    on_reply: Callable[[Path], object] = lambda folder: None

    @property
    def path(self) -> Path:
        return self.folder / function_file.FILE

    @property
    def arrays(self) -> list[ArrayFile]:
        return self.carrier.files


class Payloads:
    """Threads may share it."""

    def __init__(self, folder: Path, run: Settings, seeded: bool) -> None:
        self._folder, self._seeded = folder, seeded
        self._arrays, self._preloads = ArrayFiles(folder), Preloads(run)
        self._numbers = itertools.count()
        # Searching the import path takes longer than pickling a small call, so the answers are kept.
        self._importable = functools.cache(can_import)
        self._lock = threading.RLock()
        self._present: dict[Path, tuple[Carrier, Watch | None]] = {}

    def write(self, task: Task) -> Payload:
        """Raises UsageError, with the names of the values at fault, if the task cannot be pickled."""
        folder, watched = self._folder / f"call-{next(self._numbers)}", task.changes is not Changes.STAY
        watch = Watch() if task.changes is Changes.COME_BACK else None
        shares_streams = bool(watch and watch.began_alone and not self._seeded)
        state = task.state or settings.capture()
        console, carrier = Console(), Carrier(self._arrays)
        objects = CallerObjects(console, task.stays, watched)
        request = send.Request(
            (task.function, task.arguments, task.keywords),
            task.named,
            settings.for_child(state, shares_streams, watch is not None),
            objects,
            carrier,
            watched,
            task.loop,
            self._importable,
        )
        with self._lock:
            self._present[folder] = carrier, watch
            try:
                written = send.write(request, folder)
                trackers.refuse_open({name.partition(".")[0] for name in written.sent.modules if watch})
                objects.share(written.shared)
                preload = self._preloads.for_call(written.sent)
            except BaseException:
                self._remove(folder)
                raise
            self._arrays.next_call()
        return Payload(
            task, folder, written, preload, carrier, console, objects, state, shares_streams, watch
        )

    def remove(self, payload: Payload) -> None:
        self._remove(payload.folder)

    def close(self) -> None:
        """Remove those of calls that never ended, as after Ctrl-C."""
        for folder in list(self._present):
            self._remove(folder)

    def _remove(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        with self._lock:
            carrier, watch = self._present.pop(folder, (None, None))
            if carrier:
                carrier.start_again()
            if watch:
                watch.end()
