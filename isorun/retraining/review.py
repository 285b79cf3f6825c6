"""Turns the gate's verdict into a decision, after the checks that need a trained model."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from isorun.core.protocol import OOF_FILE
from isorun.errors import StoreError
from isorun.results.result import RunResult
from isorun.retraining import changes
from isorun.retraining.changes import Inputs
from isorun.retraining.checks.run import Profile
from isorun.retraining.checks.settings import Failure
from isorun.retraining.draft import finite
from isorun.retraining.gate import overlap, rules
from isorun.retraining.gate.rules import Noise, Score, Verdict
from isorun.retraining.gate.scoring import Scorer
from isorun.retraining.gate.settings import AUTO
from isorun.retraining.history import BAD, Decision, Entry
from isorun.retraining.task import ModelTask
from isorun.trained import published
from isorun.trained.published import Model

# Rows that repeat by chance are noted. From this share of the holdout on, they are worth a mail.
_SERIOUS_OVERLAP = 0.05
_RECENT = 10
_NOISE_WINDOW = 30
_FEW_ROWS = 30
_EMPTY = "training saved no file, so the version holds no model; save it in job.dir, or a command's {dir}"


class Review:
    """Call `judge` or `judge_without_gate`, and then `conclude`."""

    def __init__(
        self, task: ModelTask, inputs: Inputs, profile: Profile, trained: RunResult, model: Model
    ) -> None:
        assert task.publisher
        self._task, self._publisher, self._inputs = task, task.publisher, inputs
        self._profile, self._trained, self._model = profile, trained, model
        self._gate, self._checks = inputs.config.gate, inputs.config.checks
        self._verdict = Verdict("rejected", "it was not judged")
        self._entry = Entry(Decision.REJECTED, "", task.publisher.next_version, run=str(trained.dir))

    def judge(self, ours: Score, theirs: Score | None, contributions: Sequence[float]) -> None:
        assert self._gate
        metric, entry = self._gate.metric, self._entry
        noise = Noise(contributions, self._recent_scores(_NOISE_WINDOW))
        self._verdict = rules.judge(self._gate, ours, theirs, self._publisher.baseline, noise)
        entry.metric, entry.score = metric, finite(ours.metrics.get(metric))
        entry.live_score = finite(theirs.metrics.get(metric)) if theirs else None
        if self._verdict.decision == "held" and self._publisher.history.accepted_change:
            self._verdict = Verdict(
                "promoted", f"the change of the data was accepted: {self._verdict.reason}"
            )

    def _recent_scores(self, count: int) -> list[tuple[float, float]]:
        assert self._gate
        return [
            (each.score, each.live_score)
            for each in self._publisher.history.entries[-count:]
            if each.decision not in BAD and each.metric == self._gate.metric
            if each.score is not None and each.live_score is not None
        ]

    def needs_noise(self) -> bool:
        """Noise is measured only where it can change the verdict, since that takes another child."""
        is_auto = self._gate is not None and self._gate.tolerance == AUTO
        return is_auto and self._verdict.lost and self._verdict.decision == "rejected"

    def judge_without_gate(self) -> None:
        assert self._trained.best
        best, flaw = self._trained.best, None
        for job in (job for job in best.jobs if (job.dir / OOF_FILE).exists()):
            from isorun.predictions import checks
            from isorun.results.oof import read_fold

            if len((fold := read_fold(job)).rows) > 1 and (found := checks.flaw(fold.predictions)):
                flaw = flaw or f"fold {fold.number}'s validation predictions {found}"
        self._verdict = rules.judge_ungated(
            {name: summary.mean for name, summary in best.metrics.items()}, flaw
        )

    def conclude(self, scorer: Scorer | None, live_has_seen_holdout: bool) -> Entry:
        entry, verdict = self._entry, self._verdict
        entry.decision, entry.reason, entry.tolerance = (
            Decision(verdict.decision),
            verdict.reason,
            verdict.tolerance,
        )
        if entry.decision is not Decision.REJECTED:
            self._check_files()
        elif verdict.lost and live_has_seen_holdout:
            self._hold(
                f"version {self._publisher.baseline} was trained on part of this holdout, which flatters it"
            )
        if scorer:
            self._check_overlap()
            self._check_gain(scorer)
        if entry.decision is Decision.KEPT:
            self._check_streak()
        if entry.decision is Decision.PROMOTED and self._publisher.history.on_hold:
            self._hold("a rollback holds new versions")
        if entry.decision in (Decision.PROMOTED, Decision.HELD):
            self._warn_of_unseen_rows()
        return entry

    def _hold(self, why: str) -> None:
        self._entry.decision, self._entry.reason = Decision.HELD, f"{self._entry.reason}, but {why}"

    def _fail_check(self, name: str, message: str) -> None:
        self._entry.decision, self._entry.reason = Decision.HELD, message
        self._entry.checks.append(Failure(name, None, message)._asdict())

    def _warn(self, message: str, is_minor: bool) -> None:
        self._entry.warnings.append(message)
        self._task.minor_warnings += [message] if is_minor else []

    def _check_files(self) -> None:
        if published.holds_files(self._model):
            return
        baseline, live_has_files = self._publisher.baseline, False
        with suppress(StoreError):
            live = baseline and published.open_model(self._publisher.versions.version(baseline), "")
            live_has_files = bool(live and published.holds_files(live))
        if baseline and (self._gate or live_has_files):
            # Both versions may have read one file from elsewhere, which is always a tie.
            self._entry.decision, self._entry.reason = Decision.REJECTED, _EMPTY
        else:
            self._warn(_EMPTY, False)

    def _check_overlap(self) -> None:
        gate, data = self._gate, self._inputs.settings.data
        if not (gate and gate.holdout and data) or gate.allow_overlap:
            return
        params = self._inputs.config.table_params
        shared, total, unit = overlap.count(gate.holdout, data, params, self._entry.warnings.append)
        if not shared:
            return
        message = (
            f"{shared:,} of {total:,} holdout {unit} also appear in the training data, which flatters "
            "the candidate; remove them, or set gate.allow_overlap"
        )
        # Where the training rows often repeat each other, new rows repeat them as often.
        chance = min(1.0, 2 * self._profile.get("duplicates", 0) / (self._profile.get("rows") or 1))
        is_much = shared / total > chance + self._checks.max_overlap * (1 - chance)
        if is_much and "overlap" not in self._checks.skip and self._entry.decision is not Decision.REJECTED:
            self._fail_check("overlap", message)
        else:
            self._warn(message, shared < _SERIOUS_OVERLAP * total)

    def _check_gain(self, scorer: Scorer) -> None:
        """An edit of the code or of a setting may well bring a leap, but one more export does not."""
        assert self._gate
        entry, known = self._entry, self._publisher.history
        if entry.decision is not Decision.PROMOTED or entry.score is None or entry.live_score is None:
            return
        if (
            not self._checks.runs("score")
            or known.accepted_change
            or self._profile.get("rows", 0) < _FEW_ROWS
        ):
            return
        if changes.only_data_changed(self._inputs, self._publisher):
            sound = (
                e for e in known.entries[-_RECENT:] if e.decision not in BAD and e.metric == entry.metric
            )
            earlier = [entry.live_score, *(each.score for each in sound if each.score is not None)]
            rows = scorer.holdout_rows() or self._profile["rows"]
            if problem := rules.too_good(self._gate, entry.score, earlier, rows, self._checks.max_gain):
                self._fail_check("score", problem)

    def _check_streak(self) -> None:
        assert self._gate
        entries = reversed(self._publisher.history.entries)
        since_swap = takewhile(lambda each: each.decision in (Decision.KEPT, *BAD), entries)
        if (streak := sum(each.decision is Decision.KEPT for each in since_swap)) >= self._gate.max_kept:
            self._hold(
                f"version {self._publisher.baseline} has been kept {streak} times, which is gate.max_kept"
            )

    def _warn_of_unseen_rows(self) -> None:
        """It is worth a mail for the first such version, and not each night after that."""
        assert self._trained.best
        unseen = min(job.attempts[-1].newest_rows_unseen for job in self._trained.best.jobs)
        if self._inputs.config.refit is not None or not unseen:
            return
        self._warn(
            f"the model never saw the newest {unseen:,} rows, which an ordered split keeps for validation; "
            "add refit = true to train on all rows",
            self._publisher.history.warned_of_unseen_rows,
        )
        self._publisher.history.warned_of_unseen_rows = True
