"""Scores models on the holdout, each in children of its own and with its own copy of the worker."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from isorun.config.options import OPERATING
from isorun.config.request import RunRequest
from isorun.core import placeholders
from isorun.core.observer import Observer
from isorun.core.records import Params
from isorun.errors import StoreError
from isorun.inputs import fingerprints
from isorun.results.result import RunResult
from isorun.retraining.gate.rules import Score
from isorun.retraining.gate.settings import Gate
from isorun.retraining.publish import explain
from isorun.retraining.steps import Steps, run_together
from isorun.runs.open import open_run
from isorun.store import files
from isorun.store.folders import WORKER_FOLDER, RunFolder
from isorun.supervisor.run_state import RunState
from isorun.trained import published
from isorun.trained.predict import steps
from isorun.trained.published import Model

Opener = AbstractContextManager[RunState]


class Scorer:
    """Its runs lie in the folder `gate` of the training run, named for their role."""

    def __init__(self, gate: Gate, holdout: str, trained: RunResult, observer: Observer) -> None:
        self._gate, self._holdout, self._observer = gate, holdout, observer
        self._folder = trained.dir / "gate"
        self._stem = re.sub(r"-\d{8}-\d{6}(-\d+)?$", "", trained.name)
        self._cwd = trained.settings.cwd
        # With the training's thread count, the template that imported the frameworks serves here too.
        self._options = {name: getattr(trained.settings, name) for name in OPERATING}
        self._labels = steps.Labels(observer)
        self.models: dict[str, Model] = {}
        # Whether the live model's own `evaluate` may mean something else by the metric than today's.
        self.has_own_measure = False
        self.results: dict[str, RunResult] = {}
        files.remove(self._folder)

    def score(self, role: str, model: Model) -> Steps[Score]:
        yield from self._run({role: self._scoring(role, model, sound=True)})
        return self._score(role)

    def compare(self, candidate: Model, live_folder: Path) -> Steps[tuple[Score, Score]]:
        """The scores of the candidate and of the published model in `live_folder`."""
        runs, problem = {}, None
        with ExitStack() as stack:
            runs["candidate"] = stack.enter_context(self._scoring("candidate", candidate, sound=True))
            try:
                live = published.open_model(live_folder, self._cwd)
                if live.worker is None and not self._gate.command:
                    raise StoreError("it was trained by a command, and has no worker")
                runs["live"] = stack.enter_context(self._scoring("live", live))
            except Exception as error:
                problem = explain(error)
            self.results |= zip(runs, (yield list(runs.values())), strict=True)
        ours, theirs = self._score("candidate"), Score({}, problem) if problem else self._score("live")
        self.has_own_measure = not self._gate.command and bool(problem or not _same_code(candidate, live))
        if self.has_own_measure and not problem and self._same_form("candidate", "live"):
            # An edit may have changed what the metric means, so today's `evaluate` scores both if it can.
            point = steps.last_step(
                candidate,
                model_path=live.folders[0],
                finished_path=self._predictions("live"),
                chance=self._gate.metric,
            )
            yield from self._run({"rescored": self._evaluation("rescored", candidate, [point])})
            if self.results["rescored"].ok:
                own, theirs = theirs.metrics.get(self._gate.metric, math.nan), self._score("rescored")
                self.has_own_measure = not math.isclose(own, theirs.metrics.get(self._gate.metric, math.nan))
        return ours, theirs

    def served(self, folder: Path, data: str) -> Steps[Score]:
        """The score of the published model in `folder` on other rows than the holdout."""
        model = published.open_model(folder, self._cwd)
        if self._gate.command:
            opener = self._command("served", model, [data])
        elif model.worker:
            opener = self._evaluation("served", model, steps.steps(model, self._run_folder("served")), data)
        else:
            return Score({})
        yield from self._run({"served": opener})
        return self._score("served", data)

    def contributions(self, role: str, other: str, params: Mapping[str, Any]) -> Steps[list[float]]:
        """What each block of the holdout's rows adds to the difference between two models' scores."""
        metric, model, noise = self._gate.metric, self.models[role], f"{role}-noise"
        if self._gate.command:
            return (yield from self._command_contributions(role, other, params))
        if not self._same_form(role, other):
            return []
        point = steps.last_step(model, finished_path=self._predictions(role))
        point |= {"other_path": self._predictions(other), "metric": metric}
        yield from self._run({noise: self._evaluation(noise, model, [point])})
        mixed = self.results[noise].trials[-1].jobs[0].metrics if self.results[noise].ok else {}
        return [value - self._score(role).metrics[metric] for value in mixed.values()]

    def _command_contributions(self, role: str, other: str, params: Mapping[str, Any]) -> Steps[list[float]]:
        from isorun.retraining.gate.holdout import blocks

        parts = blocks(self._holdout, params, self._folder / "blocks") if self._gate.reads_holdout else []
        if len(parts) < 2:
            return []
        runs = {f"{each}-blocks-{role}": self.models[each] for each in (role, other)}
        yield from self._run({name: self._command(name, model, parts) for name, model in runs.items()})
        ours, theirs = (
            [self._mean_metrics(name, part).get(self._gate.metric) for part in parts] for name in runs
        )
        return [
            (b - a) / len(parts) for a, b in zip(ours, theirs, strict=True) if a is not None and b is not None
        ]

    def _run(self, openers: dict[str, Opener]) -> Steps[None]:
        self.results |= zip(openers, (yield from run_together(openers.values())), strict=True)

    def _run_folder(self, role: str) -> RunFolder:
        return RunFolder(self._folder / f"{self._stem}-{role}")

    def _scoring(self, role: str, model: Model, **last: Any) -> Opener:
        self.models[role] = model
        if self._gate.command:
            return self._command(role, model, [self._holdout])
        points = steps.steps(model, self._run_folder(role), chance=self._gate.metric, **last)
        return self._evaluation(role, model, points)

    def _evaluation(self, role: str, model: Model, points: list[Params], data: str | None = None) -> Opener:
        options = self._options | {"task": "evaluate", "data": data or self._holdout}
        return steps.open_scoring(model, points, self._run_folder(role), options, self._labels)

    def _command(self, role: str, model: Model, holdouts: list[str]) -> Opener:
        """A trial for each fold's folder and each holdout."""
        params = {"model": model.folders, "holdout": holdouts}
        used = placeholders.names_in(self._gate.command or [])
        given = self._options | {"mode": "run", "cwd": self._cwd, "command": self._gate.command}
        given |= {
            "params": {name: params[name] for name in used},
            "metric_regex": list(self._gate.metric_regex),
        }
        return open_run(RunRequest(given, self._run_folder(role).name, str(self._folder)), self._observer)

    def _mean_metrics(self, role: str, holdout: str) -> dict[str, float]:
        trials = [
            each for each in self.results[role].trials if each.params.get("holdout", holdout) == holdout
        ]
        scores = [trial.jobs[0].metrics for trial in trials]
        shared = (name for name in scores[0] if all(name in each for each in scores)) if scores else ()
        return {name: _mean([each[name] for each in scores]) for name in shared}

    def _score(self, role: str, data: str | None = None) -> Score:
        result = self.results[role]
        if trouble := steps.trouble(result):
            return Score({}, trouble, failed=True)
        if self._gate.command:
            return Score(self._mean_metrics(role, data or self._holdout))
        found = self._findings(role)
        chance = found["chance"] and (found["chance"][0], found["chance"][1])
        return Score(result.trials[-1].jobs[0].metrics, found["flaw"], chance=chance, rows=found["rows"])

    def _findings(self, role: str) -> dict[str, Any]:
        return steps.findings(self.results[role])

    def _predictions(self, role: str) -> str:
        return str(steps.output(self.results[role], steps.PREDICTIONS_FILE))

    def _same_form(self, *roles: str) -> bool:
        """Whether one `evaluate` can read both models' predictions."""
        if self._gate.command or not all(self.results[role].ok for role in roles):
            return False
        return len({self._findings(role)["form"] for role in roles}) == 1


def _mean(values: list[float]) -> float:
    return fmean(values) if all(map(math.isfinite, values)) else math.nan


def _same_code(*models: Model) -> bool:
    """An ensemble keeps its members' workers further down."""
    codes = []
    for root in (Path(model.folders[0]).parent for model in models):
        folders = [root / WORKER_FOLDER, *root.glob(f"model/member-*/{WORKER_FOLDER}")]
        codes.append({fingerprints.fingerprint(str(folder)).digest for folder in folders})
    return all(code == codes[0] for code in codes)
