"""Replaces a job's last-epoch numbers by those of the epoch that it is scored by."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping

from isorun.core.records import USUAL_OBJECTIVES, Metrics
from isorun.core.text import format_number
from isorun.job.scores.choose_epoch import OWN_SCORES, ScoredEpoch

Warn = Callable[[str, str], None]

# Keras logs these beside the metrics, but they say nothing about a model's quality.
_NO_SCORES = {"learning_rate", "lr"}
_MAX_NAMED = 5
# What people make of a metric to suit an optimiser or a report: its negative, an error rate, per cent, RMSE.
_CONVERSIONS: tuple[Callable[[float], float], ...] = (
    lambda x: -x,
    lambda x: 1 - x,
    lambda x: 100 * x,
    lambda x: math.sqrt(abs(x)),
)


def ranking_names(values: Collection[str], objectives: Collection[str]) -> Collection[str]:
    """The metrics that will rank the trials: the run's objectives, or else the first usual one."""
    return objectives or [name for name in USUAL_OBJECTIVES if name in values][:1]


def rescore(
    values: Metrics, logged: Collection[str], scored: ScoredEpoch, wanted: Collection[str], warn: Warn
) -> Metrics:
    """Return `values` with the scored epoch's numbers for the names in `logged`.

    Those are the metrics that came from an epoch's logs; the rest are the job's own measurements.
    The names in `wanted` are added if they are missing and a fit logged them.
    """
    result = dict(values)
    names = [name for name in values if name in logged]
    for alias, name in scored.aliases.items():
        if name in values and name not in logged and (alias not in values or alias in logged):
            result[alias] = values[name]
            names = [each for each in names if each != alias]
        elif name in values and alias not in values:
            names.append(alias)
    names += [name for name in wanted if name not in result and name not in names]
    taken = {name: scored.metrics[name] for name in names if name in scored.metrics}
    borrowed = [name for name in names if name not in taken and name in scored.last_values]
    if taken and scored.doubt:
        warn("scored_epoch", scored.doubt)
    _announce_borrowed([name for name in borrowed if name not in _NO_SCORES], scored, warn)
    return (
        {name: scored.last_values[name] for name in borrowed} | result | taken if borrowed else result | taken
    )


def _announce_borrowed(names: list[str], scored: ScoredEpoch, warn: Warn) -> None:
    for label in dict.fromkeys(scored.last_labels[name] for name in names):
        group = [name for name in names if scored.last_labels[name] == label]
        listed = ", ".join(group[:_MAX_NAMED]) + (" and others" if len(group) > _MAX_NAMED else "")
        why = "changed after that" if label == scored.label else f"are those of {scored.label}"
        warn(
            "earlier_score",
            f"{listed} {'come' if len(group) > 1 else 'comes'} from {label}, but the model's weights {why}. "
            f"To score the final model, {OWN_SCORES}",
        )


def correct_copies(
    values: Metrics,
    traced: Mapping[str, str],
    scored: ScoredEpoch,
    objectives: Collection[str],
    warn: Warn,
) -> Metrics:
    """Return corrections for those of the job's own numbers that it copied from the last epoch's logs.

    `traced` maps the names that are known to be such copies to the metrics that they copy. A number that
    was rounded or printed can only be compared, and it is corrected only if it cannot be a measurement.
    """
    corrections: Metrics = {}
    for name, value in values.items():
        source = traced.get(name) or _lookalike(name, value, scored, name in objectives or name == "value")
        if not source and name in ("value", *objectives):
            _announce_conversion(name, value, scored, warn)
        if source not in scored.metrics or _rounds_to(scored.metrics[source], value):
            continue
        if name not in traced and scored.measured_after_fit and not scored.is_held:
            continue  # The job has evaluated the final weights, and chosen them over those that it saved.
        right = scored.metrics[source]
        certain = name in traced or not scored.measured_after_fit or "loss" in source
        facts = f"{name} is the last epoch's {format_number(value)}, but the model is that of {scored.label}"
        if certain and name in (source, "value"):
            corrections[name] = right
            warn("last_epoch_score", f"{facts}, so its {format_number(right)} is used")
        elif name in (source, *objectives):
            warn("last_epoch_score", f"{facts}, which has {format_number(right)}. To score it, {OWN_SCORES}")
    return corrections


def _announce_conversion(name: str, value: float, scored: ScoredEpoch, warn: Warn) -> None:
    """Warn of a number such as `1 - history["val_accuracy"][-1]`, unless the job may have measured it."""
    for source, last in scored.last_values.items():
        measured = scored.measured_after_fit and not (scored.is_held and "loss" in source)
        if measured or not source.startswith("val_") or source not in scored.metrics:
            continue
        for convert in _CONVERSIONS:
            right = convert(scored.metrics[source])
            if _rounds_to(convert(last), value) and not _rounds_to(right, value):
                warn(
                    "last_epoch_score",
                    f"{name} is worked out from the last epoch's {source}, but the model is that of "
                    f"{scored.label}, which gives {format_number(right)}. To score it, {OWN_SCORES}",
                )
                return


def _lookalike(name: str, value: float, scored: ScoredEpoch, any_name: bool) -> str:
    """Return the validation metric whose last value this number is, or "" if there is none."""
    if name.startswith("val_") and name in scored.last_values:
        candidates = [name]
    else:
        candidates = [each for each in scored.last_values if any_name and each.startswith("val_")]
    return next((each for each in candidates if _rounds_to(scored.last_values[each], value)), "")


def _rounds_to(exact: float, value: float) -> bool:
    if not math.isfinite(exact):
        return repr(exact) == repr(value)
    return math.isclose(exact, value, rel_tol=1e-6) or any(round(exact, n) == value for n in range(3, 8))
