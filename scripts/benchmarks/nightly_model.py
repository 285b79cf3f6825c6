"""One model's nights, decided by isorun's own checks, history and decision, with no child process.

The model is a ridge regression that is fitted here, on a resample of the rows, which stands for the
randomness of a network's training. With a rolling holdout it is refitted on all rows, as with `refit = true`.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any, NamedTuple

import numpy as np

from isorun.retraining import past, served
from isorun.retraining.checks.reading import Data
from isorun.retraining.checks.run import Profile, compare
from isorun.retraining.checks.settings import Checks
from isorun.retraining.data_check import for_holdout
from isorun.retraining.decision import Evidence, decide
from isorun.retraining.gate.rules import Labels, Score
from isorun.retraining.gate.settings import Gate, amount
from isorun.retraining.history import Decision, Entry, History


class Export(NamedTuple):
    """A table as the checks read it, and as the model does: inputs, labels, and times in seconds."""

    data: Data
    x: Any
    y: Any
    times: Any

    def take(self, rows: Any) -> Export:
        return Export(self.data.take(rows), self.x[rows], self.y[rows], self.times[rows])


class Night(NamedTuple):
    decision: str
    # What `isorun models --check` would say.
    alarm: str | None


class Version(NamedTuple):
    number: int
    gated: Any
    published: Any
    profile: Profile


def mae(predicted: Any, y: Any) -> float:
    return float(np.abs(predicted - y).mean())


class Model:
    def __init__(
        self,
        random: np.random.Generator,
        gate: Gate,
        checks: Checks,
        metric: Callable[[Any, Any], float] = mae,
        in_logs: bool = False,
    ) -> None:
        self._random, self._gate, self._checks, self._metric = random, gate, checks, metric
        self._in_logs = in_logs
        self._history = History("simulated")
        self._holdout: Export | None = None
        self.live: Version | None = None

    def copy(self) -> Model:
        """One whose nights leave this one as it is."""
        other = copy(self)
        other._history, other._random = copy(self._history), deepcopy(self._random)
        return other

    def fit(self, rows: Export) -> Any:
        chosen = self._random.integers(len(rows.y), size=len(rows.y))
        x, y = rows.x[chosen], np.log(rows.y[chosen].clip(0.1)) if self._in_logs else rows.y[chosen]
        return np.linalg.solve(x.T @ x + 0.1 * np.eye(x.shape[1]), x.T @ y)

    def predict(self, weights: Any, rows: Export) -> Any:
        return np.exp(rows.x @ weights) if self._in_logs else rows.x @ weights

    def _score(self, weights: Any, rows: Export) -> Score:
        predicted, shuffle = self.predict(weights, rows), np.random.default_rng(0)
        chances = [self._metric(shuffle.permutation(predicted), rows.y) for _ in range(10)]
        chance = float(np.mean(chances)), float(np.std(chances, ddof=1))
        scores = {self._gate.metric: self._metric(predicted, rows.y)}
        return Score(scores, chance=chance if chance[1] > 0 else None, rows=len(rows.y))

    def _contributions(self, ours: Any, theirs: Any, rows: Export) -> list[float]:
        first, second = self.predict(ours, rows), self.predict(theirs, rows)
        blocks = np.arange(len(first)) * min(20, len(first)) // len(first)
        mixed = (np.where(blocks == block, second, first) for block in np.unique(blocks))
        return [self._metric(each, rows.y) - self._metric(first, rows.y) for each in mixed]

    def night(self, export: Export, holdout: Export | None = None, accept: bool = True) -> Night:
        """With `accept`, a person accepts data that fails a check, and promotes a candidate at `max_kept`."""
        known, live = self._history, self.live
        report = compare(export.data, known.profile or (live.profile if live else None), self._checks)
        is_new, self._holdout = holdout is None or holdout is not self._holdout, holdout
        holdout_profile, failures = known.holdout_profile or {}, report.failures
        if holdout and is_new:
            holdout_profile, more, _ = compare(holdout.data, known.holdout_profile, for_holdout(self._checks))
            failures = failures + more
        if failures:
            known.profile = report.profile if accept else known.profile
            return Night("held", f"{failures[0].name}: {failures[0].message}")
        entry, version = self._judge(export, holdout, report.profile, is_new)
        known.measured(entry, False, False)
        known.watched(entry)
        known.judged(entry, report.profile, holdout_profile)
        if accept and entry.decision is Decision.HELD and "has been kept" in entry.reason:
            known.add(entry)
            self._record(Entry(Decision.PROMOTED, "by hand", entry.version), version)
        else:
            self._record(entry, version)
        if entry.decision in (Decision.HELD, Decision.REJECTED):
            return Night(entry.decision.value, f"{entry.checks[0]['name']}: {entry.reason}")
        return Night(entry.decision.value, known.degraded and f"degraded: {known.degraded}")

    def _record(self, entry: Entry, version: Version) -> None:
        self._history.add(entry)
        self._history.last_version = version.number
        if entry.decision is Decision.PROMOTED:
            self.live, self._history.profile = version, None

    def _judge(
        self, export: Export, holdout: Export | None, profile: Profile, is_new: bool
    ) -> tuple[Entry, Version]:
        gate, live, before = self._gate, self.live, past.recall(self._history, self._gate)
        until = export.times.max() - amount(gate.gap or 0)
        train = labelled = export.take(export.times <= until)
        if holdout is None:
            is_newest = labelled.times > until - amount(gate.last or 0)
            train, holdout = labelled.take(~is_newest), labelled.take(is_newest)
        published = gated = self.fit(train)
        entry = Entry(Decision.REJECTED, "", number := self._history.last_version + 1, run="run")
        if live and len((unseen := labelled.take(labelled.times > live.profile["newest"])).y):
            score = self._metric(self.predict(live.published, unseen), unseen.y)
            if np.isfinite(score):
                entry.served_version, entry.served_score, entry.served_rows = (
                    live.number,
                    score,
                    len(unseen.y),
                )
                entry.degraded = served.degradation(gate, entry, before.entries, before.readings)
        found = Evidence(
            gate,
            self._score(gated, holdout),
            self._score(live.gated, holdout) if live else None,
            live.number if live else None,
            before.noise(self._contributions(gated, live.gated, holdout) if live else ()),
            self._checks,
            data_rows=len(export.y),
            labels=_labels(holdout, profile),
            lost_link=profile.get("lost_link"),
            moved_labels=profile.get("moved_labels"),
            holdout_changed=is_new,
            earlier=before.readings,
            last_suspect=before.last_suspect,
            is_degraded=bool(entry.degraded),
            only_data_changed=True,
            times_kept=before.times_kept,
            times_undecided=before.times_undecided,
        )
        if gate.time and decide(found).decision in ("promoted", "held"):
            published = self.fit(labelled)
            blocks = self._contributions(published, gated, holdout)
            found = found._replace(refit=self._score(published, holdout), refit_contributions=blocks)
        verdict = decide(found)
        entry.decision, entry.reason, entry.suspect = (
            Decision(verdict.decision),
            verdict.reason,
            verdict.suspect,
        )
        entry.checks, entry.holdout_rows = [{"name": verdict.check or "gate"}], len(holdout.y)
        past.note_scores(entry, gate, found.candidate, found.live)
        return entry, Version(number, gated, published, profile)


def _labels(holdout: Export, profile: Profile) -> Labels:
    if len(shares := profile["columns"][profile["target"]].get("categories", {})) < 2:
        return Labels(len(holdout.y))
    rare = len(holdout.y) - int(np.unique(holdout.y, return_counts=True)[1].max())
    return Labels(len(holdout.y), rare, 1 - max(shares.values()))
