"""Notes which installed modules a job imports, so that the template can import them for the later jobs."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection
from typing import Any

from isorun.core.messages import Lesson
from isorun.core.protocol import Spec
from isorun.core.worker_ref import WorkerRef
from isorun.system import modules


class Recorder:
    """An import hook that finds nothing. `too_late` says whether the job could no longer start over."""

    def __init__(self, spec: Spec, too_late: Callable[[], bool]) -> None:
        worker = WorkerRef.parse(spec.worker)
        # A worker's own package is the user's code even if it is installed.
        self._package = modules.top(spec.worker_module or (worker.target if worker.is_module else ""))
        self._too_late = too_late
        self._early: dict[str, bool] = {}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self._early.setdefault(name, not self._too_late())

    def lesson(self, inherited: dict[str, str], changed: Collection[str]) -> Lesson | None:
        """`inherited` are the template's variables, and `changed` those that the job's own code has set."""
        installed, own = {}, []
        for name, early in list(self._early.items()):
            spec = modules.namespace(sys.modules.get(name)).get("__spec__")
            if spec is None or spec.name != name or not spec.origin:
                continue
            if modules.top(name) == self._package or not modules.is_installed(name, spec.origin):
                own.append(name)
            elif early or modules.is_known(name):
                installed[name] = spec.origin
        if not installed:
            return None
        different = {name for name, _ in inherited.items() ^ dict(os.environ).items()}
        return Lesson(installed, own, sorted(different), sorted(changed), [])
