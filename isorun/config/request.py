"""What the user asked for, gathered from a TOML file and from flags or keywords."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from isorun.config import params, workers
from isorun.config.options import MAX_JOBS, OPTIONS, SEARCH_ONLY, absolute, parse_options, text
from isorun.config.search_choices import tried_first
from isorun.config.space import Range, Space
from isorun.config.toml import read_toml
from isorun.core import secrets, spelling
from isorun.core.settings import Settings
from isorun.errors import UsageError

DEFAULT_TRIALS = 30


@dataclass
class RunRequest:
    # Only the settings that were given, so that a resumed run keeps its others.
    given: dict[str, Any] = field(default_factory=dict)
    name: str | None = None
    store: str | None = None
    allow_changes: bool = False
    retry_failed: bool = False
    overwrite: bool = False
    # Whether a resume runs the run's own stored code. `code` is another run's `Snapshot`.
    stored_code: bool = False
    code: Any = None
    # These belong to one command, and so are no settings.
    only_folds: list[int] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    note: str | None = None
    on_finish: str | None = None


def overlay(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Merge settings; `upper` wins. Its objective replaces any other, as does its worker or command."""
    merged = dict(lower)
    for pair in (("maximize", "minimize"), ("worker", "command")):
        if any(name in upper for name in pair):
            merged.update(dict.fromkeys(pair))
    return {**merged, **upper}


def from_table(
    table: Mapping[str, Any], mode: str, base: str, source: str | None = None, for_command: bool = False
) -> RunRequest:
    """Read a TOML file's table, or a call's keywords. Paths are relative to `base`."""
    rest = {key: value for key, value in table.items() if value is not None}
    prefix = f"{source}: " if source else ""
    texts = {}
    for key in ("worker", "name", "store"):
        try:
            texts[key] = text(rest.pop(key)) if key in rest else None
        except ValueError:
            raise UsageError(f'{prefix}{key} must be text, as in {key} = "...".') from None
    given: dict[str, Any] = {}
    if texts["worker"]:
        given["worker"] = workers.normalise(texts["worker"], base)
    if (command := rest.pop("command", None)) is not None:
        words = command if isinstance(command, list | tuple) else ()
        if not (words and all(isinstance(word, str | os.PathLike) for word in words)):
            raise UsageError(f'{prefix}command must be a list of words, as in ["python", "train.py"].')
        given["command"] = list(map(os.fsdecode, words))
    values = params.from_fixed(rest.pop("params", {}), mode)
    for key in ("grid", "space"):
        varied = params.from_varied(rest.pop(key, {}), key, for_command or "command" in given)
        if twice := varied.keys() & values.keys():
            raise UsageError(f"{prefix}the parameter {min(twice)} is given twice. Keep one.")
        values |= varied
    given |= {"params": values, **parse_options(rest, base, source)}
    return RunRequest(given, texts["name"], texts["store"] and absolute(texts["store"], base))


def gather(mode: str, table: Mapping[str, Any], flags: list[str] | None = None) -> RunRequest:
    """The request of `run` or `search`. `table["worker"]` may be a TOML file; `flags` are the -p's."""
    cwd = os.getcwd()
    worker = table.get("worker")
    request = RunRequest({"mode": mode, "cwd": cwd, "params": {}})
    if isinstance(worker, str | os.PathLike) and os.fspath(worker).lower().endswith(".toml"):
        path = absolute(os.fspath(worker), cwd)
        request = from_table(read_toml(path), mode, os.path.dirname(path), path, bool(table.get("command")))
        # A command's arguments are relative to the file as well.
        request.given |= {"mode": mode, "cwd": os.path.dirname(path) if "command" in request.given else cwd}
        table = {**table, "worker": None}
    upper = from_table(table, mode, cwd, for_command="command" in request.given)
    for_command = "command" in request.given | upper.given
    values = request.given["params"] | upper.given["params"] | params.from_flags(flags or [], for_command)
    given = {**overlay(request.given, upper.given), "params": values}
    if for_command:
        given["spellings"] = params.spellings(flags or [])
    return RunRequest(given, upper.name or request.name, upper.store or request.store)


