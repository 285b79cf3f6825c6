"""Passes a run to its backend, which decides the jobs at once, the threads for each, and the launcher."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from isorun.core import spelling
from isorun.core.backend import LOCAL_BACKEND, Backend
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.launch.base import Launcher
from isorun.launch.templates import Templates
from isorun.runs import local_backend
from isorun.supervisor.run_state import RunState


class Implementation(Protocol):
    """What a backend's module defines. The functions of the same names below describe each."""

    def fit(self, settings: Settings, jobs: int) -> Settings: ...

    def jobs_at_once(self, settings: Settings) -> int | None: ...

    def launcher_for(
        self, runs: list[RunState], templates: Templates | None, interrupted: Callable[[], object]
    ) -> Launcher: ...


def _implementation(backend: Backend) -> Implementation:
    if backend == LOCAL_BACKEND:
        return local_backend
    from isorun.runs import ray_backend

    return ray_backend


def fit(settings: Settings, jobs: int) -> Settings:
    """Refuse what the backend cannot run, and choose the thread count for a run of so many jobs."""
    backend = settings.backend
    return _implementation(backend).fit(replace(settings, ray=backend.address), jobs)


def jobs_at_once(settings: Settings) -> int | None:
    """Return how many jobs the cores and devices allow, or None if only the launcher can tell."""
    return _implementation(settings.backend).jobs_at_once(settings)


def launcher_for(
    runs: list[RunState],
    templates: Templates | None = None,
    interrupted: Callable[[], object] = lambda: False,
) -> Launcher:
    """Start the launcher that these runs share. Connecting to a cluster ends early if `interrupted()`."""
    backend, *others = {run.settings.backend for run in runs} or {LOCAL_BACKEND}
    if others:
        raise UsageError(f"Runs cannot share a command if their {spelling.option('--ray')} differs.")
    return _implementation(backend).launcher_for(runs, templates, interrupted)
