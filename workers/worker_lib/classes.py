"""Turn class probabilities into labels and scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

PROBABILITY = "prob_"

_SMALLEST = 1e-7


def with_likeliest(
    predictions: pd.DataFrame, classes: Sequence[str], heading: str, labels: NDArray[Any] | None = None
) -> pd.DataFrame:
    """Put each row's likeliest class before the probabilities, under `heading`: its label, or its name."""
    frame, columns = predictions.drop(columns=heading, errors="ignore"), [PROBABILITY + c for c in classes]
    values = frame[columns].to_numpy(dtype=float)
    labels = (np.array(classes) if labels is None else labels)[values.argmax(axis=1)]
    if not (finite := np.isfinite(values).all(axis=1)).all():
        labels = np.where(finite, labels, "" if labels.dtype.kind == "U" else np.nan)
    frame.insert(frame.columns.get_loc(columns[0]), heading, labels)
    return frame


def class_scores(probabilities: NDArray[Any], y: NDArray[Any]) -> dict[str, float]:
    """Accuracy and log loss. In `y`, -1 is a class that the model does not know, and is always wrong.

    Both are NaN unless every prediction is finite, so that a diverged model never passes for a poor one.
    """
    from sklearn import metrics

    if not np.isfinite(probabilities).all():
        return {"accuracy": math.nan, "log_loss": math.nan}
    truth = y.astype(int)
    given = np.where(truth >= 0, probabilities[np.arange(len(y)), truth], 0.0).clip(_SMALLEST, 1)
    return {
        "accuracy": float(metrics.accuracy_score(truth, probabilities.argmax(axis=1))),
        # Only the true class's probability counts, so this holds for classes that `y` lacks too.
        "log_loss": float(metrics.log_loss(np.ones(len(y), int), given, labels=[0, 1])),
    }
