"""Greedy selection with replacement (Caruana's ensemble selection), and a score that it has not seen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from isorun.trained.ensemble import metrics
from isorun.trained.ensemble.metrics import Metric

# Each round adds one candidate, which may be a member already. Weights are shares of the rounds.
_ROUNDS = 30
_PATIENCE = 8
# In a large table a round scores only the candidates that would lower the squared error most, the best
# single one, and the last pick.
_LEAST_SHORTLIST = 5
_VALUES_A_ROUND = 1_000_000
# A run without folds has one set of validation rows, which is cut into this many parts.
_PARTS = 5
_VALUES_AT_ONCE = 4_000_000

Weights = dict[int, float]


class Choice(NamedTuple):
    """The weights, and each fold's predictions by weights that were chosen without that fold."""

    weights: Weights
    held_out: Any
    score: float


class Selection(NamedTuple):
    blend: Choice
    single: Choice
    # The best candidate's plain mean over the folds. Unlike `single.score`, it was chosen on those folds.
    best_score: float


def select(
    values: Any,
    y: Any,
    folds: list[slice],
    repeats: int,
    metric: Metric,
    max_members: int | None = None,
    ordered: bool = False,
) -> Selection:
    """`values` is indexed by candidate, row, and class or amount. `folds` covers one repeat after another.

    A fold's weights come from the other folds of its repeat only, as other repeats contain its rows.
    If the folds are `ordered` in time, they come from earlier rows only.
    """
    count = len(folds) // repeats
    groups = [
        folds[start : start + count] if count > 1 else _cut(folds[start])
        for start in range(0, len(folds), count)
    ]
    selector = _Selector(values, y, metric, max_members)
    blended, alone = np.empty(values.shape[1:]), np.empty(values.shape[1:])
    for group in groups:
        in_turn = [*_cut(group[0]), *group[1:]] if ordered else group
        for number, part in enumerate(in_turn):
            if not (others := in_turn[:number] if ordered else [other for other in group if other != part]):
                # Nothing is known yet, so the oldest rows get the candidates' median.
                middle = np.median(values[:, part], axis=0)
                total = middle.sum(axis=1, keepdims=True) if y.ndim == 1 and middle.shape[1] > 1 else 1
                alone[part] = blended[part] = middle / np.maximum(total, 1e-12)
                continue
            alone[part] = values[selector.ranking(others)[0], part]
            blended[part] = sum(
                values[n, part] * np.float64(weight) for n, weight in selector.weights(others).items()
            )
    everything = [part for group in groups for part in group]
    best = int(selector.ranking(folds)[0])

    def mean_score(predictions: Any) -> float:
        return float(np.mean([metrics.score(metric, y[fold], predictions[fold]) for fold in folds]))

    return Selection(
        Choice(selector.weights(everything), blended, mean_score(blended)),
        Choice({best: 1.0}, alone, mean_score(alone)),
        mean_score(values[best]),
    )


def _cut(rows: slice) -> list[slice]:
    ends = np.unique(np.linspace(rows.start, rows.stop, _PARTS + 1).astype(int)).tolist()
    return [slice(start, stop) for start, stop in pairwise(ends)]


class _Selector:
    """Chooses from any set of parts of the rows. What is computed for a part is kept for the other sets."""

    def __init__(self, values: Any, y: Any, metric: Metric, max_members: int | None) -> None:
        self._values, self._y, self._metric = values, y, metric
        self._max_members = max_members or len(values)
        self._losses: dict[int, Any] = {}
        self._products: dict[tuple[int, int], Any] = {}

    def ranking(self, parts: list[slice]) -> Any:
        """The candidates, best first, by their mean score over these parts."""
        return np.argsort(sum(map(self._single_losses, parts)), kind="stable")

    def weights(self, parts: list[slice]) -> Weights:
        products: Any = sum(map(self._error_products, parts))
        y = np.concatenate([self._y[part] for part in parts])
        loss = metrics.search_loss(self._metric, y, self._values.shape[2])
        first = int(self.ranking(parts)[0])
        total = np.zeros((len(y), self._values.shape[2]), self._values.dtype)
        shortlist = max(_LEAST_SHORTLIST, _VALUES_A_ROUND // total.size)
        picks: list[int] = []
        best, length = (np.inf, np.inf), 1
        while len(picks) < min(_ROUNDS, length + _PATIENCE):
            counts, size = np.bincount(picks, minlength=len(products)), len(picks) + 1
            # Each candidate's squared error, if it were added, without a pass over the rows.
            errors = (counts @ products @ counts + 2 * products @ counts + products.diagonal()) / size**2
            if not picks:
                options = [first]
            elif len(set(picks)) >= self._max_members:
                options = picks
            else:
                options = [first, picks[-1], *np.argsort(errors, kind="stable")[:shortlist].tolist()]
            scored = [
                (self._loss_with(loss, total, n, parts, size) if loss else errors[n], errors[n], n)
                for n in dict.fromkeys(options)
            ]
            # A metric that moves in steps, such as accuracy, has many ties. The squared error breaks them.
            value, error, pick = min(scored, key=lambda entry: entry[:2])
            picks.append(pick)
            total += self._rows(pick, parts)
            if size == 1 or _is_lower(value, best[0]) or (value <= best[0] and _is_lower(error, best[1])):
                best, length = (value, error), size
        return {n: times / length for n, times in Counter(picks[:length]).most_common()}

    def _rows(self, candidate: int, parts: list[slice]) -> Any:
        return np.concatenate([self._values[candidate, part] for part in parts])

    def _loss_with(
        self, loss: Callable[[Any], float], total: Any, n: int, parts: list[slice], size: int
    ) -> float:
        blend = self._rows(n, parts)
        blend += total
        blend /= size
        return loss(blend)

    def _single_losses(self, part: slice) -> Any:
        key, metric, y = part.start * len(self._y) + part.stop, self._metric, self._y[part]
        if key not in self._losses:
            loss = metrics.search_loss(metric, y, self._values.shape[2])
            sign = -1 if metric.maximize else 1
            losses = [
                loss(own[part]) if loss else sign * metrics.score(metric, y, own[part])
                for own in self._values
            ]
            self._losses[key] = np.nan_to_num(losses)
        return self._losses[key]

    def _error_products(self, part: slice) -> Any:
        """For each two candidates, the sum of the products of their errors."""
        if (key := (part.start, part.stop)) not in self._products:
            count, _, width = self._values.shape
            step = max(1, _VALUES_AT_ONCE // (count * width))
            products = np.zeros((count, count))
            for start in range(part.start, part.stop, step):
                rows = slice(start, min(start + step, part.stop))
                errors = np.subtract(
                    self._values[:, rows], metrics.expected(self._y[rows], width), dtype=float
                )
                errors = errors.reshape(count, -1)
                products += errors @ errors.T
            self._products[key] = products
        return self._products[key]


def _is_lower(value: float, best: float) -> bool:
    """By more than rounding."""
    return value < best - 1e-7 * abs(best)
