"""`--from NAME`: another run's best configurations, fitted to this search's space."""

from __future__ import annotations

import random
from typing import Any

from isorun.config.request import trial_count
from isorun.config.space import Dimension, Range, Space
from isorun.core import spelling
from isorun.core.records import Params
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.policy import ranking
from isorun.results.result import TrialResult, read
from isorun.store.folders import Store

_MAX_STARTS = 5


def points(settings: Settings, space: Space, stored: Settings | None, store: Store) -> list[Params] | None:
    """The run's `points`, which are read once: a resumed search no longer needs the other run."""
    if not settings.from_run or (stored and stored.from_run == settings.from_run):
        return settings.points
    other = read(store.existing(settings.from_run))
    best = other.ranked() or ([other.best] if other.best else other.near_misses())
    if not best:
        # A grid need not have named an objective.
        best = [
            other.trials[trial.number] for trial in ranking.objectives_of(settings, ()).ranked(other.records)
        ]
    if not best:
        raise UsageError(
            f"{spelling.option('--from')} {other.name}: that run has no best trial yet. Resume it, or name "
            "another."
        )
    shared = any(name in trial.params for trial in best for name in space.varied)
    if not shared and not settings.space_in_code:
        raise UsageError(
            f"{spelling.option('--from')} {other.name}: that run has none of the searched parameters. Name "
            "another."
        )
    chance = random.Random(settings.seed)
    count = min(_MAX_STARTS, max(1, trial_count(settings, space) // 2))
    return [
        {
            **(_suggested(trial, space) if settings.space_in_code else {}),
            **_fitted(trial.params, space, chance),
        }
        for trial in best[:count]
    ]


def _suggested(trial: TrialResult, space: Space) -> Params:
    """The values that the other run's code asked for, which this worker's code may ask for too."""
    return {name: trial.params[name] for name in trial.record.distributions if name not in space.dimensions}


def _fitted(params: Params, space: Space, chance: random.Random) -> Params:
    def choose(name: str, dimension: Dimension) -> Any:
        if name in params and dimension.holds(params[name]):
            return params[name]
        if isinstance(dimension, Range) and type(params.get(name)) in (int, float):
            return dimension.nearest(params[name])
        return dimension.at(chance.random())

    return space.build(choose)
