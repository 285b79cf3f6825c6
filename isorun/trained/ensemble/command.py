"""From the names of runs and trials to a stored ensemble."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isorun.config.options import absolute, count_of
from isorun.core import secrets, spelling
from isorun.core.notes import Note, NoteKind, as_warning
from isorun.core.records import Status
from isorun.core.settings import Settings
from isorun.errors import IsorunError, UsageError
from isorun.loader.predictions import PROBABILITY, Predictions, is_whole
from isorun.results.chosen_trial import complete_trial, has_models
from isorun.results.result import RunResult
from isorun.results.trial_refs import RunTrial, resolve
from isorun.runs import one_trial
from isorun.runs.one_trial import Train
from isorun.store.folders import Store
from isorun.system import drafts
from isorun.trained import evidence, own_code, stand_ins
from isorun.trained.ensemble import folder as storage
from isorun.trained.ensemble import metrics
from isorun.trained.ensemble.metrics import Metric
from isorun.trained.ensemble.selection import Choice, Selection, select
from isorun.trained.ensemble.table import Candidate, Table, load
from isorun.trained.publish import stage

_LEAST_ROWS = 10
_ALSO_SCORED = {True: ("log_loss", "accuracy", "auc"), False: ("rmse", "mae", "r2")}


@dataclass(frozen=True)
class EnsembleRequest:
    # Each is RUN, for all its complete trials, or RUN:N.
    sources: Sequence[str]
    name: str | None = None
    store: str | None = None
    metric: str | None = None
    max_members: int | str | None = None
    # The worker whose `predict` serves the members that a command or a pickled function trained.
    worker: stand_ins.Workers = None
    # Files and folders beside a member's worker that it reads.
    include: Sequence[str] = ()
    overwrite: bool = False


def build(request: EnsembleRequest, train: Train | None = None) -> RunResult:
    """Choose and store an ensemble. With `train`, chosen members whose models are gone are trained again."""
    store = Store(request.store)
    drafts.sweep(store.path)
    request = replace(request, include=[absolute(path, os.getcwd()) for path in request.include])
    trials = _trials(request.sources, store)
    folder = store.folder(request.name or f"{trials[0].result.name}-ensemble")
    before = storage.existing(folder)
    if before and before.refit and not request.overwrite:
        raise UsageError(
            f"{folder.name} exists, and is a refit of {before.refit['run']}. Choose another "
            f"{spelling.option('--name')}, or add {spelling.option('--overwrite')}."
        )
    table = load(trials)
    _refuse_class_numbers(table)
    metric, selection = _select(table, request)
    gain = (selection.blend.score - selection.best_score) * (1 if metric.maximize else -1)
    improves = len(selection.blend.weights) > 1 and gain > 1e-9 * abs(selection.best_score)
    choice = selection.blend if improves else selection.single
    chosen = [(table.candidates[number], weight) for number, weight in choice.weights.items()]
    [best] = (table.candidates[number].source for number in selection.single.weights)
    document = {
        "name": folder.name,
        "metric": metric.name,
        "score": choice.score,
        "best_single": selection.best_score,
        "members": [
            {**_named(each.source), "weight": weight, "params": secrets.masked(each.source.trial.params)}
            for each, weight in chosen
        ],
        "maximize": metric.maximize,
        "improves": improves,
        "blend_score": selection.blend.score,
        "best_member": _named(best),
        "candidates": len(table.candidates),
        "pruned": _pruned(request.sources, trials),
    }
    stored = secrets.masked((before and not before.refit and before.ensemble) or {})
    repeated = all(stored.get(key) == as_stored(document[key]) for key in ("metric", "members"))
    if before and not (repeated or request.overwrite):
        raise UsageError(
            f"The ensemble {folder.name} exists, with other members or another metric. Choose another "
            f"{spelling.option('--name')}, or add {spelling.option('--overwrite')}."
        )
    sources = [each.source for each, _ in chosen]
    if before and repeated and not stored["missing"] and not all(has_models(s.trial) for s in sources):
        return before  # It holds the only copies of some models.
    models = _with_models(sources, train)
    members = _members(table, chosen, models, request)
    stage.check_included(request.include, [member.code for member in members])
    document["missing"] = [member.plan["name"] for member in members if not member.source]
    document["without_predict"] = [
        m.plan["name"] for m in members if m.source and not (m.code and m.code.predicts)
    ]
    # The blend takes the first member's layout, and one with named columns makes the best.
    named = {each.source.name for each, _ in chosen if each.named}
    members.sort(key=lambda member: member.plan["name"] not in named)
    first = trials[0].result.settings
    settings = Settings(
        task="ensemble",
        ensemble=document,
        cwd=first.cwd,
        folds=first.folds,
        repeats=first.repeats,
        seed=first.seed,
        maximize=f"val_{metric.name}" if metric.maximize else None,
        minimize=None if metric.maximize else f"val_{metric.name}",
    )
    return storage.write(folder, settings, members, _folds(table, metric, choice), _warnings(table, members))


def as_stored(value: Any) -> Any:
    """Part of an ensemble's document as it reads back, with the keys of dicts as text."""
    return json.loads(json.dumps(value))


