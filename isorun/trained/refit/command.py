"""Turns a trial or an ensemble into the runs that train it on all rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from isorun.config.commands import asks_for_job
from isorun.config.options import MAX_REPEATS, count_of
from isorun.config.request import RunRequest
from isorun.core import placeholders, spelling
from isorun.errors import UsageError
from isorun.results.chosen_trial import complete_trial
from isorun.results.result import RunResult
from isorun.results.trial_refs import RunTrial, resolve
from isorun.runs import one_trial
from isorun.runs.one_trial import Train
from isorun.store.folders import Store
from isorun.trained import origins
from isorun.trained.refit.length import Length, best_length, is_unknown


@dataclass(frozen=True)
class RefitRequest:
    # RUN, for its best trial or an ensemble, or RUN:N.
    source: str
    name: str | None = None
    store: str | None = None
    trial: int | None = None
    seeds: int | str | None = None
    epochs: int | str | None = None
    # Parsed machine and limit options, which replace those of the original run.
    options: Mapping[str, Any] = field(default_factory=dict)
    allow_changes: bool = False
    retry_failed: bool = False


def refit(request: RefitRequest, train: Train) -> RunResult:
    """The refit or, if a member of an ensemble did not finish, that member's run."""
    requests = run_requests(request)
    return conclude(request, train(requests))


def run_requests(request: RefitRequest) -> list[RunRequest]:
    """One run for a trial, or one for each member of an ensemble. Pass their results to `conclude`."""
    source, name = _source(request)
    if not source.result.ensemble:
        return [_run_request(source, name, request)]
    from isorun.trained.refit import members

    members.check_name(source.result, name)
    trials = origins.members(source.result, Store(request.store))
    return [_run_request(each, f"{name}-member-{n}", request) for n, each in enumerate(trials)]


def conclude(request: RefitRequest, results: list[RunResult]) -> RunResult:
    source, name = _source(request)
    if not source.result.ensemble or not all(result.ok for result in results):
        return next((result for result in results if not result.ok), results[0])
    from isorun.trained.refit import members

    return members.assemble(source.result, results, name, _origin(source, Length(None, [])))


def _source(request: RefitRequest) -> tuple[RunTrial, str]:
    [(result, number)] = resolve([request.source], Store(request.store))
    if number is not None and request.trial not in (None, number):
        raise UsageError(
            f"{request.source} and {spelling.option('--trial')} {request.trial} name different trials. Give "
            "one."
        )
    if origin := result.refit:
        raise UsageError(f"{result.name} is a refit already. To train another, refit {origin['run']}.")
    number = request.trial if number is None else number
    name = request.name or f"{result.name}-refit" + ("" if number is None else f"-{number}")
    return RunTrial(result, complete_trial(result, number)), name


def _run_request(source: RunTrial, name: str, request: RefitRequest) -> RunRequest:
    settings = source.result.settings
    if settings.command and not (
        "refit" in placeholders.names_in(settings.command) or asks_for_job(settings)
    ):
        raise UsageError(
            f"{source.result.name} ran a command, which chooses its own rows. Put {{refit}} in the command, "
            "which is true when it should train on all of them, and run it again."
        )
    if not request.allow_changes:
        one_trial.refuse_changes(source, f"Restore that, or add {spelling.option('--allow-changes')}.")
    length = best_length(source)
    if epochs := count_of(request.epochs, "--epochs", 10**9):
        length = Length(epochs, [*length.fit_epochs[:-1], epochs] if length.fit_epochs else [])
    elif is_unknown(source):
        raise UsageError(
            f"The steps that {source.result.name} reported are not the epochs of job.epochs, so "
            f"their best gives no length. Give {spelling.option('--epochs')}, or report once for each epoch."
        )
    seeds = count_of(request.seeds, "--seeds", MAX_REPEATS)
    seeds = None if seeds == 1 else seeds
    run = one_trial.request(source, name, folds=None, repeats=seeds, refit=_origin(source, length))
    return replace(
        run,
        given={**run.given, **request.options},
        allow_changes=request.allow_changes,
        retry_failed=request.retry_failed,
    )


def _origin(source: RunTrial, length: Length) -> dict[str, Any]:
    """What the refit stores about the trial. `estimate` leaves out the scores on training rows."""
    scores, objective = source.trial.metrics, source.result.objective
    return {
        "run": source.result.name,
        "trial": source.trial.number,
        "folds": source.result.settings.folds,
        **length._asdict(),
        "objective": objective and objective.metric,
        "estimate": {
            name: summary._asdict()
            for name, summary in scores.items()
            if math.isfinite(summary.mean + summary.std)
            and (f"val_{name}" not in scores or (objective and name == objective.metric))
        },
    }
