"""Finds the numbers that a job took from an epoch's logs, and holds them to the model that was saved."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection
from operator import itemgetter

from isorun.core.records import Metrics
from isorun.core.text import format_number
from isorun.errors import WorkerError
from isorun.job.scores import formulas
from isorun.job.scores.choose_epoch import OWN_SCORES, label
from isorun.job.scores.fits import Epoch, FitLog

Warn = Callable[[str, str], None]
# For each copied number: the epoch that logged it, and its name there.
Origins = dict[str, tuple[Epoch, str]]
# What a model costs is the same for all its epochs.
_COST = re.compile(
    r"time|second|duration|latency|size|param|memory|flop|bytes|_(?:m?s|secs?|[kmg]i?b)$", re.I
)
_TELLING_DIGITS = 4


def origins(log: FitLog, own: Metrics) -> Origins:
    """Printing, `round` and `np.min` lose a number's identity, so it is then looked up under its name."""
    found: Origins = {}
    for epoch in log.trained():
        for source, logged in epoch.metrics().items():
            for name in own.keys() & {source, "value"} if source.startswith("val_") else ():
                if _is_copy(log, epoch, source, logged, own[name]):
                    found[name] = epoch, source
    return found | {name: origin for name, origin in log.copies.items() if name in own}


def _is_copy(log: FitLog, epoch: Epoch, source: str, logged: float, value: float) -> bool:
    must_be_exact = log.measured_after_fit and epoch is not epoch.fit.epochs[-1]
    is_equal = logged == value if must_be_exact else is_written_as(logged, value)
    return is_equal and not _may_be_measured(log, epoch, source)


def _may_be_measured(log: FitLog, epoch: Epoch, source: str) -> bool:
    """A job that ran its model gets the held epoch's loss, and any epoch's accuracy by chance."""
    return log.measured_after_fit and ("loss" not in source or epoch is epoch.fit.held)


def is_written_as(exact: float, value: float) -> bool:
    if not math.isfinite(exact):
        return repr(exact) == repr(value)
    return math.isclose(exact, value, rel_tol=1e-6) or any(round(exact, n) == value for n in range(3, 8))


def corrections(
    log: FitLog, scored: Epoch, own: Metrics, copied: Origins, ranking: Collection[str], warn: Warn
) -> Metrics:
    """Return the scored epoch's numbers for those of the job's `own` that come from another epoch."""
    found: Metrics = {}
    for name, value in own.items():
        if name not in copied:
            if name in ranking and math.isfinite(value):
                found |= _worked_out(log, scored, name, value, warn)
            continue
        origin, source = copied[name]
        right = scored.metrics().get(source)
        if right is None or is_written_as(right, value) or name not in (source, *ranking):
            continue
        if _is_mistaken(log, origin, source):
            found |= replaced(name, value, right, label(log, origin), label(log, scored), warn)
    return found


def _is_mistaken(log: FitLog, origin: Epoch, source: str) -> bool:
    """A job that saved no model has only its word for which epoch it means."""
    is_last = origin is next((each for each in reversed(origin.fit.epochs) if source in each.logs), None)
    return is_last or bool(log.saved and source.startswith("val_"))


def _worked_out(log: FitLog, scored: Epoch, name: str, value: float, warn: Warn) -> Metrics:
    """Correct an objective that is no copy. Raises WorkerError if it may well be another epoch's."""
    there = scored.metrics()
    matches = [
        (epoch, source, formula)
        for epoch in (scored, *reversed(log.trained()))
        for source, logged in epoch.metrics().items()
        if source in there and not _may_be_measured(log, epoch, source)
        if (formula := formulas.giving(value, logged))
    ]
    if matches:
        origin, source, formula = max(matches, key=lambda match: match[1].startswith("val_"))
        right = formulas.apply(formula, there[source])
        if is_written_as(right, value) or not _is_mistaken(log, origin, source):
            return {}
        return replaced(name, value, right, label(log, origin), label(log, scored), warn)
    is_no_score = float(value).is_integer() or _COST.search(name)
    if log.measured_after_fit or is_no_score or not (log.read_history and log.saved):
        return {}
    fits = [fit for fit in log.fits if fit.epochs and fit.held]
    kept = [scored if fit is scored.fit else fit.held or scored for fit in fits]
    sources = dict.fromkeys(source for each in kept for source in each.metrics())
    # The number may be one fit's, or a mean over those that have the metric.
    groups = [(source, [scored]) for source in there]
    groups += [(source, [each for each in kept if source in each.metrics()]) for source in sources]
    means = [_mean([each.metrics()[source] for each in group]) for source, group in groups]
    right_ones = [*means, *scored.reported.values()]
    if any(_is_rounded(x, value, 2) for each in right_ones for x in formulas.results(each)):
        return {}
    saved = {each.epoch for each in log.saved.values()}
    for (source, group), mean in zip(groups, means, strict=True):
        if not (source.startswith("val_") and saved.issuperset(group)):
            continue
        curves = [
            [logs[source] for x in each.fit.epochs if source in (logs := x.metrics())] for each in group
        ]
        for pick in (min, max, itemgetter(-1)) if all(curves) else ():
            results = zip(formulas.results(_mean([*map(pick, curves)])), formulas.results(mean), strict=True)
            for taken, right in results:
                if _is_rounded(taken, value, _TELLING_DIGITS):
                    return replaced(name, value, right, "another epoch", label(log, scored), warn)
    if any(each is not each.fit.epochs[-1] for each in kept):
        raise WorkerError(
            f"isorun cannot tell which epoch {name} describes: it was worked out without running the model, "
            f"and training went on after the weights that were kept. The saved model is that of "
            f"{label(log, scored)}. To score it, {OWN_SCORES}, or call job.keep(step) if {name} is "
            "already that model's."
        )
    return {}


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _is_rounded(exact: float, value: float, digits: int) -> bool:
    """Whether `value` is `exact`, to at least so many significant digits."""
    places = (n for n in range(2, 8) if abs(value) * 10**n >= 10 ** (digits - 1))
    return math.isclose(exact, value, rel_tol=1e-6) or any(round(exact, n) == value for n in places)


def replaced(name: str, value: float, right: float, origin: str, saved: str, warn: Warn) -> Metrics:
    """Return the saved model's number under `name`, and the job's own under another."""
    facts = f"{name} was given as the {format_number(value)} of {origin}, but the model is that of {saved}"
    warn("last_epoch_score", f"{facts}, so its {format_number(right)} is used")
    return {name: right, f"returned_{name}": value}
