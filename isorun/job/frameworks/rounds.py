"""What XGBoost and LightGBM share: rounds of boosting, each with its metrics on named sets of rows."""

from __future__ import annotations

import functools
from collections.abc import MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from isorun import Fit

PROBED_ROUNDS = 3
# Later rounds are shown in steps of ten, since a fit may have thousands.
_ALL_SHOWN = 200


class Result(NamedTuple):
    rows: str
    metric: str
    value: float
    higher_is_better: bool


def report(fit: Fit, number: int, first: int, results: Sequence[Result], watched: Result | None) -> None:
    """Report a round under the library's names, and `watched` as `val_loss` or `val_score` too."""
    fit.alive()
    metrics = {f"{each.rows}-{each.metric}": each.value for each in results}
    if watched:
        metrics["val_score" if watched.higher_is_better else "val_loss"] = watched.value
    if metrics:
        count = number - first + 1
        fit.report(number, metrics, epochs=count, show=count <= _ALL_SHOWN or count % 10 == 0)


def follow_copies(kind: Any, fits: MutableMapping[Any, Any]) -> None:
    """Give a copy of a Booster the original's entry in `fits`."""
    original = kind.__deepcopy__

    @functools.wraps(original)
    def copied(booster: Any, memo: Any) -> Any:
        copy = original(booster, memo)
        if booster in fits:
            fits[copy] = fits[booster]
        return copy

    kind.__deepcopy__ = copied
