"""The random numbers that the function of `job.cache` draws, so that it does not matter which job calls it.

A stream that the job has seeded or used is an input, and a job that finds the result goes on where the
function left off. A stream that is still as isorun seeded it differs between jobs for no reason of theirs.
The function gets one of its own in its place, which follows from the run's seed and the entry's name.
"""

from __future__ import annotations

import pickle
import sys
import zlib
from collections.abc import Callable
from typing import Any

from isorun.job import seeding
from isorun.pickling.live import settings

PREFIX = ".random "


class Draws:
    def __init__(self, name: str, run_seed: int) -> None:
        self._seed = zlib.crc32(ascii((name, run_seed)).encode())
        # Those that the function holds.
        self.generators: list[Any] = []

    def used(self) -> settings.State:
        """The global streams that the job has seeded or drawn from, by library."""
        now, given = streams_by_library(), seeding.given()
        fresh = {} if given is None else _seeded(given)
        return {library: state for library, state in now.items() if state != fresh.get(library)}

    def during(self, function: Callable[[], Any]) -> tuple[Any, set[str], str]:
        """Return its result, the names of the streams that it drew from, and the text for `go_on`."""
        used, before = self.used(), streams_by_library()
        settings.apply(start := _seeded(self._seed) | used)
        try:
            value, after = function(), streams_by_library()
        finally:
            settings.apply({library: state for library, state in before.items() if library not in used})
        drawn = {library for library in start if after[library] != start[library]}
        left = {each: after[each] for each in drawn & used.keys()}, list(map(state_of, self.generators))
        return value, {PREFIX + each for each in drawn}, pickle.dumps(left).hex() if any(left) else ""

    def go_on(self, left: str) -> None:
        if left:
            streams, states = pickle.loads(bytes.fromhex(left))
            settings.apply(streams)
            for generator, state in zip(self.generators, states, strict=True):
                getattr(generator, "bit_generator", generator).__setstate__(pickle.loads(state))


def state_of(generator: Any) -> bytes:
    return pickle.dumps(getattr(generator, "bit_generator", generator).__getstate__())


def streams_by_library() -> settings.State:
    return {name: state for name, state in settings.capture(only_streams=True).items() if name in sys.modules}


def _seeded(seed: int) -> settings.State:
    with settings.streams_preserved():
        seeding.seed_loaded(seed)
        return streams_by_library()