def _trials(references: Sequence[str], store: Store) -> list[RunTrial]:
    if not references:
        raise UsageError("Name the runs to blend, as in `isorun ensemble nets trees:4`.")
    found: dict[str, RunTrial] = {}
    for result, number in resolve(references, store):
        if origin := result.refit:
            raise UsageError(
                f"{result.name} was trained on all rows, so it has none out of fold. Blend "
                f"{origin['run']}, and then refit the ensemble."
            )
        if result.ensemble:
            raise UsageError(
                f"{result.name} is an ensemble already. Name the runs that its members came from."
            )
        complete = [trial for trial in result.trials if trial.status is Status.SUCCEEDED and number is None]
        for trial in complete or [complete_trial(result, number)]:
            found.setdefault(RunTrial(result, trial).name, RunTrial(result, trial))
    return list(found.values())


def _refuse_class_numbers(table: Table) -> None:
    """A blend of the classes 0 and 2 would be class 1."""
    for candidate, values in zip(table.candidates, table.values, strict=True):
        if table.targets.classes or not (is_whole(values) and np.isin(values, table.targets.y).all()):
            continue
        if evidence.of_trial(candidate.source, None)["whole_numbers"] == "classes":
            raise UsageError(
                f"{candidate.source.name} saved class numbers, which cannot be blended. Give job.save_oof a "
                "probability for each class, and return those from predict. If they are amounts, report an "
                "error such as val_mae."
            )


def _pruned(references: Sequence[str], trials: list[RunTrial]) -> int:
    """How many trials of the runs that were named whole have too few folds to be members."""
    runs = {result.name: result for result, _ in trials if result.name in references}
    return sum(trial.status is Status.PRUNED for result in runs.values() for trial in result.trials)


def _select(table: Table, request: EnsembleRequest) -> tuple[Metric, Selection]:
    if not table.candidates:
        raise UsageError(
            f"The predictions of {', '.join(table.broken[:5])} are not finite. Train other trials."
        )
    if min(len(fold.rows) for fold in table.folds) < 1 or len(table.targets.y) < _LEAST_ROWS:
        raise UsageError(
            f"An ensemble needs at least {_LEAST_ROWS} out-of-fold rows, and some in every fold."
        )
    settings = table.candidates[0].source.result.settings
    asked = request.metric
    if asked is None and settings.objective and metrics.suits(settings.objective, table.targets):
        asked = settings.objective
    metric = metrics.choose(asked, table.targets)
    selection = select(
        table.values,
        table.targets.y,
        table.slices,
        settings.repeats or 1,
        metric,
        count_of(request.max_members, "--max-members", 1000),
        ordered=any(job.attempts[-1].newest_rows_unseen for job in table.candidates[0].source.trial.jobs),
    )
    if not math.isfinite(selection.blend.score + selection.best_score):
        raise UsageError(
            f"{metric.name} is undefined on one of the folds, as AUC is for rows of one class. Choose "
            f"another {spelling.option('--metric')}."
        )
    return metric, selection


