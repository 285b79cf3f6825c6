"""Records each step of a job as it happens: its numbers, its weights, and the files that it changed.

The journal is a file of JSON lines, so it outlives a kill, and any process of the job can add to it.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from isorun.core.objectives import usual_objective
from isorun.core.protocol import JOURNAL_FILE, MAX_METRICS, Spec
from isorun.core.records import Metrics
from isorun.job.scores import marks
from isorun.system.model_files import may_hold_model, model_files, stamp

# Past this many, reports that hold no score are left out.
_MAX_UNSCORED = 100_000
_MAX_OBJECTS = 100_000
_SAVES_AFTER_A_STEP = 20


class Journal:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._path = os.path.join(spec.folder, JOURNAL_FILE)
        self._stamps: dict[str, str] = {}
        self._elsewhere: list[str] = []
        self._seen: set[str] = set()
        self._usual: list[str] = []
        self._has_objective = False
        self._unscored = 0
        self._saves_left: int | None = None
        # The objects that were reported, by id, each with its name and its number.
        self._objects: dict[int, tuple[Any, str, float]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Journal, (self._spec,)

    def add(self, **entry: Any) -> None:
        if self._spec.task == "train":
            with suppress(OSError), open(self._path, "ab", buffering=0) as file:
                # A line begins with its break, so that one which a kill cut short spoils no other.
                file.write(b"\n" + json.dumps({"attempt": self._spec.attempt, **entry}).encode())

    def add_unscored(self, **entry: Any) -> None:
        self._unscored += 1
        if self._unscored < _MAX_UNSCORED:
            self.add(**entry)

    def holds_score(self, values: Metrics) -> bool:
        """Whether these values have the metric that ranks the trials, as far as that is known yet."""
        if not self._seen.issuperset(values) and len(self._seen) < MAX_METRICS:
            self._seen |= values.keys()
            self._usual = [each.metric for each in usual_objective(self._seen)]
        self._has_objective |= self._spec.objective in values
        names = [self._spec.objective] if self._has_objective else self._usual
        return names[0] in values if names else bool(values)

    def watch(self, path: str) -> None:
        """Follow a model's file that lies outside the job's folders."""
        folders = tuple(os.path.join(each, "") for each in (self._spec.dir, self._spec.checkpoint_dir))
        if not (path := os.path.abspath(path)).startswith(folders) and path not in self._elsewhere:
            self._elsewhere = [*self._elsewhere[-20:], path]
            self.add(elsewhere=path)

    def mark_next_saves(self) -> None:
        """The weights at a save show whether training went on after the last score."""
        if self._saves_left is None:
            sys.addaudithook(self._hear)
        self._saves_left = _SAVES_AFTER_A_STEP

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and self._saves_left and str(arguments[1])[0] in "wx":
            with suppress(TypeError, OSError):  # It may be a descriptor.
                path = os.path.abspath(os.fsdecode(arguments[0]))
                if (path.startswith(self._spec.dir) or path in self._elsewhere) and may_hold_model(path):
                    self._saves_left -= 1
                    self.add(saving=marks.of_each_caller())

    def changed_files(self) -> dict[str, str]:
        now = stamps(self._spec.dir, self._elsewhere)
        changed = dict(now.items() - self._stamps.items())
        self._stamps = now
        return changed

    def remember(self, given: Mapping[str, Any], values: Metrics) -> None:
        """Keep the very objects, to know them if they are returned. A tensor's graph must not be kept."""
        for name, value in given.items():
            is_own = isinstance(value, float) or not getattr(
                value, "requires_grad", not hasattr(value, "item")
            )
            if is_own and name in values and len(self._objects) < _MAX_OBJECTS:
                self._objects[id(value)] = value, name, values[name]

    def trace(self, returned: Mapping[Any, Any]) -> None:
        found = {str(name): self._objects.get(id(value)) for name, value in returned.items()}
        if copies := {name: origin[1] for name, origin in found.items() if origin}:
            self.add(copies=copies)


def stamps(folder: str, elsewhere: list[str]) -> dict[str, str]:
    """The job's own files are named from its folder, since that may move between attempts."""
    own = {path[len(folder) + 1 :]: stamp(path) for path in model_files(folder)}
    return own | {path: stamp(path) for path in elsewhere if os.path.isfile(path)}


def read(spec: Spec) -> list[dict[str, Any]]:
    entries = []
    with suppress(OSError), open(os.path.join(spec.folder, JOURNAL_FILE), "rb") as file:
        for line in file:
            with suppress(ValueError):
                entries.append(json.loads(line))
    return entries
