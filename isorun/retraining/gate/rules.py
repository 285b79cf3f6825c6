"""Compares two models' scores on the same rows. No rule depends on a metric's scale or sign."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median, stdev
from typing import NamedTuple

from isorun.core.records import Metrics
from isorun.core.text import format_number, one_line
from isorun.policy.paired import critical_t
from isorun.retraining.gate import trend
from isorun.retraining.gate.settings import AUTO, Gate
from isorun.retraining.gate.trend import Reading

# So that 0.9 is 0.1 better than 0.8, and a sum taken in another order is still a tie.
_ROUNDING = 1e-9
# Two-sided, so that noise alone rejects one candidate in a thousand.
_CONFIDENCE = 0.998
# Training is random too, which paired errors do not show. It is allowed the most of three amounts: a multiple
# of the usual gap between a candidate and the live model, a multiple of how scores vary from night to night,
# and a share of the skill, which is at most a share of how much the two models' errors differ in one row.
_USUAL_GAPS, _OF_NIGHTS = 4, 2
_OF_SKILL, _OF_ROW = 0.02, 0.15
# However noisy the scores are, it is worth an alarm to lose this share of the skill.
_MOST_OF_SKILL = 0.75


class Score(NamedTuple):
    """A model on the holdout. With `trouble`, a clause that says why it has no metrics."""

    metrics: Metrics
    trouble: str | None = None
    # Whether the scoring itself failed, as against finding a flaw.
    failed: bool = False
    # The mean and standard deviation of the gate's metric for its predictions in shuffled orders.
    chance: tuple[float, float] | None = None
    rows: int | None = None

    def reading(self, gate: Gate) -> Reading:
        mean, spread = self.chance or (None, 0.0)
        chance = None if mean is None else gate.loss(mean)
        return Reading(gate.loss(self.metrics[gate.metric]), chance, spread, self.rows)


class Noise(NamedTuple):
    """The evidence for `tolerance = "auto"`."""

    # What each block of the holdout adds to the difference between the two scores.
    contributions: Sequence[float] = ()
    # The scores of recent candidates that raised no alarm, each with that of the model that was live.
    earlier: Sequence[tuple[float, float]] = ()
    # The better score of each recent night, whatever its decision.
    nights: Sequence[float] = ()


class Labels(NamedTuple):
    """What the holdout has to decide with."""

    rows: int
    # For classes: the rows outside the commonest class, and their share in the training data.
    rare: int | None = None
    rare_share: float = 0.0


class Verdict(NamedTuple):
    # "promoted", "kept", "rejected" or "held"
    decision: str
    reason: str
    # Whether it lost a comparison with another model, which the holdout's noise may excuse.
    lost: bool = False
    tolerance: float | None = None
    # The check that holds it.
    check: str | None = None
    # Whether tonight's scores are no guide to what is usual.
    suspect: bool = False


def judge(
    gate: Gate,
    candidate: Score,
    live: Score | None,
    live_version: int | None,
    noise: Noise | None = None,
) -> Verdict:
    if trouble := problem(gate, candidate):
        return Verdict("rejected", trouble)
    value = candidate.metrics[gate.metric]
    if gate.limit is not None and not _at_most(gate.loss(value), gate.loss(gate.limit)):
        ours, limit = pair(value, gate.limit)
        side = "below the floor" if gate.maximize else "above the ceiling"
        return Verdict("rejected", f"{gate.metric} {ours} is {side} of {limit}")
    if live is None:
        return Verdict("promoted", f"the first model, with {gate.metric} {format_number(value)}")
    if trouble := problem(gate, live):
        has = f"{gate.metric} {format_number(value)}"
        return Verdict("held", f"{has}, but version {live_version} could not be scored to compare: {trouble}")
    ours, theirs = pair(value, live.metrics[gate.metric])
    compared, to_beat = (
        f"{gate.metric} {ours} against {theirs} for version {live_version}",
        live.reading(gate),
    )
    if _at_most(gate.loss(value), to_beat.loss - gate.min_improvement):
        return Verdict("promoted", compared)
    missed = f"misses min_improvement {gate.min_improvement:g}" if gate.min_improvement else "is worse"
    allowed = tolerance(gate, to_beat, noise or Noise())
    if gate.time and gate.tolerance == AUTO:
        # Each night's rows pull the model their way, so good candidates lose a little too, and beyond doubt.
        allowed = max(allowed, min(trend.slight(to_beat), _MOST_OF_SKILL * (to_beat.skill or math.inf)))
    of = f"the tolerance of {format_number(allowed)}"
    if _at_most(gate.loss(value), to_beat.loss + allowed):
        return Verdict("kept", f"{compared} {missed}, but within {of}", True, allowed)
    return Verdict("rejected", f"{compared} is worse by more than {of}", True, allowed)


def tolerance(gate: Gate, live: Reading, noise: Noise) -> float:
    """How much worse than `live` a candidate may score without an alarm."""
    if isinstance(given := gate.tolerance, str) and given != AUTO:
        return abs(live.loss) * float(given[:-1]) / 100
    if not isinstance(given, str):
        return given
    of_holdout = of_training = 0.0
    if len(parts := [part for part in noise.contributions if math.isfinite(part)]) > 1:
        standard_error = stdev(parts) * math.sqrt(len(parts))
        of_holdout = critical_t(len(parts) - 1, _CONFIDENCE) * standard_error
        of_training = _OF_ROW * standard_error * math.sqrt(live.rows or 0)
    if live.chance is None:
        # A script's predictions cannot be shuffled, so the score's own size is the only scale that there is.
        of_training, most = _OF_SKILL * abs(live.loss), abs(live.loss)
    elif live.skill:
        of_training, most = min(of_training, _OF_SKILL * live.skill), _MOST_OF_SKILL * live.skill
    else:
        of_training, most = max(of_training, 3 * live.spread), math.inf
    if len(noise.earlier) >= 3:
        gaps = _USUAL_GAPS * median(abs(ours - theirs) for ours, theirs in noise.earlier)
        of_training, most = max(of_training, gaps), max(most, gaps)
    if len(noise.nights) >= 3 and gate.time:
        of_training = max(of_training, _OF_NIGHTS * stdev(noise.nights))
    return min(of_holdout + of_training, most)


def too_good(gate: Gate, score: float, earlier: Sequence[float], rows: int, max_gain: float) -> str | None:
    """Why a score cannot be believed: its error is a fraction of the least that any recent model had."""
    ours, *theirs = losses = [gate.loss(each) for each in (score, *earlier)]
    if not theirs or rows < 10 or (best := trend.perfect(losses)) is None:
        return None
    # The mistakes of a classifier are counted, and so can fall faster, and by luck.
    error = 2 * (ours - best + abs(best) / rows) if best else ours
    if error * max_gain >= min(theirs) - best:
        return None
    return (
        f"{gate.metric} {format_number(score)} is too good to be true, as the best recent score is "
        f"{format_number(gate.loss(min(theirs)))}; look for a column that gives the target away"
    )


def judge_refit(gate: Gate, refit: Score, gated: Score, noise: Noise) -> Verdict | None:
    """A model that was trained on the holdout too must not do clearly worse on it than one that was not."""
    if (alone := judge(gate, refit, None, None)).decision == "rejected":
        return Verdict("rejected", f"after the refit on all rows, {alone.reason}")
    before = gated.reading(gate)
    allowed = max(tolerance(each, before, noise) for each in (gate, gate._replace(tolerance=AUTO)))
    if _at_most(refit.reading(gate).loss, before.loss + allowed):
        return None
    figures = "{} went from {} to {}".format(
        gate.metric, *pair(gated.metrics[gate.metric], refit.metrics[gate.metric])
    )
    return Verdict("rejected", f"after the refit on all rows, {figures}", True, allowed)


def problem(gate: Gate, score: Score) -> str | None:
    """Why a model has no score to judge it by."""
    if score.trouble:
        return score.trouble
    if gate.metric not in score.metrics:
        given = one_line(", ".join(score.metrics)) or "none"
        return f"evaluate returned no metric {gate.metric} (it gave: {given})"
    if not math.isfinite(score.metrics[gate.metric]):
        return f"{gate.metric} is {score.metrics[gate.metric]}, which is not finite"
    return None


def _at_most(value: float, bound: float) -> bool:
    return value <= bound or math.isclose(value, bound, rel_tol=_ROUNDING)


def pair(first: float, second: float) -> tuple[str, str]:
    """Numbers that differ never read alike."""
    short = format_number(first), format_number(second)
    return short if short[0] != short[1] or first == second else (f"{first:.10g}", f"{second:.10g}")
