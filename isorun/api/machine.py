"""Fits a run to where it will run: jobs at once, threads for each, and the launcher."""

from __future__ import annotations

from dataclasses import replace

from isorun.config.order import job_count
from isorun.launch.base import Launcher
from isorun.launch.host import Host
from isorun.launch.local import LocalLauncher
from isorun.launch.templates import Templates
from isorun.settings import Settings
from isorun.supervisor.books import Books


def jobs_at_once(settings: Settings) -> int | None:
    """The most that cores and devices allow; memory may admit fewer. None leaves it to the launcher."""
    if settings.ray:
        return settings.jobs
    return settings.jobs or max(1, Host().cores() // (settings.threads or 1))


def fit(settings: Settings) -> Settings:
    """Settle the thread count, which changes trained weights and so is stored with the run."""
    if settings.ray:
        from isorun.api import cluster

        return cluster.fit(settings)
    if settings.threads:
        return settings
    at_once = min(jobs_at_once(settings) or 1, max(1, job_count(settings)))
    return replace(settings, threads=max(1, Host().cores() // at_once))


def launcher_for(runs: list[Books], templates: Templates | None = None) -> Launcher:
    if any(books.settings.ray for books in runs):
        from isorun.api import cluster

        return cluster.launcher_for(runs)
    return LocalLauncher(templates)
