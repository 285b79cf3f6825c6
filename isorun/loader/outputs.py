"""Finds the columns of predictions that an ensemble blends."""

from __future__ import annotations

from typing import Any

import numpy as np

from isorun.loader.predictions import (
    PROBABILITY,
    PredictionError,
    Predictions,
    are_probabilities,
    is_whole,
)


class NotProbabilitiesError(PredictionError):
    """Scores for classes are on another scale, such as logits."""


def candidate_positions(made: Predictions) -> list[list[int]]:
    """The sets of columns that may be a model's outputs, likeliest first. Ids are never fractions."""
    columns = made.columns()
    numbers = [n for n, (_, values) in enumerate(columns) if values.dtype.kind in "biuf"]
    numbers = [n for n in numbers if columns[n][0] not in (made.ids or ())] or numbers
    floats = [n for n in numbers if columns[n][1].dtype.kind == "f"]
    measured = [n for n in floats if not is_whole(columns[n][1]) or np.isin(columns[n][1], (0, 1)).all()]
    repeating = [] if floats else [n for n in numbers if len(np.unique(columns[n][1])) < made.rows]
    return [choice for choice in (measured, floats or repeating, [] if floats else numbers) if choice] or [[]]


def output_positions(made: Predictions, classes: list[str], width: int) -> list[int]:
    """Which columns to blend: a probability for each class, one for the second of two, or `width` amounts."""
    columns = made.columns()
    names = [name for name, _ in columns]
    for prefix in (PROBABILITY, ""):
        if classes and all(prefix + label in names for label in classes):
            return [names.index(prefix + label) for label in classes]
    counts = {len(classes), 1 if len(classes) == 2 else len(classes)} if classes else {width}
    for choice in candidate_positions(made):
        if len(choice) in counts:
            return choice
    wanted = f"a probability for each of {len(classes)} classes" if classes else f"{width} with numbers"
    raise PredictionError(
        f"its predictions have the columns {', '.join(names)[:200]}, and a blend needs {wanted}"
    )


def outputs(made: Predictions, classes: list[str], width: int) -> Any:
    """A matrix with a column for each class or amount."""
    columns, found = made.columns(), output_positions(made, classes, width)
    values = np.column_stack([columns[position][1] for position in found]).astype(float, copy=False)
    if classes and len(found) == 1:
        first_class = columns[found[0]][0] == PROBABILITY + classes[0]
        values = np.column_stack([values, 1 - values] if first_class else [1 - values, values])
    if classes and not are_probabilities(values):
        raise NotProbabilitiesError(
            "its predictions are not probabilities from 0 to 1 that add up to 1 in each row"
        )
    return values
