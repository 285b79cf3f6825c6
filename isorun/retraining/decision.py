"""The decision on a candidate, as one function of all the evidence. Nothing here reads or writes a file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from isorun.core.text import format_number, plural
from isorun.retraining.checks.settings import Checks
from isorun.retraining.gate import rules, trend
from isorun.retraining.gate.rules import Labels, Noise, Score, Verdict
from isorun.retraining.gate.settings import MAX_KEPT, Gate
from isorun.retraining.gate.trend import Reading

# With fewer rows of data than this, it is a first try, of which no statistics can be asked.
_FEW_ROWS = 30
_RECENT = 10
_EMPTY = "training saved no file, so the version holds no model; save it in job.dir, or a command's {dir}"


class Validation(NamedTuple):
    """The scores that the candidate and the live version had in their own training."""

    metric: str
    maximize: bool
    ours: float
    theirs: float
    # The standard error of their difference, if both had folds.
    error: float | None = None


class Evidence(NamedTuple):
    gate: Gate | None
    # On the holdout or, without a gate, the metrics of its training.
    candidate: Score
    live: Score | None = None
    live_version: int | None = None
    noise: Noise = Noise()
    checks: Checks = Checks()
    # What training found.
    has_files: bool = True
    doubts: Sequence[str] = ()
    validations: Sequence[Validation] = ()
    # With a rolling holdout: the model then trained on all rows, and its noise against the candidate.
    refit: Score | None = None
    refit_contributions: Sequence[float] = ()
    # The data and the holdout.
    data_rows: int = 0
    labels: Labels | None = None
    overlap: str | None = None
    lost_link: str | None = None
    moved_labels: str | None = None
    holdout_changed: bool = True
    live_saw_holdout: bool = False
    # Whether the served model does badly on the newest rows too.
    is_degraded: bool = False
    # The history: recent sound nights, oldest first, and the last night's loss if that was suspect.
    earlier: Sequence[Reading] = ()
    last_suspect: float | None = None
    only_data_changed: bool = False
    accepted_change: bool = False
    times_kept: int = 0
    times_undecided: int = 0
    on_hold: bool = False


def decide(found: Evidence) -> Verdict:
    gate = found.gate
    verdict = _compared(gate, found) if gate else _ungated(found)
    if verdict.decision == "rejected" and not verdict.lost:
        return verdict
    if not found.has_files:
        # Both versions may have read one file from elsewhere, which is always a tie.
        return Verdict("rejected", _EMPTY)
    if gate and (unfit := _too_few(gate, found) or _suspect_labels(gate, found)):
        # A comparison on such a holdout counts for nothing, whoever won it.
        verdict = unfit
    elif verdict.decision == "rejected":
        flatters = f"version {found.live_version} was trained on part of this holdout, which flatters it"
        if not found.live_saw_holdout:
            return verdict
        verdict = _held(verdict, flatters)
    if not verdict.check and (failed := _failed_check(found, verdict)):
        suspect = verdict.suspect or failed[0] == "labels"
        verdict = verdict._replace(decision="held", check=failed[0], reason=failed[1], suspect=suspect)
    if gate and verdict.decision == "kept" and found.times_kept >= (gate.max_kept or MAX_KEPT):
        verdict = _after_streak(gate, found, verdict)
    if verdict.decision == "promoted" and found.on_hold:
        verdict = _held(verdict, "a rollback holds new versions")
    return _with_refit(gate, found.refit, found, verdict) if gate and found.refit else verdict


def _held(verdict: Verdict, why: str) -> Verdict:
    return verdict._replace(decision="held", reason=f"{verdict.reason}, but {why}")


def _after_streak(gate: Gate, found: Evidence, verdict: Verdict) -> Verdict:
    """Unless the file asks for it, a long streak is an alarm only if it shows that something is wrong."""
    kept = f"version {found.live_version} has been kept {found.times_kept} times"
    held, pairs = _held(verdict, f"{kept}, which is gate.max_kept"), found.noise.earlier
    if gate.max_kept or gate.min_improvement or not (pairs and found.live):
        return held
    if verdict.suspect:
        return held if found.times_undecided >= MAX_KEPT else verdict
    if gate.time or found.holdout_changed:
        # The live model has won on new rows each time, so it is not stale. But training may have got worse.
        behind = median(gate.loss(ours) - gate.loss(theirs) for ours, theirs in pairs)
        if behind <= trend.slight(found.live.reading(gate)):
            return verdict
        return _held(verdict, f"{kept}, and the candidates are usually {format_number(behind)} behind it")
    # On a holdout that never changes, the live model is the luckiest of many, and its record stands. So a
    # fresher one takes its place, unless candidates are getting worse, which would then add up.
    if found.times_kept >= 2 * MAX_KEPT:
        return held
    if found.candidate.reading(gate).loss > median(gate.loss(ours) for ours, _ in pairs):
        return verdict
    return verdict._replace(decision="promoted", reason=f"{verdict.reason}, and {kept} on the same holdout")


def _compared(gate: Gate, found: Evidence) -> Verdict:
    verdict = rules.judge(gate, found.candidate, found.live, found.live_version, found.noise)
    if verdict.decision == "held" and found.accepted_change:
        # The live model cannot read the new data, so the candidate is judged by earlier scores.
        if not found.earlier and (worse := _validates_worse(found)):
            return worse
        return Verdict("promoted", f"the change of the data was accepted: {verdict.reason}")
    return verdict


def _ungated(found: Evidence) -> Verdict:
    for name, value in found.candidate.metrics.items():
        if not math.isfinite(value):
            return Verdict("rejected", f"training gave {name} {value}")
    if found.candidate.trouble:
        return Verdict("rejected", found.candidate.trouble)
    return _validates_worse(found) or Verdict("promoted", "it trained, and there is no gate")


def _validates_worse(found: Evidence) -> Verdict | None:
    """The scores are from different rows, so only a large loss counts, and a person has the last word."""
    for own in found.validations if found.checks.runs("score") else ():
        ours, theirs = (-value if own.maximize else value for value in (own.ours, own.theirs))
        allowed = trend.much([Reading(theirs)]) * (1 if own.error is None else 0.5)
        if bound := trend.perfect([theirs]):
            # A share such as accuracy is counted, and a few rows move it by points.
            allowed = max(allowed, 0.05 * abs(bound))
        if ours - theirs > max(allowed, 4 * (own.error or 0), 1e-9):
            figures = "{} against {}".format(*rules.pair(own.ours, own.theirs))
            reason = f"its own {own.metric} is clearly worse: {figures} for version {found.live_version}"
            return Verdict("held", reason, check="score")
    return None


def _too_few(gate: Gate, found: Evidence) -> Verdict | None:
    """A holdout that is thin only by chance decides nothing, and raises no alarm."""
    if not (labels := found.labels) or found.data_rows < _FEW_ROWS or not found.checks.runs("holdout"):
        return None
    if found.live is None and gate.limit is None:
        # A first model's score decides nothing.
        return None
    usual = (trend.usual(found.earlier).rows if found.earlier else None) or 0
    has = f"the holdout has {plural(labels.rows, 'labelled row')}"
    if 3 * labels.rows < usual and not found.accepted_change:
        reason = f"{has}, against {usual:,} on earlier nights; look for a wrong date or a broken export"
        return Verdict("held", reason, check="holdout", suspect=True)
    if labels.rows < gate.min_rows:
        by_chance = usual >= gate.min_rows
    elif labels.rare is not None and labels.rare < gate.min_rows:
        expected = labels.rare_share * labels.rows
        # Rare events come in spells, so a few are no fault where there are usually enough, but none may be.
        by_chance = expected >= gate.min_rows and (labels.rare > 0 or expected < 2 * gate.min_rows)
        has = f"the holdout has {plural(labels.rare, 'row')} outside its commonest class"
    else:
        return None
    reason = f"{has}, and needs {gate.min_rows} to decide"
    if by_chance and found.holdout_changed:
        return Verdict("kept", reason, suspect=True) if found.live else None
    remedy = "make it larger, set gate.gap if labels arrive late, or lower gate.min_rows"
    return Verdict("held", f"{reason}; {remedy}", check="holdout", suspect=True)


def _suspect_labels(gate: Gate, found: Evidence) -> Verdict | None:
    """Two models do not both get much worse overnight, unless the labels are wrong or the world is."""
    if not (earlier := found.earlier) or found.data_rows < _FEW_ROWS or not found.checks.runs("labels"):
        return None
    ours = found.candidate.reading(gate)
    theirs = found.live.reading(gate) if found.live and not rules.problem(gate, found.live) else None
    best = min(ours.loss, theirs.loss) if theirs else ours.loss
    is_chance = trend.has_lost_skill(theirs or ours, best, earlier)
    if not (is_chance or trend.has_jumped(best, earlier)):
        return _rewritten(gate, found, theirs) if theirs else None
    usual = gate.loss(trend.usual(earlier).loss)
    figures = (
        f"{gate.metric} {format_number(gate.loss(best))} against {format_number(usual)} on earlier nights"
    )
    if found.accepted_change or not theirs:
        if found.accepted_change and trend.is_only_another_unit(ours, earlier):
            return None
        return Verdict(
            "held", f"it is much worse than its forerunners: {figures}", check="labels", suspect=True
        )
    last = found.last_suspect
    lasts = is_chance or found.is_degraded or not found.holdout_changed
    if last is None or lasts or trend.is_worsening(best, last, earlier):
        reason = f"both models are suddenly much worse, so the labels are suspect: at best {figures}"
        return Verdict("held", reason, check="labels", suspect=True)
    return Verdict("kept", f"the holdout still has the rows that upset both models: {figures}", suspect=True)


def _rewritten(gate: Gate, found: Evidence, live: Reading) -> Verdict | None:
    """A real change reaches a rolling holdout before the rows that are trained on, and so upsets both.

    If only the live model is upset, the old rows have changed too, and the candidate has learnt the fault.
    """
    earlier, last = found.earlier, found.last_suspect
    if not (gate.time and found.only_data_changed) or found.accepted_change:
        return None
    if not trend.has_jumped(live.loss, earlier) or (last is not None and trend.has_jumped(last, earlier)):
        return None
    if not trend.is_worsening(live.loss, found.candidate.reading(gate).loss, earlier):
        return None
    now, usual = (format_number(gate.loss(each.loss)) for each in (live, trend.usual(earlier)))
    reason = (
        f"version {found.live_version} is suddenly much worse, with {gate.metric} {now} against {usual} on "
        "earlier nights, and the candidate is not; look for columns or labels that have moved"
    )
    return Verdict("held", reason, check="labels", suspect=True)


def _failed_check(found: Evidence, verdict: Verdict) -> tuple[str, str] | None:
    if found.overlap:
        return "overlap", found.overlap
    if found.doubts and found.checks.runs("training"):
        return "training", f"training raised a doubt: {'; '.join(found.doubts)}"
    if found.accepted_change:
        return None
    # A win on an untouched holdout excuses neither: its rows may be older than the damage.
    if (damage := found.lost_link or found.moved_labels) and found.checks.runs("labels"):
        return "labels", damage
    gate, live = found.gate, found.live
    # An edit of the code or of a setting may well bring a leap, but one more export does not.
    is_routine = found.only_data_changed and found.data_rows >= _FEW_ROWS and found.checks.runs("score")
    if gate and live and is_routine and verdict.decision == "promoted":
        earlier = [live.metrics[gate.metric], *(gate.loss(each.loss) for each in found.earlier[-_RECENT:])]
        score, rows = found.candidate.metrics[gate.metric], found.candidate.rows or found.data_rows
        if problem := rules.too_good(gate, score, earlier, rows, found.checks.max_gain):
            return "score", problem
    return None


def _with_refit(gate: Gate, refit: Score, found: Evidence, verdict: Verdict) -> Verdict:
    """It has seen the holdout, so a good score proves nothing. A bad one still shows that it is broken."""
    noise = found.noise._replace(contributions=found.refit_contributions)
    broken = rules.judge_refit(gate, refit, found.candidate, noise)
    if broken and not (broken.lost and verdict.suspect):
        return broken
    seen = (
        f"its refit on all rows, which has seen the holdout, has {format_number(refit.metrics[gate.metric])}"
    )
    return verdict._replace(reason=f"{verdict.reason}; {seen}", lost=False)
