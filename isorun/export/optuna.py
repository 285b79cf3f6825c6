"""A run as an Optuna study, for Optuna's plots and dashboard."""

from __future__ import annotations

import math
import shutil
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from isorun.config.space import Choice, Range, Space, identity
from isorun.core import spelling
from isorun.core.records import FINAL, Status, TrialRecord
from isorun.errors import UsageError
from isorun.plans.search.samplers.tpe import quiet_optuna, range_distribution
from isorun.policy import ranking
from isorun.policy.ranking import Objective
from isorun.results.result import RunResult
from isorun.store.ledger import Ledger
from isorun.system.scratch import scratch


class _Parameter:
    """One distribution for all trials, wide enough for those from before a change of the space."""

    def __init__(self, dimension: Choice | Range | None, used: list[Any]) -> None:
        self._as_text = False
        self.distribution: BaseDistribution
        if isinstance(dimension, Range) and all(map(dimension.holds, used)):
            self.distribution = range_distribution(dimension)
            return
        listed = dimension.values if isinstance(dimension, Choice) else []
        values = list({identity(value): value for value in [*listed, *used]}.values())
        # Optuna's choices must be scalars, and it treats 1 and True as the same choice.
        self._as_text = any(isinstance(v, list | dict) for v in values) or len(set(values)) < len(values)
        self.distribution = CategoricalDistribution([self.shown(value) for value in values])

    def shown(self, value: Any) -> Any:
        return identity(value) if self._as_text else value


def _parameters(result: RunResult) -> dict[str, _Parameter]:
    used = defaultdict(list)
    for trial in result.trials:
        for name, value in trial.params.items():
            used[name].append(value)
    dimensions = Space(result.settings.params).dimensions
    return {name: _Parameter(dimensions.get(name), values) for name, values in used.items()}


def _intermediate_values(result: RunResult, objective: Objective) -> dict[int, dict[int, float]]:
    """Optuna's intermediate values: each fold's score, or without folds the value reported at each step."""
    if result.settings.jobs_per_trial > 1:
        return {
            trial.number: {
                job.fold or 0: job.metrics[objective.metric]
                for job in trial.jobs
                if job.status is Status.SUCCEEDED and objective.metric in job.metrics
            }
            for trial in result.trials
        }
    curves: dict[int, dict[float, float]] = defaultdict(dict)
    with Ledger(result.folder.ledger) as ledger:
        for report in ledger.reports():
            if objective.metric in report.metrics:
                curves[report.trial][report.step] = report.metrics[objective.metric]
    # Optuna's steps are whole numbers from 0 up. Any others are counted instead.
    whole = all(isinstance(step, int) and 0 <= step < 2**31 for curve in curves.values() for step in curve)
    return {
        number: {int(step) if whole else count: curve[step] for count, step in enumerate(sorted(curve))}
        for number, curve in curves.items()
    }


def _frozen(
    trial: TrialRecord,
    objectives: ranking.Objectives,
    parameters: dict[str, _Parameter],
    steps: dict[int, float],
) -> FrozenTrial:
    has_score = objectives.losses(trial) is not None
    # Optuna counts a constraint as met at 0 or less.
    missed = [float(each in objectives.unmet(trial)) for each in objectives.requirements]
    state = TrialState.PRUNED if trial.status is Status.PRUNED else TrialState.FAIL
    summaries = ranking.summarise(trial).items()
    facts: dict[str, Any] = {f"{name}_mean": s.mean for name, s in summaries}
    facts |= {f"{name}_std": s.std for name, s in summaries}
    facts = {name: number for name, number in facts.items() if math.isfinite(number)}
    frozen = optuna.create_trial(
        state=TrialState.COMPLETE if has_score else state if trial.status in FINAL else TrialState.RUNNING,
        values=[ranking.mean_of(trial, each.metric) for each in objectives.all] if has_score else None,
        system_attrs={"constraints": missed} if missed else {},
        params={name: parameters[name].shown(given) for name, given in trial.params.items()},
        distributions={name: parameters[name].distribution for name in trial.params},
        intermediate_values=steps,
        user_attrs=facts | ({"reason": trial.reason} if trial.reason else {}),
    )
    spans = [
        (a.started, a.started + (a.seconds or 0)) for job in trial.jobs for a in job.attempts if a.started
    ]
    if spans:
        frozen.datetime_start = datetime.fromtimestamp(min(start for start, _ in spans))
        if frozen.datetime_complete:
            frozen.datetime_complete = datetime.fromtimestamp(max(end for _, end in spans))
    return frozen


def to_study(result: RunResult, storage: optuna.storages.BaseStorage | None = None) -> optuna.Study:
    """Build a study in which each trial has the same number as in the run."""
    if (objective := result.objective) is None:
        raise UsageError(
            f"A study needs an objective, and {result.name} has none. Give it one: {spelling.verb('resume')} "
            f"takes {spelling.option('--maximize')} and {spelling.option('--minimize')}."
        )
    with quiet_optuna():
        objectives = result.objectives
        directions = [
            StudyDirection.MAXIMIZE if each.maximize else StudyDirection.MINIMIZE for each in objectives.all
        ]
        study = optuna.create_study(storage=storage, study_name=result.name, directions=directions)
        study.set_metric_names([each.metric for each in objectives.all])
        parameters, steps = _parameters(result), _intermediate_values(result, objective)
        for trial in result.records:
            study.add_trial(_frozen(trial, objectives, parameters, steps.get(trial.number, {})))
    return study


def write(result: RunResult, path: Path, trial: int | None) -> None:
    """Write all trials, ignoring `trial`. It is built in a temporary folder, as `path` may not suit a URL."""
    with scratch() as folder, quiet_optuna():
        storage = optuna.storages.RDBStorage(f"sqlite:///{folder}/study.db")
        try:
            to_study(result, storage)
        finally:
            storage.remove_session()
            storage.engine.dispose()
        with open(Path(folder, "study.db"), "rb") as source, open(path, "wb") as target:
            shutil.copyfileobj(source, target)
