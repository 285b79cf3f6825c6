"""On each node: runs the local launcher in a scratch folder, and moves files in and out of it."""

from __future__ import annotations

import os
import queue
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from isorun.core.protocol import LOG_FILE, MAX_LOG, Spec
from isorun.devices import inventory
from isorun.launch.base import Ended, Event
from isorun.launch.local import LocalLauncher
from isorun.launch.ray import environment, gpus
from isorun.launch.remote.outputs import NodeOutputs
from isorun.launch.remote.pressure import MemoryGuard
from isorun.launch.remote.scratch import Scratch
from isorun.launch.remote.transfer import Chunk, Unpacker, pack

_LONG_POLL = 2.0
_LOG_CHUNK = 256 << 10


class Update(NamedTuple):
    events: list[Event]
    # New log output, by attempt.
    logs: dict[str, bytes]


class Agent:
    """Ray calls these methods from several threads, so a single thread of its own drives the launcher."""

    gpu_size = staticmethod(gpus.shareable_size)
    gpu_use = staticmethod(gpus.memory_used)
    tpu_chips = staticmethod(inventory.tpu_chips)

    def __init__(self) -> None:
        environment.restore_for_jobs()
        with suppress(OSError):
            # Ray makes its workers the OOM killer's first choice. A job should be killed before its agent.
            Path("/proc/self/oom_score_adj").write_text("0")
        self._scratch = Scratch("isorun-node-")
        self._launcher = LocalLauncher()
        self._guard = MemoryGuard(self._launcher)
        self._outputs = NodeOutputs()
        self._commands: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self._events: queue.SimpleQueue[list[Event] | Exception] = queue.SimpleQueue()
        # Each running attempt's log, and how much of it the driver has.
        self._logs: dict[str, tuple[str, int]] = {}
        self._uploads: dict[str, Unpacker] = {}
        self._downloads: dict[str, Iterator[Chunk]] = {}
        self._closing = False
        self._thread = threading.Thread(target=self._drive, daemon=True)
        self._thread.start()

    def root(self) -> str:
        return self._scratch.path

    def submit(self, commands: list[tuple[Any, ...]]) -> None:
        """Queue commands. Each is the name of a launcher's method, followed by its arguments."""
        for command in commands:
            self._commands.put(command)
        self._launcher.wake()

    def poll(self) -> Update:
        events: list[Event] = []
        with suppress(queue.Empty):
            while True:
                batch = self._events.get(not events, _LONG_POLL)
                if isinstance(batch, Exception):
                    raise batch
                events += batch
        for event in events:
            if isinstance(event, Ended):
                self._logs.pop(event.token, None)
        return Update(events, {token: data for token in list(self._logs) if (data := self._read_log(token))})

    def put(self, transfer: str, chunk: Chunk) -> bool:
        unpacker = self._uploads.pop(transfer, None) or Unpacker(self.root())
        if not (whole := unpacker.feed(chunk)):
            self._uploads[transfer] = unpacker
        return whole

    def get(self, transfer: str, sources: dict[str, str], obsolete: list[str]) -> Chunk:
        """Return the next chunk of `sources`. After the last one, remove the `obsolete` folders."""
        stream = self._downloads.pop(transfer, None) or pack(sources)
        chunk = next(stream)
        if chunk.checksum is not None:
            self.remove(transfer, obsolete)
        else:
            self._downloads[transfer] = stream
        return chunk

    def remove(self, transfer: str, folders: list[str]) -> None:
        self._downloads.pop(transfer, None)
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        """End the running attempts, and remove the scratch folder."""
        self._closing = True
        self._launcher.wake()
        self._thread.join()
        self._scratch.remove()

    def _drive(self) -> None:
        # Ray blocks SIGINT in its threads, and a template would inherit that.
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        try:
            while not self._closing:
                while not self._commands.empty():
                    name, *arguments = self._commands.get()
                    (self._start if name == "start" else getattr(self._guard, name))(*arguments)
                if events := self._guard.wait():
                    for event in events:
                        if isinstance(event, Ended):
                            self._outputs.ended(event.ending)
                    self._events.put(events)
        except Exception as error:
            self._events.put(error)
        finally:
            self._launcher.close()

    def _start(self, spec: Spec) -> None:
        with suppress(OSError):  # The launcher then fails to start the attempt, and says why.
            os.makedirs(spec.cwd, exist_ok=True)
        self._logs[spec.token] = (os.path.join(spec.folder, LOG_FILE), 0)
        self._outputs.began(spec)
        self._guard.start(spec)

    def _read_log(self, token: str) -> bytes:
        path, position = self._logs[token]
        with suppress(OSError):
            # The keeper cuts a log in its second half. That part comes with the results.
            if position < min(os.path.getsize(path), MAX_LOG // 2):
                with open(path, "rb") as log:
                    data = os.pread(log.fileno(), _LOG_CHUNK, position)
                self._logs[token] = (path, position + len(data))
                return data
        return b""
