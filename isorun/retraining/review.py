"""Gathers the evidence on a trained candidate, and writes the decision on it as an entry of the history."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isorun.core.observer import Observer
from isorun.errors import IsorunError
from isorun.results.result import RunResult
from isorun.retraining import changes, findings, past, served, validation
from isorun.retraining.changes import Inputs
from isorun.retraining.checks.run import Profile
from isorun.retraining.checks.settings import Failure
from isorun.retraining.decision import Evidence, decide
from isorun.retraining.draft import GATED_FOLDER, finite
from isorun.retraining.findings import Finding
from isorun.retraining.gate import overlap, rules
from isorun.retraining.gate.rules import Labels, Score
from isorun.retraining.gate.scoring import Scorer
from isorun.retraining.gate.settings import AUTO, Gate
from isorun.retraining.history import Decision, Entry
from isorun.retraining.steps import Steps
from isorun.retraining.task import ModelTask, data_folder
from isorun.trained import published
from isorun.trained.published import Model

if TYPE_CHECKING:
    from isorun.retraining.gate.holdout import Cut

# Shared rows are worth a mail from this share of the holdout on, and a hold if they cannot be left out.
_SERIOUS_OVERLAP = 0.05
_PUBLISHED = "published"


class Review:
    """Call `examine`, then `examine_refit` if there is one, and then `conclude`."""

    def __init__(
        self, task: ModelTask, inputs: Inputs, profile: Profile, cut: Cut | None, trained: RunResult
    ) -> None:
        assert task.publisher
        self._task, self._publisher, self._inputs = task, task.publisher, inputs
        self._profile, self._cut, self._trained = profile, cut, trained
        self._config, self._known = inputs.config, task.publisher.history
        self._live_manifest = task.publisher.baseline_manifest()
        self._folder = data_folder(inputs.config.store, task.publisher.publishing)
        self._entry = Entry(Decision.REJECTED, "", task.publisher.next_version, run=str(trained.dir))
        self._scorer: Scorer | None = None
        self._restarts_scores = self._has_own_measure = False
        self.warnings: list[Finding] = []
        self.evidence = Evidence(
            inputs.config.gate,
            Score({}),
            live_version=task.publisher.baseline,
            checks=inputs.config.checks,
            data_rows=profile.get("rows", 0),
            lost_link=profile.get("lost_link"),
            moved_labels=profile.get("moved_labels"),
            only_data_changed=changes.only_data_changed(inputs, task.publisher),
            accepted_change=self._known.accepted_change,
            on_hold=self._known.on_hold,
        )

    @property
    def runs(self) -> list[RunResult]:
        return list(self._scorer.results.values()) if self._scorer else []

    @property
    def stores_version(self) -> bool:
        return decide(self.evidence).decision in (Decision.PROMOTED, Decision.HELD)

    def _add(self, **evidence: Any) -> None:
        self.evidence = self.evidence._replace(**evidence)

    def warn(self, found: list[Finding]) -> None:
        self.warnings = findings.distinct([*self.warnings, *found])
        params = self._inputs.settings.params
        self._add(doubts=findings.doubts(self.warnings, params, self._live_manifest))

    def examine(
        self, model: Model, manifest: Mapping[str, Any], compared: Path | None, observer: Observer
    ) -> Steps[None]:
        """`compared` is the folder of the model to beat."""
        validations, unknown = validation.compare(
            self._trained.settings.objectives, manifest, self._live_manifest
        )
        self._add(has_files=published.holds_files(model), validations=validations)
        if not (gate := self._config.gate):
            self._add(candidate=findings.own_score(self._trained))
            if unknown:
                advice = f'say which way is better, as in minimize = "{unknown[0]}", or add a [gate]'
                self.warn([Finding("not_compared", f"it was not compared with the live version; {advice}")])
            return
        holdout = self._cut.holdout if self._cut else self._fresh_holdout(gate)
        self._scorer = scorer = Scorer(gate, holdout, self._trained, observer)
        if compared:
            ours, theirs = yield from scorer.compare(model, compared)
        else:
            ours, theirs = (yield from scorer.score("candidate", model)), None
        self._add(candidate=ours, live=theirs)
        if ours.failed:
            return
        self.warn(findings.of_run(scorer.results["candidate"]))
        self._count_labels(holdout)
        self._has_own_measure = scorer.has_own_measure
        has_other_measure = scorer.has_own_measure or self._known.own_measure
        self._restarts_scores = changes.gate_changed(self._inputs, self._publisher) or (
            has_other_measure and changes.code_changed(self._inputs, self._publisher)
        )
        recalled = past.recall(self._known, gate)
        before = past.Past([], [], [], None) if self._restarts_scores else recalled
        self._add(
            noise=before.noise(),
            earlier=before.readings,
            last_suspect=before.last_suspect,
            times_kept=recalled.times_kept,
            times_undecided=recalled.times_undecided,
            live_saw_holdout=self._live_saw_holdout(),
            holdout_changed=changes.holdout_changed(self._inputs, self._publisher),
        )
        if gate.tolerance == AUTO and self._lost():
            blocks = yield from scorer.contributions("candidate", "live", self._config.table_params)
            self._add(noise=before.noise(blocks))
        yield from self._watch_served(gate, scorer, before)

    def examine_refit(self, model: Model, gated: Model) -> Steps[None]:
        assert self._scorer
        score = yield from self._scorer.score("refit", model)
        if score.failed:
            raise IsorunError(f"the refitted model could not be scored: {score.trouble}")
        self._add(refit=score)
        if self._lost():
            self._scorer.models["candidate"] = gated
            blocks = yield from self._scorer.contributions("refit", "candidate", self._config.table_params)
            self._add(refit_contributions=blocks)

    def _lost(self) -> bool:
        """Noise is measured only where it can change the verdict, since that takes another child."""
        found = self.evidence
        verdict = decide(found if found.refit else found._replace(live_saw_holdout=False))
        return verdict.lost and verdict.decision == "rejected"

    def _live_saw_holdout(self) -> bool:
        """As when gate.time is new in the file, or gate.last has grown."""
        if not (self._cut and self._publisher.baseline):
            return False
        until = self._live_manifest.get("holdout_after")
        until = self._live_manifest.get("profile", {}).get("newest") if until is None else until
        return until is None or until > self._cut.after

    def _fresh_holdout(self, gate: Gate) -> str:
        """The holdout, without the rows that the candidate has trained on."""
        assert gate.holdout
        data, checks, params = self._inputs.settings.data, self._config.checks, self._config.table_params
        if gate.allow_overlap or not data:
            return gate.holdout
        shared = overlap.find(gate.holdout, data, params)
        if shared.problem and "overlap" not in checks.skip:
            unknown = "the holdout's rows cannot be looked for in the training data"
            remedy = "save both in one format, or set gate.allow_overlap"
            self._add(overlap=f"{unknown} ({shared.problem.rstrip('.')}); {remedy}")
        if not (count := sum(shared.marks)):
            return gate.holdout
        share = count / len(shared.marks)
        # Where the training rows often repeat each other, new rows repeat them as often, and are new still.
        chance = min(1.0, 2 * self._profile.get("duplicates", 0) / (self._profile.get("rows") or 1))
        is_usual = checks.max_overlap < share <= chance + checks.max_overlap * (1 - chance)
        fresh = None
        if gate.reads_holdout and not is_usual:
            fresh = overlap.without(gate.holdout, shared, params, self._folder / "fresh")
        message = (
            f"{count:,} of {len(shared.marks):,} holdout {shared.unit} also appear in the training data, "
            + ("and were left out of the scores" if fresh else "which flatters the candidate")
            + "; remove them, or set gate.allow_overlap"
        )
        limit = checks.max_overlap if fresh else min(checks.max_overlap, _SERIOUS_OVERLAP)
        if share > limit and not is_usual and "overlap" not in checks.skip:
            self._add(overlap=message)
        else:
            self.warn([Finding("overlap", message)])
            self._task.minor_warnings += [message] if share < _SERIOUS_OVERLAP else []
        return fresh or gate.holdout

    def _count_labels(self, holdout: str) -> None:
        labels = None
        if self._profile.get("target"):
            from isorun.retraining.gate.holdout import labels as count

            labels = count(holdout, self._profile, self._config.table_params)
        rows = self._cut.holdout_rows if self._cut else self.evidence.candidate.rows
        self._add(labels=labels or (Labels(rows) if rows else None))

    def _watch_served(self, gate: Gate, scorer: Scorer, before: past.Past) -> Steps[None]:
        live, data, entry = self._publisher.live, self._inputs.settings.data, self._entry
        if not (live and data and gate.reads_holdout):
            return
        if self._cut:
            unseen, count = self._cut.unseen, self._cut.unseen_rows
        else:
            profile, params = self._live_manifest.get("profile", {}), self._config.table_params
            unseen, count = served.unseen_rows(
                data, profile, self._config.checks, params, self._folder / "unseen"
            )
        if not unseen:
            return
        score = Score({})
        with suppress(IsorunError):
            score = yield from scorer.served(self._publisher.versions.version(live), unseen)
        if rules.problem(gate, score):
            # A few rows may well have no score, as when none is of a rare class.
            return
        entry.served_version, entry.served_score, entry.served_rows = live, score.metrics[gate.metric], count
        if self._config.checks.runs("degraded") and not (
            self._has_own_measure or self._known.accepted_change
        ):
            entry.degraded = served.degradation(gate, entry, before.entries, before.readings)
            self._add(is_degraded=bool(entry.degraded))

    def conclude(self) -> Entry:
        found, entry, verdict = self.evidence, self._entry, decide(self.evidence)
        entry.decision, entry.reason = Decision(verdict.decision), verdict.reason
        entry.tolerance, entry.suspect = verdict.tolerance, verdict.suspect
        if verdict.check:
            entry.checks.append(Failure(verdict.check, None, verdict.reason)._asdict())
        if gate := found.gate:
            past.note_scores(entry, gate, found.candidate, found.live)
            entry.holdout_rows = found.labels.rows if found.labels else None
            entry.score_of = GATED_FOLDER if self._cut and self._config.refit is not None else _PUBLISHED
            if entry.live_score is not None:
                entry.live_score_of = (
                    GATED_FOLDER if self._cut and self._live_manifest.get("gated") else _PUBLISHED
                )
            entry.refit_score = finite(found.refit.metrics.get(gate.metric)) if found.refit else None
            self._known.measured(entry, self._restarts_scores, self._has_own_measure)
        self._tell(entry)
        return entry

    def _tell(self, entry: Entry) -> None:
        """Every warning is in the entry, but only a new one is worth a mail."""
        for warning in self.warnings:
            is_new = self._known.warned(warning.key)
            entry.warnings.append(warning.message)
            if not is_new or warning.message in entry.reason:
                self._task.minor_warnings.append(warning.message)
        if entry.degraded:
            entry.warnings.append(text := f"the served model has degraded: {entry.degraded}")
            self._task.minor_warnings += [text] if self._known.degraded else []
        self._known.watched(entry)
