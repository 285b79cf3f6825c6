"""Compares tonight's score with those of earlier nights. Nothing here reads or writes a file.

Scores are turned so that lower is better. Their scale comes from evidence: a model's skill is how far it is
ahead of chance, which is the score of its own predictions in a shuffled order.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, median, pstdev
from typing import NamedTuple

# From this many nights on, they show how scores vary.
_ENOUGH_NIGHTS = 14


class Reading(NamedTuple):
    loss: float
    # The mean and the standard deviation of the losses by chance, if the predictions could be shuffled.
    chance: float | None = None
    spread: float = 0.0
    rows: int | None = None

    @property
    def skill(self) -> float | None:
        """None unless the model is clearly ahead of chance."""
        ahead = 0.0 if self.chance is None else self.chance - self.loss
        return ahead if ahead > 3 * self.spread else None


def perfect(losses: Iterable[float]) -> float | None:
    """The likely loss of a perfect model: 0 for an error, and -1 or -100 for a share such as accuracy."""
    least = min(losses)
    return next((bound for bound in (0.0, -1.0, -100.0) if least >= bound), None)


def usual(earlier: Sequence[Reading]) -> Reading:
    chances = [each.chance for each in earlier if each.chance is not None]
    rows = [each.rows for each in earlier if each.rows]
    return Reading(
        median(each.loss for each in earlier),
        median(chances) if chances else None,
        median(each.spread for each in earlier),
        round(median(rows)) if rows else None,
    )


def much(earlier: Sequence[Reading]) -> float:
    """How much worse is much worse: twice the error or, for a share, half of the way to chance."""
    normal, best = usual(earlier), perfect(each.loss for each in earlier)
    error, skill = math.inf if best is None else normal.loss - best, normal.skill
    if best != 0:
        error = min(error, skill / 2 if skill else abs(normal.loss) / 4)
    # Twice the error of an all but perfect model is still nothing.
    return max(error, (skill or 0) / 10)


def slight(now: Reading) -> float:
    """A loss that is worth no alarm, however surely it is measured: a tenth of the error, or less."""
    return much([now]) / 10


def _noise(earlier: Sequence[Reading]) -> float:
    """How far a night may lie beyond the worst earlier one."""
    of_nights = 2 * pstdev(each.loss for each in earlier)
    return max(of_nights, usual(earlier).spread * (1 if len(earlier) >= _ENOUGH_NIGHTS else 3))


def _stands_out(loss: float, earlier: Sequence[Reading], margin: float) -> bool:
    worst = max(each.loss for each in earlier)
    return loss - usual(earlier).loss > margin and loss - worst > _noise(earlier)


def has_jumped(loss: float, earlier: Sequence[Reading]) -> bool:
    return _stands_out(loss, earlier, much(earlier))


def has_lost_skill(now: Reading, best_loss: float, earlier: Sequence[Reading]) -> bool:
    """The labels are as varied as ever, but the model is no better than chance. A shock moves chance too."""
    normal = usual(earlier)
    if not (skill := normal.skill) or now.chance is None or normal.chance is None:
        return False
    is_chance = (now.skill or 0) < skill / 4 and abs(now.chance - normal.chance) < skill / 2
    return is_chance and _stands_out(best_loss, earlier, skill / 3)


def is_worsening(loss: float, last: float, earlier: Sequence[Reading]) -> bool:
    """A shock stays in a rolling holdout for a while, but only a fault adds to it night after night."""
    return loss - last > max(much(earlier) / 4, _noise(earlier) / 2)


def is_only_another_unit(now: Reading, earlier: Sequence[Reading]) -> bool:
    """Whether the error has grown no more than that of chance."""
    normal, best = usual(earlier), perfect([now.loss, *(each.loss for each in earlier)])
    if best is None or now.chance is None or normal.chance is None:
        return False
    return (now.loss - best) * (normal.chance - best) <= 1.5 * (normal.loss - best) * (now.chance - best)


def has_degraded(now: Reading, served: Sequence[Reading], on_holdout: Sequence[Reading]) -> bool:
    """`now` and `served` are the served model's, on few rows or many, so noise is reckoned for one row."""
    if not on_holdout or not now.rows:
        return False
    normal = usual(on_holdout)
    level = max(normal.loss, median(each.loss for each in served)) if len(served) >= 5 else normal.loss
    squares = [(each.loss - level) ** 2 * (each.rows or 1) for each in served]
    # Bad days are far more common than a bell curve has it, so the worst of them counts too.
    of_row = max(math.sqrt(fmean(squares)), math.sqrt(max(squares)) / 3) if squares else 0.0
    if len(served) < _ENOUGH_NIGHTS:
        of_row = max(of_row, normal.spread * math.sqrt(normal.rows or 1))
    return now.loss - level > max(much(on_holdout), 4 * of_row / math.sqrt(now.rows), _noise(on_holdout))


def is_fading(now: Reading, last: Reading, on_holdout: Sequence[Reading]) -> bool:
    """Whether the rows that came since `last` have thinned a shock out, as ordinary rows would."""
    if not (now.rows and last.rows and now.rows > last.rows):
        return False
    level = usual(on_holdout).loss
    # A mean falls in proportion to the rows, and a root mean square with their square root.
    return bool(now.loss - level <= (last.loss - level) * (last.rows / now.rows) ** 0.4)
