"""The one place where a job's score is settled: from its numbers, and the record of what it trained."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from isorun.core.objectives import MEASURED, usual_objective
from isorun.core.protocol import Spec
from isorun.core.records import Metrics
from isorun.errors import WorkerError
from isorun.job.metrics import numbers
from isorun.job.scores import choose_epoch, copies
from isorun.job.scores.choose_epoch import OWN_SCORES, label
from isorun.job.scores.copies import Origins, Warn
from isorun.job.scores.fits import Epoch, FitLog

# These are logged beside the metrics, but say nothing about a model's quality.
_NO_SCORES = {"learning_rate", "lr"}
_MAX_LISTED_FITS = 100


class Given(NamedTuple):
    """A job's numbers as it gave them."""

    values: Metrics
    # The names that stand for an epoch's logs. The rest are the job's own.
    logged: set[str]
    # Why the job fails if it is ranked by the record, which may be wrong about the kept weights.
    doubt: str | None = None
    # The names that the job returned or wrote as its result, and whether it wants no others.
    stated: Collection[str] = ()
    is_whole: bool = False


class Score(NamedTuple):
    metrics: Metrics
    epoch: int | None
    # The epoch that each of the job's fits kept.
    fit_epochs: list[float]
    # See `Attempt.length`.
    length: float | None = None


def of_worker(log: FitLog, returned: Metrics | None, reported: Metrics, objectives: Collection[str]) -> Given:
    """What the worker returned, or else its reports. A missing objective comes from them too."""
    reported = {name: value for name, value in reported.items() if name not in log.reported_unasked}
    if returned is None:
        return Given(reported, set(reported))
    missing = {
        name: reported[name] for name in (*objectives, *MEASURED) if name in reported.keys() - returned
    }
    logged = {*missing, *(returned if log.returned_history else ())}
    return Given(missing | returned, logged, stated=returned.keys() - logged, is_whole=True)


def settle(log: FitLog, given: Given, spec: Spec, warn: Warn) -> Score:
    """Raises WorkerError if the score that ranks the job is not that of its model."""
    values, objectives = given.values, spec.objectives
    late = set() if log.returned_history else given.logged & log.reported_after_fit
    own = {name: value for name, value in values.items() if name in late or name not in given.logged}
    copied = copies.origins(log, own)
    models = (epoch.fit.model for name, (epoch, source) in log.copies.items() if name in (source, "value"))
    if (choice := choose_epoch.choose(log, next(models, None))) is None:
        return Score(numbers(values, warn, objectives), None, [])
    epoch, doubt = _picked_file(log, copied, choice[0]) or choice
    if epoch is not log.fits[-1].held:
        # A worker that reports after each of its fits has given this epoch numbers of its own.
        own = {name: value for name, value in own.items() if name not in late & epoch.reported.keys()}
    ranking = objectives or [each.metric for each in usual_objective(values)]
    values = values | copies.corrections(log, epoch, own, copied, [*ranking, "value"], warn)

    scores = epoch.reported | epoch.metrics()
    if not log.returned_history:
        scores |= {name: value for name, value in epoch.reported.items() if name in log.reported_by_worker}
    for alias, name in epoch.fit.aliases.items():
        if name in own and alias not in own:
            own[alias] = values[alias] = values[name]
    wanted = [*(values or scores), *objectives]
    if not objectives and not own.keys() & {*ranking}:
        # A last fit without validation must not leave the ranking to the training loss.
        measured = {name for each in log.trained() for name in each.metrics()}
        usual = [each.metric for each in usual_objective(measured | {*wanted})]
        lost = [name for name in usual if name.startswith("val_") and not _is_validated({*scores, *own})]
        wanted, ranking = [*wanted, *lost], lost or ranking
    wanted += [name for name in epoch.logs if log.returned_history and name.startswith("val_")]
    wanted += [alias for alias, name in epoch.fit.aliases.items() if name in wanted]
    wanted = [name for name in dict.fromkeys(wanted) if name not in own]
    taken = {name: scores[name] for name in wanted if name in scores}
    if given.doubt and taken.keys() & set(ranking):
        raise WorkerError(given.doubt)
    if doubt and taken.keys() & (objectives or taken):
        warn("scored_epoch", doubt)
    values |= taken
    if not (spec.refit or spec.probe):  # Their scores rank nothing.
        stale = _of_other_weights(log, epoch, [name for name in wanted if name not in taken], ranking, warn)
        values = {name: value for name, value in values.items() if name not in stale}
    kept = [epoch if fit is epoch.fit else fit.held for fit in log.fits][:_MAX_LISTED_FITS]
    return Score(
        numbers(values, warn, objectives), epoch.number, [each.number if each else 0 for each in kept]
    )


def _is_validated(names: Collection[str]) -> bool:
    return any(name.startswith("val") for name in names)


def _picked_file(log: FitLog, copied: Origins, chosen: Epoch) -> tuple[Epoch, None] | None:
    """Return the saved epoch that the job picked itself, as `min(history["val_loss"])` does."""
    picked = {epoch for epoch, source in copied.values() if source.startswith("val_")}
    if len(picked) != 1:
        return None
    [epoch] = picked
    saved = any(each.epoch is epoch for each in choose_epoch.saved_models(log))
    return (epoch, None) if saved and (epoch is chosen or epoch is not epoch.fit.epochs[-1]) else None


def _of_other_weights(
    log: FitLog, scored: Epoch, names: list[str], ranking: Collection[str], warn: Warn
) -> Collection[str]:
    """Return those of `names` that only other epochs measured. Raises WorkerError if one ranks the job."""
    last = {name: epoch for epoch in log.trained() for name in epoch.reported | epoch.metrics()}
    stale = [name for name in names if name in last and name not in _NO_SCORES]
    for name in stale:
        there, here = label(log, last[name]), label(log, scored)
        why = "changed after that" if there == here else f"are those of {here}"
        facts = f"was last measured in {there}, but the model's weights {why}"
        if name in ranking:
            raise WorkerError(
                f"{name} {facts}. To score that model, {OWN_SCORES}. If it has trained on the validation "
                "rows, leave that last fit to `isorun refit`, or return or print the earlier score."
            )
        warn("ignored_metric", f"{name} is left out: it {facts}")
    return stale
