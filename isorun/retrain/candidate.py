"""Copies a trained model into a draft version, scores that draft, and records the gate's decision."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from isorun.config.options import OPERATING
from isorun.core.input_roles import imported_modules
from isorun.core.protocol import OOF_FILE
from isorun.core.records import Params
from isorun.errors import StoreError
from isorun.predict import steps
from isorun.results.result import RunResult
from isorun.retrain import changes, overlap
from isorun.retrain import gate as gates
from isorun.retrain.gate import Score, Verdict
from isorun.retrain.history import Decision, Entry
from isorun.retrain.publish import explain, warning_into
from isorun.retrain.task import ModelTask
from isorun.store import files, fingerprints, published
from isorun.store.folders import RunFolder
from isorun.store.published import Model
from isorun.store.published_code import copy_code
from isorun.supervisor.run_state import RunState

# Rows that repeat by chance are noted. From this share of the holdout on, they are worth a mail.
_SERIOUS_OVERLAP = 0.05
_EMPTY = "training saved no file, so the version holds no model; save it in job.dir, or a command's {dir}"


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


class Candidate:
    def __init__(self, task: ModelTask, trained: RunResult) -> None:
        assert task.publisher and task.inputs
        self.task, self._publisher, self._inputs = task, task.publisher, task.inputs
        self._trained, self._gate, self._draft = trained, task.inputs.gate, task.publisher.versions.draft
        self._manifest: dict[str, Any] = {}
        self._baseline = task.publisher.baseline
        self._live_problem: str | None = None
        # The ended scoring runs, by folder.
        self.results: dict[str, RunResult] = {}

    def stage(self) -> bool:
        """Assemble the version's folder. Return False if training failed or an input changed."""
        trained = self._trained
        if self._refuse_changed():
            return False
        if not trained.ok or trained.best is None:
            if self._inputs.settings.mode == "search":
                # A resumed search would have no trials left, so the next start begins a new one.
                self._publisher.history.pending = None
                self._publisher.save()
            unranked = "no trial has a finite score to rank it by; check maximize or minimize"
            self.task.fail(f"training failed: {steps.trouble(trained) or unranked}", str(trained.dir))
            return False
        jobs = {job.fold: job.dir for job in trained.best.jobs}
        models = published.copy_models(self._draft, jobs, self._inputs.settings.link)
        self._inputs = inputs = self._inputs.with_modules_of(trained._header.fingerprints)
        imported = imported_modules(inputs.prints)
        copy_code(self._draft / published.WORKER_FOLDER, inputs.code, imported, inputs.sources.module)
        file = self._inputs.settings.worker and next(iter(self._inputs.sources.files))
        worker = file and {"file": file, "module": inputs.sources.module}
        self._manifest = {"models": models, "worker": worker}
        return True

    def _refuse_changed(self) -> bool:
        """A job may have seen a change that has since been undone, so its warnings count too."""
        found, trained = self._inputs, self._trained
        started = trained._header.fingerprints
        changed = changes.changed_since(found)
        changed += fingerprints.differences(
            {role: found.prints.get(role) or started[role] for role in started}, started
        )
        seen = [
            warning["message"]
            for result in (trained, *filter(None, map(self._result, ("candidate", "live", "rescored"))))
            for trial in result.trials
            for job in trial.jobs
            for attempt in job.attempts
            for warning in attempt.warnings
            if warning["kind"] == "changed_input"
        ]
        changed += [k.path for k in found.prints.values() if any(m.startswith(f"{k.path} ") for m in seen)]
        if changed:
            self._publisher.history.pending = None
            which = changes.listed(list(dict.fromkeys(changed)), self._publisher.publishing.base)
            reason = f"{which} changed during training; the next start trains again"
            self.task.entry = self._publisher.record(Entry(Decision.REJECTED, reason, run=str(trained.dir)))
        return bool(changed)

    def _folder(self, role: str) -> RunFolder:
        stem = re.sub(r"-\d{8}-\d{6}(-\d+)?$", "", self._trained.name)
        return RunFolder(self._trained.dir / "gate" / f"{stem}-{role}")

    def _result(self, role: str) -> RunResult | None:
        return self.results.get(str(self._folder(role).path))

    def _model(self, live: bool) -> Model:
        base = self._publisher.publishing.base
        if live and self._baseline:
            return published.open_model(self._publisher.versions.version(self._baseline), base)
        return published.model_of(self._draft, self._manifest, base)

    def _open(
        self, role: str, model: Model, points: list[Params], labels: steps.Labels, stack: ExitStack
    ) -> RunState:
        assert self._gate
        # With the training's thread count, the template that imported the frameworks serves here too.
        settings = vars(self._trained._header.settings)
        options = {name: settings[name] for name in OPERATING}
        options |= {"task": "evaluate", "data": self._gate.holdout}
        return stack.enter_context(steps.open_scoring(model, points, self._folder(role), options, labels))

    def open_scoring(self, labels: steps.Labels, stack: ExitStack) -> list[RunState]:
        """The candidate and the live model on the holdout, each with its own copy of the worker."""
        if not self._gate:
            return []
        files.remove(self._folder("live").path.parent)
        model = self._model(live=False)
        points = steps.steps(model, self._folder("candidate"), sound=True)
        runs = [self._open("candidate", model, points, labels, stack)]
        if self._baseline:
            try:
                model = self._model(live=True)
                if model.worker is None:
                    raise StoreError("it was trained by a command, and has no worker")
                points = steps.steps(model, self._folder("live"))
                runs.append(self._open("live", model, points, labels, stack))
            except Exception as error:
                self._live_problem = explain(error)
        return runs

    def open_rescoring(self, labels: steps.Labels, stack: ExitStack) -> list[RunState]:
        """An edit may have changed what the metric means, so today's `evaluate` scores both if it can."""
        ours, theirs = self._result("candidate"), self._result("live")
        if not (ours and ours.ok and theirs and theirs.ok) or self._same_code():
            return []
        if _findings(ours)["form"] != _findings(theirs)["form"]:
            return []
        finished = str(steps.output(theirs, steps.PREDICTIONS_FILE))
        point = {"model_path": self._model(live=True).folders[0], "last": True, "finished_path": finished}
        return [self._open("rescored", self._model(live=False), [point], labels, stack)]

    def _same_code(self) -> bool:
        assert self._baseline
        folders = (self._draft, self._publisher.versions.version(self._baseline))
        return len({fingerprints.fingerprint(str(f / published.WORKER_FOLDER)).digest for f in folders}) == 1

    def _live_score(self) -> Score | None:
        if not self._baseline:
            return None
        rescored = self._result("rescored")
        if (result := rescored if rescored and rescored.ok else self._result("live")) is None:
            return Score({}, self._live_problem)
        return Score(result.trials[-1].jobs[0].metrics, steps.trouble(result))

    def decide(self) -> None:
        if self._refuse_changed():
            return
        ours, scored = Score({}), self._result("candidate")
        theirs = self._live_score() if self._gate else None
        if self._gate and scored:
            if trouble := steps.trouble(scored):
                self.task.fail(f"the candidate could not be scored: {trouble}", str(self._trained.dir))
                return
            ours = Score(scored.trials[-1].jobs[0].metrics, _findings(scored)["flaw"])
            verdict = gates.judge(self._gate, ours, theirs, self._baseline)
        else:
            verdict = self._judge_ungated()
        empty = verdict.decision != "rejected" and not published.holds_files(self._model(live=False))
        if empty and self._baseline and (self._gate or published.holds_files(self._model(live=True))):
            # Both versions may have read one file from elsewhere, which is always a tie.
            verdict, empty = Verdict("rejected", _EMPTY), False
        if verdict.decision == "promoted" and self._publisher.history.on_hold:
            verdict = Verdict("held", f"{verdict.reason}, but a rollback holds new versions")
        entry = Entry(Decision(verdict.decision), verdict.reason, self._publisher.next_version)
        entry.run, entry.warnings = str(self._trained.dir), [_EMPTY] * empty
        if self._gate:
            entry.metric, entry.score = self._gate.metric, _finite(ours.metrics.get(self._gate.metric))
            entry.live_score = _finite(theirs.metrics.get(self._gate.metric)) if theirs else None
            self._warn_of_overlap(entry)
        if scored:
            self._warn_of_averaging(entry, scored)
        self._commit(entry, ours.metrics)

    def _judge_ungated(self) -> Verdict:
        assert self._trained.best
        best, flaw = self._trained.best, None
        for job in (job for job in best.jobs if (job.dir / OOF_FILE).exists()):
            from isorun.predictions import checks
            from isorun.results.oof import read_fold

            if len((fold := read_fold(job)).rows) > 1 and (found := checks.flaw(fold.columns)):
                flaw = flaw or f"fold {fold.number}'s validation predictions {found}"
        return gates.judge_ungated({name: summary.mean for name, summary in best.metrics.items()}, flaw)

    def _warn_of_averaging(self, entry: Entry, scored: RunResult) -> None:
        """Floats that happen to be whole may well be amounts, so they are not worth a mail."""
        for warning in scored.trials[-1].jobs[0].attempts[-1].warnings:
            if warning["kind"].startswith("averaged_"):
                entry.warnings.append(warning["message"])
                self.task.minor_warnings += (
                    entry.warnings[-1:] if warning["kind"] == "averaged_floats" else []
                )

    def _warn_of_overlap(self, entry: Entry) -> None:
        data = self._inputs.settings.data
        if not (self._gate and data) or self._gate.allow_overlap:
            return
        given = self._inputs.settings.params
        # A worker with a `target` is taken for `tabular`, or a copy of it.
        params = {name: v[0] for name, v in given.items() if isinstance(v, list)} if "target" in given else {}
        shared, total, unit = overlap.count(self._gate.holdout, data, params, entry.warnings.append)
        if shared:
            entry.warnings.append(
                f"{shared:,} of {total:,} holdout {unit} also appear in the training data, which flatters "
                "the candidate; remove them, or set gate.allow_overlap"
            )
            self.task.minor_warnings += entry.warnings[-1:] if shared < _SERIOUS_OVERLAP * total else []

    def _commit(self, entry: Entry, scores: Mapping[str, float]) -> None:
        assert entry.version
        publisher, known = self._publisher, self._publisher.history
        if entry.decision is not Decision.REJECTED:
            published.write_manifest(self._draft, self._full_manifest(entry, scores))
            publisher.versions.commit_draft(entry.version)
        else:
            # A kill may have left a folder of this number, which must not pass for a version.
            with warning_into(entry, "an unfinished version could not be removed"):
                publisher.versions.remove(entry.version)
        if entry.decision is Decision.HELD:
            known.held = entry.version
        if entry.decision is Decision.PROMOTED:
            publisher.succeeded()
        known.inputs, known.settings, known.pending = self._inputs.prints, self._inputs.experiment, None
        self.task.entry = publisher.record(entry)

    def _full_manifest(self, entry: Entry, scores: Mapping[str, float]) -> dict[str, Any]:
        assert self._trained.best
        best, settings, prints = self._trained.best.to_dict(), self._inputs.settings, self._inputs.prints
        gate = self._gate and {
            "metric": entry.metric,
            "score": entry.score,
            "metrics": {name: _finite(value) for name, value in scores.items()},
        }
        return {
            "name": self.task.name,
            "version": entry.version,
            "time": entry.time,
            "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(entry.time)),
            **self._manifest,
            "command": settings.command,
            "params": best["params"],
            "folds": settings.folds,
            "seed": settings.seed,
            "data_sha256": prints["data"].digest if "data" in prints else None,
            "inputs": {role: {"path": known.path, "sha256": known.digest} for role, known in prints.items()},
            "metrics": best["metrics"],
            "gate": gate,
            "versions": published.library_versions(),
        }


def _findings(result: RunResult) -> dict[str, Any]:
    findings: dict[str, Any] = json.loads(steps.output(result, steps.FINDINGS_FILE).read_bytes())
    return findings
