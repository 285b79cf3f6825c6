"""A run's settings: what the command line, a TOML file and the Python API all come down to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from isorun.core.backend import Backend
from isorun.core.objectives import Objective, Requirement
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
    # What the Python caller had set, such as a precision: see isorun.pickling.live.settings.chosen.
    library_settings: dict[str, Any] = field(default_factory=dict)
    # Each parameter's values: a list under "run"; a list or a range's table under "search".
    params: dict[str, Any] = field(default_factory=dict)
    # How numbers among those were typed, where that is not how Python writes them. A command gets them so.
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)
    # Whether a search's worker defines parameters itself, with job.suggest_* or job.hp.
    space_in_code: bool = False
    # Trials given one by one, in place of a grid.
    points: list[Params] | None = None
    folds: int | None = None
    # How many times the folds are run, with other splits and seeds. In a refit, the number of seeds.
    repeats: int | None = None
    seed: int = 0
    data: str | None = None
    watch: list[str] = field(default_factory=list)
    # Under `retrain`: the live version's folder, from which a job may start warm.
    previous: str | None = None
    # For a refit: the `run` and `trial` that it repeats, their `folds`, `epochs`, `objective` and `estimate`.
    refit: dict[str, Any] | None = None
    # For an ensemble: the document that `isorun ensemble --json` prints.
    ensemble: dict[str, Any] | None = None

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

    # One of these holds the first objective. The others follow as [metric, whether to maximize it].
    maximize: str | None = None
    minimize: str | None = None
    more_objectives: list[list[Any]] = field(default_factory=list)
    require: list[str] = field(default_factory=list)
    trials: int | None = None
    sampler: str | None = None
    pruner: str | None = None
    time_budget: float | None = None
    keep: int | None = None
    from_run: str | None = None
    try_params: list[Params] = field(default_factory=list)

    metric_regex: list[str] = field(default_factory=list)
    link: list[str] = field(default_factory=list)
    ray: str | None = None
    tensorboard: bool = False
    # An MLflow tracking URI. It is stored without its password.
    mlflow: str | None = None
    no_xla_cache: bool = False

    @property
    def given_values(self) -> dict[str, Any]:
        """The settings that may hold a secret."""
        return {
            name: getattr(self, name) for name in ("params", "points", "try_params", "command", "ensemble")
        }

    @property
    def objective(self) -> str | None:
        return self.maximize or self.minimize

    @property
    def objectives(self) -> list[Objective]:
        """The objectives that the user named, in order."""
        first = [Objective(self.objective, self.maximize is not None)] if self.objective else []
        return first + [Objective(*each) for each in self.more_objectives]

    @property
    def requirements(self) -> list[Requirement]:
        return list(map(Requirement.parse, self.require))

    @property
    def named_metrics(self) -> list[str]:
        """The metrics of the objectives and requirements, which every job must have."""
        names = [each.metric for each in self.objectives] + [each.metric for each in self.requirements]
        return list(dict.fromkeys(names))

    @property
    def backend(self) -> Backend:
        return Backend.from_option(self.ray)

    @property
    def fold_numbers(self) -> list[int | None]:
        """A number for each job of a trial. It counts on through the repeats: 0 to 14 for 3 times 5 folds."""
        return list(range(self.jobs_per_trial)) if self.folds or self.jobs_per_trial > 1 else [None]

    @property
    def jobs_per_trial(self) -> int:
        return (self.folds or 1) * (self.repeats or 1)

    def repeat_of(self, fold: int | None) -> int:
        """The repeat that one of `fold_numbers` belongs to."""
        return (fold or 0) // (self.folds or 1)
