"""Runs a model's folds on a file, each in a child of its own, as a run in a scratch store."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from isorun.config.request import RunRequest
from isorun.core.observer import Observer, Observers
from isorun.core.protocol import Spec
from isorun.core.records import JobKey, Params, Status
from isorun.core.settings import Settings
from isorun.core.text import one_line
from isorun.inputs import snapshot
from isorun.results.leaderboard import unmet_note
from isorun.results.result import RunResult
from isorun.runs import backend
from isorun.runs.open import open_run
from isorun.store.folders import WORKER_FOLDER, RunFolder
from isorun.supervisor.run_state import RunState
from isorun.trained.predict.plan import ScoringPlan
from isorun.trained.published import Model

# The children write these; their modules import NumPy, which the parent can do without.
PREDICTIONS_FILE = "predictions.npz"
FINDINGS_FILE = "findings.json"


def last_step(model: Model, vote: bool | None = None, **more: Any) -> Params:
    """The parameters of the child that combines the folds."""
    shown = ("worker", "whole_numbers", "classes", "class_columns", "outputs")
    about = {key: model.about.get(key) for key in shown}
    about["asked"] = None if vote is None else "classes" if vote else "amounts"
    members = None if model.members is None else dict(model.members)
    return {"model_path": model.folders[0], "about": about, "members": members, **more}


def steps(model: Model, folder: RunFolder, vote: bool | None = None, **last: Any) -> list[Params]:
    """A child for each fold and one for their mean, which also gets `last`. One model needs one child."""
    final = last_step(model, vote, **last)
    if len(model.folders) == 1:
        return [final]
    parts = [f"{folder.job(number, None)}/{PREDICTIONS_FILE}" for number in range(len(model.folders))]
    return [*({"model_path": path} for path in model.folders), {**final, "part_paths": parts}]


@contextmanager
def open_scoring(
    model: Model,
    points: list[Params],
    folder: RunFolder,
    options: Mapping[str, Any],
    observer: Labels,
    cwd: Path | None = None,
) -> Iterator[RunState]:
    """`options` are settings, with `task` and `data` among them. `cwd` is for the children alone."""
    given = {
        **options,
        "mode": "run",
        "worker": model.worker,
        "cwd": model.cwd,
        "import_path": list(model.import_path),
    }
    if (worker := model.about.get("worker")) and worker.get("built_in") and not given.get("ray"):
        # Folds predict side by side. Another worker's predict may not expect that, so it needs --jobs.
        given["threads"] = backend.fit(Settings(**given), max(1, len(points) - 1)).threads
    request = RunRequest(
        given, folder.name, str(folder.path.parent), code=model.code[-1] if model.code else None
    )
    trees = dict(zip(model.folders, (code.tree for code in model.code), strict=False))
    home = Path(model.folders[0])
    member_trees = {
        f"{home / tree.name / WORKER_FOLDER}/": str(tree)
        for tree in home.parent.glob(f"{snapshot.FOLDER}/member-*")
    }

    def adjust(spec: Spec) -> Spec:
        """Each fold predicts with the code that trained it."""
        spec = replace(spec, preload=run.sources.preload_for(model.about.get("params") or {}))
        assert spec.files
        project = [*spec.files["project"], *model.project, *(known.path for known in model.needs)]
        files = spec.files | {
            "tree": trees.get(spec.params["model_path"], spec.files["tree"]),
            "project": project,
        }
        files["members"] = member_trees
        if cwd is None:
            return replace(spec, files=files)
        return replace(
            spec,
            files=files,
            cwd=str(cwd),
            import_path=[spec.cwd] * bool(spec.worker_module) + spec.import_path,
        )

    with open_run(request, observer, lambda run: ScoringPlan(run, points, adjust)) as run:
        observer.steps[run.key] = len(points)
        yield run


def output(result: RunResult, name: str) -> Path:
    return result.trials[-1].jobs[0].dir / name


def findings(result: RunResult) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(output(result, FINDINGS_FILE).read_bytes())
    return found


def trouble(result: RunResult, with_log: bool = True) -> str | None:
    """Why a run failed, in one line."""
    if result.ok:
        return None
    for job in (job for trial in result.trials for job in trial.jobs if job.status is Status.FAILED):
        last = job.attempts[-1]
        outcome = "" if last.outcome == "exception" else f"{last.outcome}: "
        log = f" (log: {job.log()})" if with_log else ""
        return outcome + one_line(last.message or "", 600).rstrip(".") + log
    unmet = "".join(unmet_note(result)).rstrip(".")
    return result.reason or unmet or "no trial finished with a score to rank it by"


class _Step(JobKey):
    @property
    def label(self) -> str:
        return "result" if self.fold is None else f"fold {self.fold}"


class Labels(Observers):
    """Names each child for the fold that it predicts with, although the run knows it as a trial."""

    def __init__(self, observer: Observer) -> None:
        super().__init__(observer)
        # The number of children, by run.
        self.steps: dict[str, int] = {}

    def send(self, event: str, *arguments: object) -> None:
        if isinstance(job := arguments[0], JobKey):
            fold = None if job.trial == self.steps[job.run] - 1 else job.trial
            arguments = (_Step(job.run, job.trial, fold), *arguments[1:])
        super().send(event, *arguments)