def _named(source: RunTrial) -> dict[str, Any]:
    return {"run": source.result.name, "trial": source.trial.number}


def _with_models(sources: list[RunTrial], train: Train | None) -> list[RunTrial | None]:
    """For each trial, the one that has its models: itself, a repetition of it, or None."""
    gone = [source for source in sources if not has_models(source.trial)]
    again: dict[str, RunTrial] = {}
    if gone and train:
        for source in gone:
            one_trial.refuse_changes(source, "Restore that, or build the ensemble from other trials.")
        requests = [one_trial.request(s, f"{s.result.name}-trial-{s.trial.number}") for s in gone]
        for source, result in zip(gone, train(requests), strict=True):
            if not result.ok:
                raise IsorunError(
                    f"{source.name} was not trained to the end. See `isorun show {result.name}`."
                )
            again[source.name] = RunTrial(result, result.trials[0])
    return [source if has_models(source.trial) else again.get(source.name) for source in sources]


def _members(
    table: Table,
    chosen: list[tuple[Candidate, float]],
    models: list[RunTrial | None],
    request: EnsembleRequest,
) -> list[storage.Member]:
    members = []
    for (candidate, weight), model in zip(chosen, models, strict=True):
        plan = {
            "name": candidate.source.name,
            "weight": weight,
            "classes": candidate.classes,
            "width": table.targets.width,
            "order": candidate.order,
            "probabilities": candidate.probabilities,
            "trainer": stand_ins.trainer_of(candidate.source.result),
        }
        members.append(storage.Member(plan, model, None))
    # One --worker is for the members that have no worker of their own, if there are any.
    trained = [(each.plan, each.source) for each in members if each.source]
    lacking = [plan for plan, source in trained if not own_code.has_worker_file(source.result.settings)]
    wanting = lacking if lacking and isinstance(request.worker, str) else [plan for plan, _ in trained]
    given = stand_ins.by_member(request.worker, wanting)
    return [
        each._replace(
            code=each.source and stage.code_of(each.source, given.get(each.plan["name"]), request.include)
        )
        for each in members
    ]


def _folds(table: Table, metric: Metric, choice: Choice) -> list[storage.Fold]:
    classes, y = table.targets
    scored = [metric, *(metrics.METRICS[name] for name in _ALSO_SCORED[bool(classes)] if name != metric.name)]
    folds = []
    for fold, rows in zip(table.folds, table.slices, strict=True):
        values = choice.held_out[rows]
        scores = {f"val_{each.name}": metrics.score(each, y[rows], values) for each in scored}
        if classes:
            values = np.column_stack([1 - values, values]) if len(classes) == 2 else values
            names: list[str | int] = [PROBABILITY + label for label in classes]
            oof = fold._replace(
                predictions=Predictions("frame", names, list(values.T)), y=np.array(classes)[y[rows]]
            )
        else:
            oof = fold._replace(predictions=Predictions("array", ["prediction"], [values]))
        folds.append(storage.Fold({name: v for name, v in scores.items() if math.isfinite(v)}, oof))
    return folds


def _warnings(table: Table, members: list[storage.Member]) -> list[Note]:
    texts = []
    if missing := [member.plan["name"] for member in members if not member.source]:
        texts.append(
            f"the models of {', '.join(missing)} were deleted, so this ensemble cannot predict yet. "
            f"To train them again, repeat {spelling.verb('ensemble')} with "
            f"{spelling.option('--train-missing')}."
        )
    if source := next((member.source for member in members if member.source), None):
        texts += stage.outdated(source, "this ensemble")
    if table.broken:
        texts.append(
            f"left out, as some of their predictions are not finite: {', '.join(table.broken[:20])}."
        )
    return [Note(NoteKind.WARNING, as_warning(text)) for text in texts]
