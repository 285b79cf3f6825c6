"""Works out a job's final scores from what its worker returned and from the record of its fits."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

from isorun.core.protocol import Returned
from isorun.core.records import Metrics
from isorun.core.text import format_number
from isorun.job import metrics
from isorun.job.scores import choose_epoch
from isorun.job.scores.fits import Epoch, FitLog
from isorun.job.scores.rescore import Warn, correct_copies, ranking_names, rescore

# For each returned name whose value is an object from Keras's logs: that epoch, and its name there.
Origins = dict[str, tuple[Epoch, str]]


def of_script(log: FitLog) -> Returned:
    """A script's scores are in its output, so the keeper gets the scored epoch and corrects them there."""
    choice = choose_epoch.choose(log)
    return Returned("returned", scored=choice and vars(choose_epoch.summarise(log, *choice)))


def of_worker(value: Any, log: FitLog, objectives: Collection[str], warn: Warn) -> Returned:
    values = metrics.from_return_value(value, warn, objectives)
    origins = _origins(metrics.entries(value), log) if values else {}
    model = next(
        (epoch.fit.model for name, (epoch, source) in origins.items() if name in (source, "value")), None
    )
    if (choice := choose_epoch.choose(log, model)) is None:
        return Returned("returned", values)
    epoch, doubt = choice
    is_history = metrics.history_of(value) is not None
    if not is_history and (picked := _picked_file(origins, epoch, log)):
        epoch, doubt = picked, None
    if not is_history:
        _correct_reports(log, epoch, values or {}, objectives, warn)
    scored = choose_epoch.summarise(log, epoch, doubt, reported=not is_history)
    returned = Returned("returned", epoch=scored.number, fit_epochs=scored.fit_epochs)
    # What the worker reported after its last fit is its own measurement, unless it reports after each fit.
    own_reports = log.reported_after_fit - epoch.reported.keys()
    wanted = [name for name in objectives if name not in own_reports]
    if values is None:
        wanted += [] if log.reported else list(scored.metrics)
        rescored = rescore(log.reported, log.reported.keys() - own_reports, scored, wanted, warn)
        returned.rescored = metrics.numbers(rescored, warn, objectives)
        return returned
    if is_history:
        wanted += [name for name in epoch.logs if name.startswith("val_")]
        values = rescore(values, origins, scored, wanted, warn)
    else:
        values |= _corrections(values, origins, epoch, scored, ranking_names(values, objectives), log, warn)
        values = rescore(values, (), scored, wanted, warn)
    returned.metrics = values
    return returned


def _correct_reports(
    log: FitLog, epoch: Epoch, returned: Metrics, objectives: Collection[str], warn: Warn
) -> None:
    """Deal with the last epoch's numbers that a worker copied from a History into `job.report`."""
    names = log.reported_after_fit - returned.keys()
    if epoch is not log.fits[-1].held:
        names -= epoch.reported.keys()  # The worker reports after each fit, so the epoch has its own.
    late = {name: log.reported[name] for name in sorted(names) if not returned or name in objectives}
    scored = choose_epoch.summarise(log, epoch, None)
    corrections = correct_copies(late, {}, scored, ranking_names(log.reported, objectives), warn)
    log.reported |= corrections
    epoch.reported |= {name: value for name, value in corrections.items() if name in epoch.reported}


def _origins(entries: Mapping[Any, Any], log: FitLog) -> Origins:
    wanted: dict[int, list[str]] = {}
    for name, value in entries.items():
        wanted.setdefault(id(value), []).append(str(name))
    origins: Origins = {}
    # NumPy makes new objects, as in `np.min(history["val_loss"])`, so those can only be compared. An
    # accuracy that the worker measured on other rows could be equal by chance, but a loss could not.
    equal: Origins = {}
    compared = {
        name: metrics.number(value)
        for name, value in entries.items()
        if str(name).startswith("val_") and ("loss" in name or not log.measured_after_fit)
    }
    for epoch in (epoch for fit in log.fits for epoch in fit.epochs):
        for source, value in epoch.logs.items():
            if compared.get(source) is not None and compared[source] == metrics.number(value):
                equal[source] = epoch, source
            for name in wanted.get(id(value), ()):
                # Small whole numbers and constants are shared objects, which prove nothing by themselves.
                if name == source or (isinstance(value, float) and epoch.logs.get(name) is not value):
                    origins[name] = epoch, source
    if log.measured_after_fit:
        equal = {name: found for name, found in equal.items() if found[0] is not found[0].fit.held}
    return equal | origins


def _picked_file(origins: Origins, chosen: Epoch, log: FitLog) -> Epoch | None:
    """Return the saved epoch that the worker picked itself, as `min(history["val_loss"])` does."""
    picked = {epoch for epoch, source in origins.values() if source.startswith("val_")}
    if len(picked) != 1:
        return None
    [epoch] = picked
    is_last = epoch is epoch.fit.epochs[-1]
    saved = any(each.epoch is epoch for each in choose_epoch.saved_models(log))
    return epoch if saved and (epoch is chosen or not is_last) else None


def _corrections(
    values: Metrics,
    origins: Origins,
    epoch: Epoch,
    scored: choose_epoch.ScoredEpoch,
    objectives: Collection[str],
    log: FitLog,
    warn: Warn,
) -> Metrics:
    """Deal with the numbers that a worker took out of a History itself."""
    last: dict[str, str] = {}
    for name, (origin, source) in origins.items():
        if origin is epoch or name not in values or name not in (source, "value", *objectives):
            continue
        right = scored.metrics.get(source)
        newest = next(each for each in reversed(origin.fit.epochs) if source in each.logs)
        if origin is newest and right is not None:
            last[name] = source
        elif right != values[name] and scored.was_saved and source.startswith("val_"):
            there = "" if right is None else f", which has {format_number(right)}"
            warn(
                "earlier_score",
                f"{name} comes from {choose_epoch.label(log, origin)}, but the saved model is that of "
                f"{scored.label}{there}. To score the saved model, return the History",
            )
    _announce_mean({name: values[name] for name in ("value", *objectives) if name in values}, log, warn)
    untraced = {name: value for name, value in values.items() if name in last or name not in origins}
    return correct_copies(untraced, last, scored, objectives, warn)


def _announce_mean(values: Metrics, log: FitLog, warn: Warn) -> None:
    """Warn of a mean over several fits' last epochs, when those fits went back to other weights."""
    pairs = [(fit.epochs[-1].logs, fit.held.logs) for fit in log.fits if fit.epochs and fit.held]
    for source in [name for name in pairs[0][0] if name.startswith("val_")] if len(pairs) > 1 else ():
        columns = [[metrics.number(logs.get(source)) for logs in side] for side in zip(*pairs, strict=True)]
        if None in (*columns[0], *columns[1]):
            continue
        last, right = (sum(filter(None, column)) / len(pairs) for column in columns)
        for name, value in values.items():
            if math.isclose(value, last, rel_tol=1e-6) and not math.isclose(value, right, rel_tol=1e-6):
                warn(
                    "last_epoch_score",
                    f"{name} is the mean of {len(pairs)} fits' last epochs, but the weights that they kept "
                    f"give {format_number(right)}. To score those, evaluate each model after its fit",
                )
