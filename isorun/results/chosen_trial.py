"""Picks the trial whose models and predictions are to be used."""

from __future__ import annotations

from typing import TYPE_CHECKING

from isorun.core import spelling
from isorun.core.records import Status
from isorun.errors import UsageError

if TYPE_CHECKING:
    from isorun.results.result import RunResult, TrialResult


def finished_trial(result: RunResult, number: int | None) -> TrialResult:
    """That trial or else the best, if every fold of it succeeded and its models are still there."""
    trial = complete_trial(result, number)
    if not (result.ensemble or has_models(trial)):
        raise UsageError(
            f"Trial {trial.number} of {result.name} no longer has its files. Choose another "
            f"{spelling.option('--trial')}, or train it again."
        )
    return trial


def has_models(trial: TrialResult) -> bool:
    return not trial.discarded and all(job.dir.is_dir() for job in trial.jobs)


def complete_trial(result: RunResult, number: int | None) -> TrialResult:
    """That trial or else the best, if every fold of it succeeded."""
    if number is None and len(result.trials) == 1:
        number = 0
    trial = result.best if number is None else result.trial(number)
    if trial is None:
        if any(trial.status is Status.SUCCEEDED for trial in result.trials):
            raise UsageError(
                f"No metric ranks the trials of {result.name}. Choose one with {spelling.option('--trial')}."
            )
        raise UsageError(f"No trial of {result.name} has succeeded. See `isorun show`, and resume the run.")
    about = f"Trial {trial.number} of {result.name}"
    if trial.status is not Status.SUCCEEDED:
        done = sum(job.status is Status.SUCCEEDED for job in trial.jobs)
        raise UsageError(
            f"{about} is {trial.status}: {done} of its {len(trial.jobs)} jobs succeeded, and all are needed. "
            f"Resume the run, or choose another {spelling.option('--trial')}."
        )
    return trial
