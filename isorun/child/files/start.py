"""Begins and ends the watch on a process's files."""

from __future__ import annotations

import atexit
import json
import os
import time
from typing import TYPE_CHECKING

from isorun.child.files import native, telling
from isorun.child.files.project import Project, Watching
from isorun.child.files.saves import Saves
from isorun.child.files.served import Served
from isorun.child.files.uses import Uses

if TYPE_CHECKING:
    from isorun.core.protocol import Spec

_VARIABLE = "ISORUN_JOB_FILES"
# The clock that stamps files runs up to a tick behind.
_TICK = 0.01

_served: list[Served] = []


def watch(spec: Spec) -> None:
    os.environ.pop(_VARIABLE, None)
    if not spec.files:
        return
    watching = Watching(
        **spec.files,
        folder=spec.folder,
        dir=spec.dir,
        cache=spec.cache_dir,
        cwd=spec.cwd,
        data=spec.data,
        node_root=spec.node_root,
        shell=spec.worker is None,
        started=time.time() - _TICK,
    )
    startup = os.path.join(os.path.dirname(os.path.dirname(__file__)), "startup")
    os.environ[_VARIABLE] = json.dumps(watching)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (startup, os.environ.get("PYTHONPATH"))))
    _begin(watching)


def join() -> None:
    """Called as any Python starts that the job has started."""
    _begin(Watching(*json.loads(os.environ[_VARIABLE]))._replace(all_modules=False))
    atexit.register(finish)


def _begin(watching: Watching) -> None:
    project = Project(watching)
    served = Served(project, saves := Saves(project))
    _served[:] = [served]
    served.install()
    Uses(project, served, saves).install()
    native.install()
    telling.is_heard = True


def finish() -> None:
    for served in _served:
        served.list_modules()
