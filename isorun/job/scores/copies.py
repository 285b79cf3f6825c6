"""Finds the numbers that a job took from an epoch's logs, and holds them to the model that was saved."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from isorun.core.records import Metrics
from isorun.core.text import format_number
from isorun.job.scores.choose_epoch import OWN_SCORES, label
from isorun.job.scores.fits import Epoch, FitLog

Warn = Callable[[str, str], None]
# For each copied number: the epoch that logged it, and its name there.
Origins = dict[str, tuple[Epoch, str]]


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
    if not log.measured_after_fit:
        return is_written_as(logged, value)
    # The job ran its model, so this may be a measurement. An accuracy can be equal by chance, but no loss.
    is_equal = is_written_as(logged, value) if epoch is epoch.fit.epochs[-1] else logged == value
    return is_equal and "loss" in source and epoch is not epoch.fit.held


def is_written_as(exact: float, value: float) -> bool:
    if not math.isfinite(exact):
        return repr(exact) == repr(value)
    return math.isclose(exact, value, rel_tol=1e-6) or any(round(exact, n) == value for n in range(3, 8))


def corrections(
    log: FitLog, scored: Epoch, own: Metrics, copied: Origins, ranking: Collection[str], warn: Warn
) -> Metrics:
    """Return the scored epoch's numbers for those of the job's `own` that come from another epoch."""
    found: Metrics = {}
    model = f"the model is that of {label(log, scored)}"
    for name, value in own.items():
        if name not in copied:
            if name in ranking and not log.measured_after_fit and scored is not log.trained()[-1]:
                facts = f"{name} was worked out without running the model, and {model}, not the last"
                warn("last_epoch_score", f"{facts}. To be sure of its score, {OWN_SCORES}")
            continue
        origin, source = copied[name]
        right = scored.metrics().get(source)
        if right is None or is_written_as(right, value) or name not in (source, *ranking):
            continue
        is_last = origin is next(each for each in reversed(origin.fit.epochs) if source in each.logs)
        # A job that saved no model has only its word for which epoch it means.
        if is_last or (log.saved and source.startswith("val_")):
            found |= replaced(name, value, right, label(log, origin), label(log, scored), warn)
    return found


def replaced(name: str, value: float, right: float, origin: str, saved: str, warn: Warn) -> Metrics:
    """Return the saved model's number under `name`, and the job's own under another."""
    facts = f"{name} was given as the {format_number(value)} of {origin}, but the model is that of {saved}"
    warn("last_epoch_score", f"{facts}, so its {format_number(right)} is used")
    return {name: right, f"returned_{name}": value}