def trial_count(settings: Settings, space: Space | None = None) -> int:
    """How many trials the run plans at most. A search limited only by time counts as having many."""
    if settings.mode != "search" and settings.points is not None:
        return len(settings.points)
    if settings.space_in_code and settings.sampler == "grid" and not settings.trials:
        return MAX_JOBS // settings.jobs_per_trial
    if settings.mode != "search" or (settings.sampler == "grid" and not settings.trials):
        return (space or Space(settings.params)).size(MAX_JOBS + 1)
    return settings.trials or (
        MAX_JOBS // settings.jobs_per_trial if settings.time_budget else DEFAULT_TRIALS
    )


def job_count(settings: Settings, space: Space) -> int:
    trials = trial_count(settings, space)
    if settings.mode == "search" and not settings.space_in_code:
        trials = space.size(trials)
    return trials * settings.jobs_per_trial


def check_worker(settings: Settings) -> None:
    if bool(settings.worker) == bool(settings.command):
        command = spelling.either("a command after --", "command=[...]")
        raise UsageError(f"Give either a worker, such as train.py or tabular, or {command}.")


def _check_variables(settings: Settings) -> None:
    secrets.remember(settings.given_values)
    for name in secrets.references([settings.params, settings.points, settings.try_params]):
        if name not in os.environ:
            raise UsageError(f"A parameter is env:{name}, but the variable {name} is not set. Set it.")


def check(settings: Settings, space: Space) -> int:
    """Refuse options that do not go together, and return the number of jobs."""
    _check_variables(settings)
    (_check_search if settings.mode == "search" else _check_grid)(settings, space)
    if (jobs := job_count(settings, space)) > MAX_JOBS:
        raise UsageError(
            f"That is too many jobs: the limit is {MAX_JOBS:,}. Use fewer values, folds or trials, or sample "
            f"a big grid with {spelling.verb('search')}."
        )
    return jobs


def _check_grid(settings: Settings, space: Space) -> None:
    for name, dimension in space.dimensions.items():
        if isinstance(dimension, Range):
            raise UsageError(
                f"The parameter {name} is a range. Use {spelling.verb('search')}, or list values: "
                f"{spelling.either('a,b,c', '[a, b, c]')}."
            )
    if any(getattr(settings, name) for name in SEARCH_ONLY):
        *flags, last = (spelling.option(OPTIONS[name].flag) for name in SEARCH_ONLY)
        raise UsageError(f"{', '.join(flags)} and {last} belong to {spelling.verb('search')}, not to a grid.")


def _check_search(settings: Settings, space: Space) -> None:
    if not space.varied and not settings.space_in_code:
        example = spelling.either("-p lr=log:1e-4..1e-1 or -p units=32,64", 'space={"units": [32, 64]}')
        raise UsageError(
            f"There is nothing to search. Give a range or several values, as in {example}, call "
            f"job.suggest_float in the worker, or use {spelling.verb('run')}."
        )
    if settings.pruner == "folds" and settings.jobs_per_trial == 1:
        raise UsageError(
            f"{spelling.option('--pruner folds')} compares folds. Add {spelling.option('--folds')}, or "
            "choose median, hyperband or none."
        )
    if settings.pruner in ("forecast", "median", "hyperband") and settings.more_objectives:
        raise UsageError(
            f"{spelling.option('--pruner')} {settings.pruner} follows one objective, and would stop trials "
            "that belong on the front. Choose auto, folds or none, or turn the other objectives into "
            f"{spelling.option('--require')}."
        )
    tried_first(settings, space)
    if settings.sampler != "grid":
        return
    for name, dimension in space.dimensions.items():
        if dimension.count == math.inf:
            raise UsageError(
                f"{spelling.option('--sampler grid')} cannot list the range of {name}. Give its values: "
                "a,b,c."
            )
    if space.size(MAX_JOBS + 1) > MAX_JOBS:
        raise UsageError(
            f"The grid has more than {MAX_JOBS:,} points. Use fewer values, or "
            f"{spelling.option('--sampler random')} or qmc."
        )
