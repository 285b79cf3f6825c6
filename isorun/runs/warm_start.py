"""`--from NAME`: another search's results or, if they do not hold here, its best configurations."""

from __future__ import annotations

import random
from typing import Any

from isorun.config.request import trial_count
from isorun.config.space import Dimension, Range, Space
from isorun.core import spelling
from isorun.core.records import Params, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import UsageError
from isorun.inputs import fingerprints
from isorun.plans.search import earlier
from isorun.policy import ranking
from isorun.results.result import RunResult, TrialResult, read
from isorun.store.folders import Store
from isorun.store.ledger import Header

_MAX_STARTS = 5
_MAX_EARLIER = 1000
_SCORING = ("command", "folds", "repeats", "seed", "metric_regex", "library_settings")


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


def comparable_trials(new: Header, space: Space, store: Store) -> list[TrialRecord]:
    """The other search's ended trials in this space, if it had the same code, data and folds."""
    other, settings = read(store.existing(new.settings.from_run or "")), new.settings
    if other.settings.mode != "search" or any(
        getattr(other.settings, name) != getattr(settings, name) for name in _SCORING
    ):
        return []
    functions = {WorkerRef.parse(each.worker).function for each in (other.settings, settings)}
    # The other run may know of more inputs, which only its jobs revealed.
    same_inputs = all(
        role in other.fingerprints and other.fingerprints[role].digest == known.digest
        for role, known in new.fingerprints.items()
    )
    if (
        len(functions) > 1
        or not same_inputs
        or other.header.version > 1
        or _has_changed(other.fingerprints.keys() - new.fingerprints.keys(), other)
    ):
        return []
    wanted = {each.metric for each in ranking.objectives_of(settings, other.records).all} | set(
        settings.named_metrics
    )
    known = [*earlier.load(other.folder), *other.records]
    ended = (trial for trial in known if trial.status in (Status.SUCCEEDED, Status.PRUNED))
    found = [trial for trial in ended if space.holds(trial.given) and wanted <= ranking.metrics_seen([trial])]
    return found[-_MAX_EARLIER:] if any(trial.status is Status.SUCCEEDED for trial in found) else []


def _has_changed(roles: set[str], other: RunResult) -> bool:
    try:
        known = (other.fingerprints[role] for role in roles)
        return any(
            not each.stamp or fingerprints.fingerprint(each.path, each).digest != each.digest
            for each in known
        )
    except UsageError:
        return True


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
