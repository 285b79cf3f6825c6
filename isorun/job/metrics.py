"""Turns what workers report and return into names and floats."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from isorun.core.protocol import MAX_METRICS
from isorun.core.records import Metrics
from isorun.errors import WorkerError

_MAX_NAME = 120


def number(value: Any) -> float | None:
    """A Python, NumPy or tensor scalar as a float; None for anything else."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except Exception:
        return None


def numbers(values: Mapping[Any, Any], warn: Callable[[str, str], None]) -> Metrics:
    """The numeric entries. A finished fold is not thrown away over an entry that is no number."""
    metrics: Metrics = {}
    for name, value in values.items():
        if len(metrics) == MAX_METRICS:
            warn("ignored_metric", f"only the first {MAX_METRICS} metrics are kept")
            break
        label = str(name)[:_MAX_NAME]
        if (converted := number(value)) is None:
            warn("ignored_metric", f"{label} is left out: a {type(value).__name__} is not one number")
        else:
            metrics[label] = converted
    return metrics


def from_return_value(value: Any, warn: Callable[[str, str], None]) -> Metrics | None:
    if value is None:
        return None
    if isinstance(history := getattr(value, "history", None), dict):
        return numbers({name: epochs[-1] for name, epochs in history.items() if len(epochs)}, warn) or None
    if isinstance(value, Mapping):
        return numbers(value, warn)
    if (single := number(value)) is not None:
        return {"value": single}
    raise WorkerError(
        f"The worker returned {reprlib.repr(value)}. Return a dict of numbers, one number, "
        "a Keras History or None, and save anything else in job.dir."
    )
