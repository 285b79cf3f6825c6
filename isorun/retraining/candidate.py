"""One model's way from changed inputs to a decision: check, train, score, judge and record."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from isorun.core.observer import Observer
from isorun.core.text import plural
from isorun.errors import UsageError
from isorun.inputs import fingerprints
from isorun.results.result import RunResult
from isorun.retraining import changes, data_check, draft, findings
from isorun.retraining.checks.run import Profile
from isorun.retraining.draft import GATED_FOLDER
from isorun.retraining.history import Decision, Entry
from isorun.retraining.publish import warning_into
from isorun.retraining.review import Review
from isorun.retraining.steps import Steps
from isorun.retraining.task import ModelTask, data_folder
from isorun.retraining.training import Trainer
from isorun.trained import published
from isorun.trained.predict import steps
from isorun.trained.predict.answers import NeedsFileError
from isorun.trained.publish.stage import seal
from isorun.trained.published import Manifest, Model

if TYPE_CHECKING:
    from isorun.retraining.gate.holdout import Cut

_STORED = (Decision.PROMOTED, Decision.HELD)


def retrain_model(task: ModelTask, observer: Observer) -> Steps[None]:
    """Ends with `task.entry` set."""
    assert task.publisher and task.inputs
    publisher, inputs = task.publisher, task.inputs
    publisher.begin_training()
    before = data_check.reference(publisher)
    report = data_check.examine(inputs, before)
    holdout = data_check.examine_holdout(inputs, publisher)
    since = data_check.data_time(inputs, publisher, report.profile)
    if failures := [*data_check.failures_of(report, holdout), *data_check.too_old(inputs, publisher, since)]:
        publisher.history.failed_holdout_profile = holdout.profile if holdout.failures else None
        task.entry = data_check.hold(publisher, failures, report.profile if report.failures else None)
        return
    if report.warning and inputs.config.checks.enabled:
        task.warnings.append(report.warning)
        task.minor_warnings += [report.warning] if before and not before["unit"] else []
    cut = _cut(task)
    if task.entry:
        publisher.history.unended = 0
        publisher.save()
    else:
        observer.note(f"Training {task.name}: {task.cause}.")
        yield from Candidate(task, report.profile, holdout.profile, since, cut, observer).run()


def _cut(task: ModelTask) -> Cut | None:
    """The rolling holdout. A new member of a fleet waits until it has rows enough."""
    assert task.publisher and task.inputs
    config, data = task.inputs.config, task.inputs.settings.data
    if not (config.gate and config.gate.time and data):
        return None
    from isorun.retraining.gate.holdout import cut

    folder = data_folder(config.store, task.publisher.publishing)
    seen = task.publisher.baseline_manifest().get("profile", {}).get("newest")
    found = cut(data, config.gate, config.table_params, folder, seen)
    if config.fleet and not task.publisher.baseline and found.train_rows < config.fleet.min_rows:
        has = f"{plural(found.train_rows, 'row')} before its holdout, of {config.fleet.min_rows} needed"
        task.entry, task.waiting = Entry(Decision.UNCHANGED, f"it waits for more data: it has {has}"), True
    elif not found.train_rows:
        raise UsageError(f"gate.last = {config.gate.last!r} leaves no row of {data} to train on. Shorten it.")
    elif not found.holdout_rows:
        raise UsageError(f"gate.gap leaves no row of {data} to score on. Look for a date that lies ahead.")
    return found


class Candidate:
    def __init__(
        self,
        task: ModelTask,
        profile: Profile,
        holdout_profile: Profile,
        data_time: float | None,
        cut: Cut | None,
        observer: Observer,
    ) -> None:
        assert task.publisher and task.inputs
        self._task, self._publisher, self._inputs = task, task.publisher, task.inputs
        self._profile, self._data_time, self._cut, self._observer = profile, data_time, cut, observer
        self._config, self._holdout_profile = task.inputs.config, holdout_profile
        self._trainer = Trainer(task.inputs, task.publisher, observer)
        self._draft, self._baseline = task.publisher.versions.draft, task.publisher.baseline
        self._live_manifest = task.publisher.baseline_manifest()
        self._staged: Manifest = {}

    def run(self) -> Steps[None]:
        data = self._cut.train if self._cut else self._inputs.settings.data
        trained = yield from self._trainer.train(data, self._previous(self._compared_folder()))
        if self._refuse_changed(trained) or not self._succeeded(trained):
            return
        self._inputs = self._inputs.with_modules_of(trained.fingerprints)
        final = chosen = trained if self._config.ensemble is None else self._trainer.blend(trained)
        refits = self._config.refit is not None
        review = Review(self._task, self._inputs, self._profile, self._cut, trained)
        review.warn(findings.warnings_of(trained, findings.chosen_trials(trained, chosen), refits))
        if refits and not self._cut:
            # A holdout file is no part of the data, so the gate can score the very model that is published.
            final = yield from self._refit(chosen, review)
        self._staged = draft.stage(self._draft, final, self._inputs)
        try:
            yield from draft.try_out(self._draft, self._staged, trained)
        except NeedsFileError as error:
            self._publisher.history.pending = None
            self._task.entry = self._publisher.record(
                Entry(Decision.REJECTED, error.reason, run=str(trained.dir))
            )
            return
        yield from review.examine(self._model(), self._staged, self._compared_folder(), self._observer)
        if self._refuse_changed(trained, *review.runs):
            return
        if (ours := review.evidence.candidate).failed:
            self._task.fail(f"the candidate could not be scored: {ours.trouble}", str(trained.dir))
            return
        if refits and self._cut and review.stores_version:
            yield from self._refit_after_gate(trained, chosen, review)
            if self._refuse_changed(trained):
                return
        entry = review.conclude()
        self._trainer.remember_search(trained, chosen, entry.decision is not Decision.REJECTED)
        self._commit(entry, review)

    def _refit(self, chosen: RunResult, review: Review) -> Steps[RunResult]:
        data = self._cut.whole if self._cut else self._inputs.settings.data
        final, runs = yield from self._trainer.refit(chosen, data, self._previous(self._live_folder()))
        review.warn([warning for run in runs for warning in findings.of_run(run)])
        return final

    def _live_folder(self) -> Path | None:
        return self._publisher.versions.version(self._baseline) if self._baseline else None

    def _compared_folder(self) -> Path | None:
        """A live model that was refitted has seen the holdout, so the one that its gate scored stands in."""
        live = self._live_folder()
        return live / GATED_FOLDER if live and self._cut and self._live_manifest.get("gated") else live

    def _previous(self, folder: Path | None) -> str | None:
        return str(folder) if folder and not self._live_manifest.get("ensemble") else None

    def _model(self) -> Model:
        return published.model_of(self._draft, self._staged, self._publisher.publishing.base)

    def _succeeded(self, trained: RunResult) -> bool:
        if trained.ok and trained.best:
            return True
        if self._trainer.searches:
            # A resumed search would have no trials left, so the next start begins a new one.
            self._publisher.history.pending = None
            self._publisher.save()
        unranked = "no trial has a finite score to rank it by; check maximize or minimize"
        self._task.fail(f"training failed: {steps.trouble(trained) or unranked}", str(trained.dir))
        return False

    def _refuse_changed(self, trained: RunResult, *scored: RunResult) -> bool:
        """A job may have seen a change that has since been undone, so what the jobs noticed counts too."""
        found = self._inputs
        started = {
            role: known for role, known in trained.fingerprints.items() if role != "data" or not self._cut
        }
        changed = changes.changed_since(found, trained)
        changed += fingerprints.differences(
            {role: found.prints.get(role) or started[role] for role in started}, started
        )
        jobs = (job for result in (trained, *scored) for trial in result.trials for job in trial.jobs)
        noticed = {path for job in jobs for attempt in job.attempts for path in attempt.changed_inputs}
        changed += [known.path for known in found.prints.values() if known.path in noticed]
        if changed:
            self._publisher.history.pending = None
            which = changes.listed(list(dict.fromkeys(changed)), self._publisher.publishing.base)
            reason = f"{which} changed during training; the next start trains again"
            self._task.entry = self._publisher.record(Entry(Decision.REJECTED, reason, run=str(trained.dir)))
        return bool(changed)

    def _refit_after_gate(self, trained: RunResult, chosen: RunResult, review: Review) -> Steps[None]:
        """Replace the draft by a model of all rows. The gated one stays inside, for the next comparison."""
        final = yield from self._refit(chosen, review)
        seal(self._draft, self._staged)
        os.rename(self._draft, gated := self._draft.with_name(f"{self._draft.name}-{GATED_FOLDER}"))
        self._staged = draft.stage(self._draft, final, self._inputs) | {"gated": GATED_FOLDER}
        os.rename(gated, gated := self._draft / GATED_FOLDER)
        yield from draft.try_out(self._draft, self._staged, trained)
        yield from review.examine_refit(
            self._model(), published.open_model(gated, self._publisher.publishing.base)
        )

    def _commit(self, entry: Entry, review: Review) -> None:
        assert entry.version
        publisher, known, inputs = self._publisher, self._publisher.history, self._inputs
        entry.warnings += self._task.warnings
        if entry.decision in _STORED:
            facts: Manifest = {
                "name": self._task.name,
                "parent": self._baseline,
                "profile": self._profile,
                "warnings": [warning._asdict() for warning in review.warnings],
            }
            facts["holdout_after"] = self._cut.after if self._cut else None
            draft.write_manifest(
                self._draft, self._staged | facts, entry, review.evidence.candidate.metrics, inputs
            )
            publisher.versions.commit_draft(entry.version)
        else:
            # A kill may have left a folder of this number, which must not pass for a version.
            with warning_into(entry, "an unfinished version could not be removed"):
                publisher.versions.remove(entry.version)
        known.judged(entry, self._profile, self._holdout_profile)
        known.inputs, known.settings = inputs.prints, inputs.experiment
        known.data_time, known.checks_hash = self._data_time, inputs.checks_hash
        if entry.decision in (Decision.PROMOTED, Decision.KEPT):
            publisher.succeeded()
        self._task.entry = publisher.record(entry)
