"""A run's settings: what the command line, a TOML file and the Python API all come down to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from isorun.core.backend import Backend
from isorun.core.records import Params


@dataclass(frozen=True)
class Settings:
    """Stored as JSON with the run, so a new field needs a default. Paths are absolute."""

    # "run" trains a grid; "search" asks a sampler.
    mode: str = "run"
    # What each child does with the worker: see isorun.child.tasks.dispatch.
    task: str = "train"
    # A built-in's name, "/path/file.py:function", "package.module:function" or "pickle:/path".
    worker: str | None = None
    command: list[str] | None = None
    cwd: str = "."
    # Folders that a child searches for modules, after the worker's own.
    import_path: list[str] = field(default_factory=list)
    # Modules for the template to import, beyond those that the worker's source names.
    preload: list[str] = field(default_factory=list)
    # Each parameter's values: a list under "run"; a list or a range's table under "search".
    params: dict[str, Any] = field(default_factory=dict)
    # Trials given one by one, in place of a grid.
    points: list[Params] | None = None
    folds: int | None = None
    seed: int = 0
    data: str | None = None
    watch: list[str] = field(default_factory=list)

    jobs: int | None = None
    threads: int | None = None
    start: str = "auto"
    timeout: float | None = None
    stall_timeout: float | None = None
    max_memory: int | None = None
    total_memory: int | None = None

    retries: int = 2
    retry_on: list[str] = field(default_factory=list)
    retry_delay: float = 2.0
    min_batch_size: int = 1
    no_backoff: bool = False
    max_failures: int | None = None

    device: str = "auto"
    gpus: int | None = None
    gpu_memory: int | str | None = None
    tpu: str | None = None

    maximize: str | None = None
    minimize: str | None = None
    trials: int | None = None
    sampler: str | None = None
    pruner: str | None = None
    time_budget: float | None = None
    keep: int | None = None
    from_run: str | None = None

    metric_regex: list[str] = field(default_factory=list)
    link: list[str] = field(default_factory=list)
    ray: str | None = None
    tensorboard: bool = False
    no_xla_cache: bool = False

    @property
    def objective(self) -> str | None:
        return self.maximize or self.minimize

    @property
    def backend(self) -> Backend:
        return Backend.from_option(self.ray)

    @property
    def fold_numbers(self) -> list[int | None]:
        return list(range(self.folds)) if self.folds else [None]
