"""The parameters that vary in a run: an axis for each, and how much each one matters."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from isorun.core.records import Params
from isorun.core.text import format_value
from isorun.web.report.table import told_apart

MIN_TRIALS = 4
_MAX_TRIALS = 2000
_MAX_NUMERIC_CHOICES = 8
_MAX_CATEGORIES = 30
_MAX_LABEL = 16


@dataclass
class Axis:
    name: str
    # Each trial's position: its value, or the index of its value's label. None if it lacks the parameter.
    positions: list[float | None]
    labels: list[str] | None = None
    log: bool = False
    ordered: bool = True


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e30


def _key(value: Any) -> object:
    """Tells 1, 1.0 and True apart."""
    if isinstance(value, int | float | str) and value == value:
        return type(value), value
    return json.dumps(value, sort_keys=True)


def axes(trials: list[Params], space: dict[str, Any]) -> list[Axis]:
    found = []
    for name in dict.fromkeys(name for params in trials for name in params):
        distinct = {_key(params[name]): params[name] for params in trials if name in params}
        if len(distinct) > 1:
            found.append(_axis(name, trials, list(distinct.values()), space.get(name)))
    return found


def _axis(name: str, trials: list[Params], values: list[Any], declared: Any) -> Axis:
    numeric, ranged = all(map(_is_number, values)), isinstance(declared, dict)
    narrow = (
        ranged and declared.get("type") == "int" and declared["high"] - declared["low"] < _MAX_NUMERIC_CHOICES
    )
    if numeric and not narrow and (ranged or len(values) > _MAX_NUMERIC_CHOICES):
        log = min(values) > 0 and (declared.get("log", False) if ranged else max(values) >= 100 * min(values))
        return Axis(name, [params.get(name) for params in trials], log=log)
    values.sort(key=None if numeric else format_value)
    places = {_key(value): place for place, value in enumerate(values)}
    positions: list[float | None] = [
        places[_key(params[name])] if name in params else None for params in trials
    ]
    return Axis(name, positions, told_apart(list(map(format_value, values)), _MAX_LABEL), ordered=numeric)


def importance(varied: list[Axis], scores: dict[int, float]) -> dict[str, float]:
    """Shares that sum to 1, largest first; nothing if the trials cannot tell.

    Extremely randomised trees learn the trials' ranks, so that one wild score does not decide. A
    parameter's share is how far their predictions move when it alone is shuffled.
    """
    varied = [axis for axis in varied if len({axis.positions[trial] for trial in scores}) > 1]
    if len(varied) < 2 or len(scores) < MIN_TRIALS or len(set(scores.values())) < 2:
        return {}
    import numpy as np
    from scipy.stats import rankdata
    from sklearn.ensemble import ExtraTreesRegressor

    random = np.random.default_rng(0)
    trials = random.permutation(sorted(scores))[:_MAX_TRIALS].tolist()
    blocks = [np.array(_features(axis, trials), dtype=np.float32) for axis in varied]
    forest = ExtraTreesRegressor(32, max_depth=10, min_samples_leaf=1 + len(trials) // 100, random_state=0)
    forest.fit(np.hstack(blocks), rankdata([scores[trial] for trial in trials]))
    rows = np.resize(np.arange(len(trials)), _MAX_TRIALS)
    blocks, shuffled = [block[rows] for block in blocks], random.permutation(len(rows))
    before = forest.predict(np.hstack(blocks))
    moves = {}
    for index, axis in enumerate(varied):
        after = forest.predict(np.hstack([*blocks[:index], blocks[index][shuffled], *blocks[index + 1 :]]))
        moves[axis.name] = float(np.mean((after - before) ** 2))
    total = sum(moves.values())
    return {name: moves[name] / total for name in sorted(moves, key=lambda name: -moves[name]) if total}


def _features(axis: Axis, trials: list[int]) -> list[list[float]]:
    """The rank of an ordered value, and one column for each category of any other."""
    positions = [axis.positions[trial] for trial in trials]
    known = sorted({position for position in positions if position is not None})
    if not axis.ordered and len(known) <= _MAX_CATEGORIES:
        return [[float(position == each) for each in [*known, None]] for position in positions]
    ranks: dict[float | None, int] = {position: rank for rank, position in enumerate(known)}
    return [[ranks.get(position, -1)] for position in positions]
