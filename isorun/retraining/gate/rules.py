"""The gate's verdict, from scores alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median, stdev
from typing import NamedTuple

from isorun.core.records import Metrics
from isorun.core.text import format_number, one_line
from isorun.policy.paired import critical_t
from isorun.retraining.gate.settings import AUTO, Gate

# So that 0.9 is 0.1 better than 0.8, and a sum taken in another order is still a tie.
_ROUNDING = 1e-9
# Training is random too, which paired errors do not show. It is allowed this share of the error, or this
# many times the usual gap between a candidate and the live model.
_TRAINING_NOISE = 0.05
_USUAL_GAPS = 4
# Two-sided, so that noise alone rejects one candidate in a thousand.
_CONFIDENCE = 0.998
# A refit whose error is this many times the gated model's has gone wrong.
_BROKEN_REFIT = 3


class Score(NamedTuple):
    """A model on the holdout. With `trouble`, a clause that says why it has no metrics."""

    metrics: Metrics
    trouble: str | None = None
    # Whether the scoring itself failed, as against finding a flaw.
    failed: bool = False


class Noise(NamedTuple):
    """The evidence for `tolerance = "auto"`."""

    # What each block of the holdout adds to the difference between the two scores.
    contributions: Sequence[float] = ()
    # The scores of recent candidates that raised no alarm, each with that of the model that was live.
    earlier: Sequence[tuple[float, float]] = ()


class Verdict(NamedTuple):
    # "promoted", "kept", "rejected" or "held"
    decision: str
    reason: str
    # Whether it was the comparison with the live model that the candidate lost.
    lost: bool = False
    tolerance: float | None = None


def judge(
    gate: Gate,
    candidate: Score,
    live: Score | None,
    live_version: int | None,
    noise: Noise | None = None,
) -> Verdict:
    if trouble := _problem(gate, candidate):
        return Verdict("rejected", trouble)
    value, sign = candidate.metrics[gate.metric], 1 if gate.maximize else -1
    if gate.limit is not None and not _at_least(sign * value, sign * gate.limit):
        ours, limit = _pair(value, gate.limit)
        side = "below the floor" if gate.maximize else "above the ceiling"
        return Verdict("rejected", f"{gate.metric} {ours} is {side} of {limit}")
    if live is None:
        return Verdict("promoted", f"the first model, with {gate.metric} {format_number(value)}")
    if trouble := _problem(gate, live):
        has = f"{gate.metric} {format_number(value)}"
        return Verdict("held", f"{has}, but version {live_version} could not be scored to compare: {trouble}")
    ours, theirs = _pair(value, live.metrics[gate.metric])
    compared = f"{gate.metric} {ours} against {theirs} for version {live_version}"
    if _at_least(sign * value, sign * live.metrics[gate.metric] + gate.min_improvement):
        return Verdict("promoted", compared)
    missed = f"misses min_improvement {gate.min_improvement:g}" if gate.min_improvement else "is worse"
    allowed = tolerance(gate, live.metrics[gate.metric], noise or Noise())
    if _at_least(sign * value, sign * live.metrics[gate.metric] - allowed):
        within = f"{missed}, but within the tolerance of {format_number(allowed)}"
        return Verdict("kept", f"{compared} {within}", True, allowed)
    return Verdict(
        "rejected",
        f"{compared} is worse by more than the tolerance of {format_number(allowed)}",
        True,
        allowed,
    )


def tolerance(gate: Gate, live: float, noise: Noise) -> float:
    """How much worse than `live` a candidate may score without an alarm."""
    if gate.tolerance != AUTO:
        given = gate.tolerance
        return abs(live) * float(given[:-1]) / 100 if isinstance(given, str) else given
    of_holdout = 0.0
    if len(parts := [part for part in noise.contributions if math.isfinite(part)]) > 1:
        of_holdout = critical_t(len(parts) - 1, _CONFIDENCE) * stdev(parts) * math.sqrt(len(parts))
    gaps = [abs(ours - theirs) / size for ours, theirs in noise.earlier if (size := _size(gate, theirs))]
    of_training = max(_TRAINING_NOISE, _USUAL_GAPS * median(gaps) if len(gaps) >= 3 else 0) * _size(
        gate, live
    )
    # However noisy the scores are, twice the error is worth an alarm.
    return min(of_holdout + of_training, live if live > 0 and not gate.maximize else math.inf)


def _size(gate: Gate, score: float) -> float:
    error = _error(gate, score)
    return abs(score) if error is None else error


def _error(gate: Gate, score: float) -> float | None:
    """A score's distance from perfect, if that can be told: from 0, or from 1 for one such as accuracy."""
    error = 1 - score if gate.maximize else score
    return error if error >= 0 else None


def too_good(gate: Gate, score: float, earlier: Sequence[float], rows: int, max_gain: float) -> str | None:
    """Why a score cannot be believed: its error is a fraction of the least that any recent model had."""
    errors = [_error(gate, each) for each in (score, *earlier)]
    ours, *theirs = (error for error in errors if error is not None) if None not in errors else [0.0]
    if not theirs or rows < 10:
        return None
    # The mistakes of a classifier are counted, and so can fall faster, and by luck.
    if (2 * (ours + 1 / rows) if gate.maximize else ours) * max_gain >= min(theirs):
        return None
    best = format_number((max if gate.maximize else min)(earlier))
    return (
        f"{gate.metric} {format_number(score)} is too good to be true, as the best recent score is {best}; "
        "look for a column that gives the target away"
    )


def refit_problem(gate: Gate, refit: Score, gated: float | None) -> str | None:
    """What is wrong with a model that was trained on the holdout too, and so should score well on it."""
    verdict = judge(gate, refit, None, None)
    if verdict.decision == "rejected":
        return verdict.reason
    ours, before = _error(gate, refit.metrics[gate.metric]), None if gated is None else _error(gate, gated)
    if ours and before and ours > _BROKEN_REFIT * before + (0.1 if gate.maximize else 0):
        return "{} went from {} to {}".format(gate.metric, *_pair(gated or 0, refit.metrics[gate.metric]))
    return None


def judge_ungated(metrics: Metrics, flaw: str | None) -> Verdict:
    """With no holdout, only what training itself shows can reject a model."""
    for name, value in metrics.items():
        if not math.isfinite(value):
            return Verdict("rejected", f"training gave {name} {value}")
    return Verdict("rejected", flaw) if flaw else Verdict("promoted", "it trained, and there is no gate")


def _problem(gate: Gate, score: Score) -> str | None:
    if score.trouble:
        return score.trouble
    if gate.metric not in score.metrics:
        given = one_line(", ".join(score.metrics)) or "none"
        return f"evaluate returned no metric {gate.metric} (it gave: {given})"
    if not math.isfinite(score.metrics[gate.metric]):
        return f"{gate.metric} is {score.metrics[gate.metric]}, which is not finite"
    return None


def _at_least(value: float, bound: float) -> bool:
    return value >= bound or math.isclose(value, bound, rel_tol=_ROUNDING)


def _pair(first: float, second: float) -> tuple[str, str]:
    """Numbers that differ never read alike."""
    short = format_number(first), format_number(second)
    return short if short[0] != short[1] or first == second else (f"{first:.10g}", f"{second:.10g}")
