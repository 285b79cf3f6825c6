"""Works out, from a trial's out-of-fold rows, whether it predicts classes or amounts, and which."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from isorun.loader.outputs import candidate_positions
from isorun.loader.predictions import PROBABILITY, PredictionError, Predictions


class Targets(NamedTuple):
    # In the order of the trial's columns. Empty for amounts.
    classes: list[str]
    # Each row's position in `classes`, or a matrix with a column for each amount.
    y: Any

    @property
    def width(self) -> int:
        """How many numbers a row's prediction has. Two classes need only the probability of the second."""
        return self.y.shape[1] if not self.classes else 1 if len(self.classes) == 2 else len(self.classes)

    def __str__(self) -> str:
        return f"the classes {', '.join(self.classes)[:200]}" if self.classes else "amounts"


def interpret(y: Any, made: Predictions, as_amounts: bool = False) -> Targets:
    """With `as_amounts`, targets of 0 and 1 that have one score in each row are not taken for classes."""
    y, columns = y.reshape(len(y), -1), made.columns()
    if missing := int((y == "" if y.dtype.kind == "U" else ~np.isfinite(y)).any(axis=1).sum()):
        raise PredictionError(
            f"the target is missing in {missing:,} of its rows. Leave those rows out of job.split"
        )
    outputs = [columns[position][1] for position in candidate_positions(made)[0]]
    if y.shape[1] > 1:
        if y.dtype.kind == "U":
            raise PredictionError("it has several labels in each row of y, and only one can be scored")
        one_hot = (
            np.isin(y, (0, 1)).all()
            and (y.sum(axis=1) == 1).all()
            and np.allclose(sum(outputs), 1, atol=0.02)
        )
        if not one_hot:
            return Targets([], y.astype(float))
        y = y.argmax(axis=1)[:, None]
    named = [name.removeprefix(PROBABILITY) for name, _ in columns if name.startswith(PROBABILITY)]
    distinct, codes = np.unique(y[:, 0], return_inverse=True)
    if y.dtype.kind != "U" and len(named) < 2:
        # Labels such as -1 and 1, or 1 and 2, are classes too if the predictions can be probabilities.
        labelled = len(distinct) == 2 and (distinct % 1 == 0).all() and _are_probabilities(outputs)
        binary = (distinct.tolist() == [0, 1] or labelled) and not as_amounts
        if not (binary or (len(outputs) > 1 and (distinct % 1 == 0).all())):
            return Targets([], y.astype(float))
    labels = [_label(value) for value in distinct.tolist()]
    if len(named) > 1:
        classes = named
        # A column's name has the file's spelling, as in prob_TRUE or prob_1.50.
        spellings = {} if y.dtype.kind == "U" else {_value(name): name for name in named}
        labels = [spellings.get(_value(label), label) for label in labels]
    elif len(outputs) > len(labels) and all(map(str.isdecimal, labels)):
        classes = [str(number) for number in range(len(outputs))]
    else:
        classes = labels
    if not set(labels) <= set(classes) and len(named) > 1 and set(labels) <= set(map(str, range(len(named)))):
        labels = [classes[int(label)] for label in labels]
    if unknown := [label for label in labels if label not in classes]:
        raise PredictionError(f"it has no probability for the target {unknown[0][:60]!r}")
    if len(classes) < 2:
        raise PredictionError(f"its target is always {classes[0][:60]!r}")
    return Targets(classes, np.array([classes.index(label) for label in labels])[codes])


def _are_probabilities(outputs: list[Any]) -> bool:
    return all(each.dtype.kind == "f" and not ((each < 0) | (each > 1)).any() for each in outputs)


def _value(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.casefold()


def _label(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def class_order(own: Targets, reference: Targets, other: str) -> list[int]:
    """For each column of `reference`, the matching one of `own`. `other` names the trial of `reference`.

    A worker that numbers the classes matches one that names them, if their rows agree throughout.
    """
    if not own.classes and not reference.classes:
        if own.y.shape != reference.y.shape or not np.allclose(own.y, reference.y, rtol=1e-6, atol=0):
            raise PredictionError(f"its targets differ from those of {other}. Give y in the same units")
        return list(range(own.width))
    if set(own.classes) == set(reference.classes):
        order = [own.classes.index(label) for label in reference.classes]
    elif len(own.classes) == len(reference.classes) and (_are_numbered(own) or _are_numbered(reference)):
        order = [int(own.y[np.argmax(reference.y == number)]) for number in range(len(own.classes))]
    else:
        raise PredictionError(f"it predicts {own}, and {other} predicts {reference}")
    if len(set(order)) < len(order) or not np.array_equal(np.array(order)[reference.y], own.y):
        raise PredictionError(f"its targets differ from those of {other}. Train both on the same data")
    return order


def _are_numbered(targets: Targets) -> bool:
    return targets.classes in (["False", "True"], [str(number) for number in range(len(targets.classes))])
