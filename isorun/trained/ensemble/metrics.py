"""The metrics that can be computed from out-of-fold rows.

`y` is each row's class number or a matrix of amounts. `values` has a column for each class or amount,
except that two classes share one column, the probability of the second.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from isorun.config.options import suggestion
from isorun.errors import UsageError
from isorun.trained.ensemble.targets import Targets

# As in Keras, so that one confident mistake costs much, but not everything.
_LEAST_PROBABILITY = 1e-7


class Metric(NamedTuple):
    name: str
    maximize: bool
    for_classes: bool
    # Whether it is about the first of two classes, in place of the second.
    first_class: bool = False


METRICS = {
    metric.name: metric
    for metric in (
        Metric("log_loss", False, True),
        Metric("accuracy", True, True),
        Metric("auc", True, True),
        Metric("average_precision", True, True),
        Metric("balanced_accuracy", True, True),
        Metric("f1", True, True),
        Metric("brier", False, True),
        Metric("rmse", False, False),
        Metric("mae", False, False),
        Metric("r2", True, False),
        Metric("mse", False, False),
        Metric("rmsle", False, False),
    )
}
_ALIASES = {
    **dict.fromkeys(
        ("acc", "binary_accuracy", "categorical_accuracy", "sparse_categorical_accuracy"), "accuracy"
    ),
    **dict.fromkeys(("logloss", "crossentropy", "cross_entropy"), "log_loss"),
    "roc_auc": "auc",
    "f1_score": "f1",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "r2_score": "r2",
}


def known(name: str) -> Metric | None:
    """The metric that a name such as `val_AUC` stands for."""
    bare = name.lower().removeprefix("val_")
    return METRICS.get(_ALIASES.get(bare, bare))


def suits(name: str, targets: Targets) -> bool:
    """Whether the name is that of a metric for these targets. Any score can rank targets of 0 and 1."""
    if (metric := known(name)) is None:
        return False
    if metric.name in ("auc", "average_precision") and not targets.classes:
        return targets.width == 1 and np.unique(targets.y).tolist() == [0, 1]
    squared_error_of_two = metric.name in ("rmse", "mse", "mae") and len(targets.classes) == 2
    return metric.for_classes == bool(targets.classes) or squared_error_of_two


def choose(name: str | None, targets: Targets) -> Metric:
    """The named metric, if it suits the targets. `loss`, or no name, is log loss or RMSE."""
    if name is None or name.lower().removeprefix("val_") == "loss":
        return METRICS["log_loss" if targets.classes else "rmse"]
    suitable = [each for each in METRICS if suits(each, targets)]
    if (metric := known(name)) is None:
        raise UsageError(
            f"There is no metric {name[:60]!r} for out-of-fold rows. {suggestion(name, suitable)}"
        )
    if metric.name not in suitable:
        kind = "probabilities" if targets.classes else "amounts"
        raise UsageError(
            f"{metric.name} does not apply, as the predictions are {kind}. "
            f"Choose from: {', '.join(suitable)}."
        )
    if metric.name in ("f1", "average_precision") and len(targets.classes) == 2:
        from isorun_workers.table_reader import positive_class

        counts = np.bincount(targets.y, minlength=2).tolist()
        return metric._replace(first_class=positive_class(targets.classes, counts) == 0)
    return metric


def _for_metric(metric: Metric, y: Any) -> Any:
    """Targets of 0 and 1 serve as classes and as amounts."""
    if metric.for_classes:
        return y if y.ndim == 1 else y[:, 0].astype(int)
    return y if y.ndim == 2 else y[:, None].astype(float)


def score(metric: Metric, y: Any, values: Any) -> float:
    """The figure that is reported, from scikit-learn. NaN where it is undefined, as AUC is for one class."""
    from sklearn import metrics

    y, values = _for_metric(metric, y), np.asarray(values, dtype=float)
    if metric.first_class:
        y, values = 1 - y, 1 - values
    with warnings.catch_warnings(action="ignore"):
        if not metric.for_classes:
            if metric.name == "rmsle":
                return (
                    float(metrics.root_mean_squared_log_error(y, values.clip(0)))
                    if y.min() >= 0
                    else math.nan
                )
            name = {
                "rmse": "root_mean_squared_error",
                "mae": "mean_absolute_error",
                "mse": "mean_squared_error",
            }
            return float(getattr(metrics, name.get(metric.name, "r2_score"))(y, values))
        binary = values.shape[1] == 1
        match metric.name:
            case "log_loss":
                full = np.column_stack([1 - values, values]) if binary else values
                return float(
                    metrics.log_loss(y, full.clip(_LEAST_PROBABILITY, 1), labels=range(full.shape[1]))
                )
            case "auc":
                return _over_classes(metrics.roc_auc_score, y, values)
            case "average_precision":
                return _over_classes(metrics.average_precision_score, y, values)
            case "brier":
                return float(
                    metrics.mean_squared_error(expected(y, values.shape[1]), values) * values.shape[1]
                )
            case "f1":
                return float(metrics.f1_score(y, _labels(values), average="binary" if binary else "macro"))
        return float(getattr(metrics, f"{metric.name}_score")(y, _labels(values)))


def expected(y: Any, width: int) -> Any:
    """What a perfect model would predict."""
    if y.ndim == 2:
        return y
    return (y[:, None] == (1 if width == 1 else np.arange(width))).astype("float32")


def search_loss(metric: Metric, y: Any, width: int) -> Callable[[Any], float] | None:
    """A function that orders blends as `score` does, lowest first. None means: by their squared error.

    A selection scores thousands of blends, and scikit-learn's input checks would take most of the time.
    """
    y = _for_metric(metric, y)
    if metric.first_class and (of_second := search_loss(metric._replace(first_class=False), 1 - y, width)):
        return lambda values: of_second(1 - values)
    match metric.name:
        case "log_loss":
            truth = np.arange(len(y)) * width + y if width > 1 else None
            wrong = (y == 0).astype(float)

            def log_loss(values: Any) -> float:
                given = abs(wrong - values[:, 0]) if truth is None else values.take(truth)
                return -float(np.log(np.maximum(given, _LEAST_PROBABILITY)).mean(dtype=float))

            return log_loss
        case "accuracy":
            return lambda values: -np.count_nonzero(_labels(values) == y) / len(y)
        case "balanced_accuracy" | "f1":
            return lambda values: -_from_counts(metric.name, y, _labels(values), max(2, width))
        case "auc" | "average_precision":
            ranking = _auc if metric.name == "auc" else _average_precision
            sides = [
                (n, np.flatnonzero(y == c), np.flatnonzero(y != c)) for n, c in _scored_classes(y, width)
            ]
            return lambda values: (
                -sum(
                    ranking(np.sort(values[:, n][inside]), np.sort(values[:, n][outside]))
                    for n, inside, outside in sides
                )
            )
        case "mae":
            return lambda values: float(abs(values - y).mean())
        case "rmsle":
            logs = np.log1p(y.clip(0))
            return lambda values: float(
                np.sqrt(np.square(np.log1p(values.clip(0)) - logs).mean(axis=0)).mean()
            )
    return None


def _labels(values: Any) -> Any:
    return (values[:, 0] > 0.5).astype("int8") if values.shape[1] == 1 else values.argmax(axis=1)


def _scored_classes(y: Any, width: int) -> list[tuple[int, int]]:
    """The column and number of each class that has rows both in it and outside it."""
    pairs = [(0, 1)] if width == 1 else [(label, label) for label in range(width)]
    counts = np.bincount(y, minlength=max(2, width))
    return [(column, label) for column, label in pairs if 0 < counts[label] < len(y)]


def _over_classes(function: Callable[[Any, Any], float], y: Any, values: Any) -> float:
    scores = [function(y == label, values[:, n]) for n, label in _scored_classes(y, values.shape[1])]
    return float(np.mean(scores)) if scores else math.nan


def _auc(positives: Any, negatives: Any) -> float:
    """Both are sorted. A tie counts half."""
    below = negatives.searchsorted(positives, "left")
    tied = negatives.take(below, mode="clip") == positives
    ties = (negatives.searchsorted(positives[tied], "right") - below[tied]).sum()
    return float(below.sum() + ties / 2) / (len(positives) * len(negatives))


def _average_precision(positives: Any, negatives: Any) -> float:
    hits, misses = (len(side) - side.searchsorted(positives) for side in (positives, negatives))
    return float(np.mean(hits / (hits + misses)))


def _from_counts(name: str, y: Any, labels: Any, classes: int) -> float:
    counts = np.bincount(y * classes + labels, minlength=classes * classes).reshape(classes, classes)
    right, actual, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    if name == "balanced_accuracy":
        return float(np.mean(right[actual > 0] / actual[actual > 0]))
    f1 = 2 * right / np.maximum(1, actual + predicted)
    return float(f1[1] if classes == 2 else f1[actual + predicted > 0].mean())
