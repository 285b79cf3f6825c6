"""Converts what a worker reports and returns into names and floats."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from isorun.core.protocol import MAX_METRICS
from isorun.core.records import USUAL_OBJECTIVES, Metrics
from isorun.errors import WorkerError

MAX_NAME = 120


def number(value: Any) -> float | None:
    """Return a Python, NumPy or tensor scalar as a float, or None for anything else."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except Exception:
        return None


def fits_in(metrics: Metrics, name: str, objectives: Collection[str]) -> bool:
    """Return whether `name` may be stored. A metric that may rank the trials is exempt from the limit."""
    return len(metrics) < MAX_METRICS or name in metrics or name in objectives or name in USUAL_OBJECTIVES


def numbers(
    values: Mapping[Any, Any], warn: Callable[[str, str], None], objectives: Collection[str] = ()
) -> Metrics:
    """Return the numeric entries, and warn of the others. One bad entry must not cost a trained model."""
    metrics: Metrics = {}
    too_many = False
    for name, value in values.items():
        label = str(name)[:MAX_NAME]
        if not fits_in(metrics, label, objectives):
            too_many = True
        elif (converted := number(value)) is None:
            warn("ignored_metric", f"{label} is left out: a {type(value).__name__} is not one number")
        else:
            metrics[label] = converted
    if too_many:
        warn("ignored_metric", f"only the first {MAX_METRICS} metrics and the objective are kept")
    return metrics


def history_of(value: Any) -> Mapping[Any, Any] | None:
    """Return the lists of a Keras History, given the History or its `history`."""
    if isinstance(history := getattr(value, "history", None), dict):
        return history
    is_lists = isinstance(value, dict) and all(isinstance(each, list) for each in value.values())
    return value if is_lists and "loss" in value else None


def entries(value: Any) -> Mapping[Any, Any]:
    """Return the names and the unconverted values in what a worker returned."""
    if (history := history_of(value)) is not None:
        return {name: epochs[-1] for name, epochs in history.items() if len(epochs)}
    if isinstance(value, Mapping):
        return value
    if number(value) is not None:
        return {"value": value}
    raise WorkerError(
        f"The worker returned {reprlib.repr(value)}. Return a dict of numbers, one number, "
        "a Keras History or None, and save anything else in job.dir."
    )


def from_return_value(
    value: Any, warn: Callable[[str, str], None], objectives: Collection[str] = ()
) -> Metrics | None:
    """Return None if the worker gave no result, so that its last reports count."""
    if value is None:
        return None
    metrics = numbers(entries(value), warn, objectives)
    return metrics if metrics or history_of(value) is None else None
