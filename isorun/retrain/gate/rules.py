"""Decides whether a candidate may replace the live model."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from isorun.core.records import Metrics
from isorun.core.text import format_number, one_line

if TYPE_CHECKING:
    from isorun.retrain.config import Gate

# So that 0.9 is 0.1 better than 0.8, and a sum taken in another order is still a tie.
_ROUNDING = 1e-9


class Score(NamedTuple):
    """A model on the holdout. With `trouble`, a clause that says why it has no metrics."""

    metrics: Metrics
    trouble: str | None = None


class Verdict(NamedTuple):
    # "promoted", "rejected" or "held"
    decision: str
    reason: str


def judge(gate: Gate, candidate: Score, live: Score | None, live_version: int | None) -> Verdict:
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
    if gate.min_improvement:
        return Verdict("rejected", f"{compared} misses min_improvement {gate.min_improvement:g}")
    return Verdict("rejected", f"{compared} is worse")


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
