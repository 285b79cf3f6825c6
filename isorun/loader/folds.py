"""Combines the predictions of a model's folds or seeds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from isorun.loader.predictions import (
    PROBABILITY,
    PredictionError,
    Predictions,
    are_probabilities,
    is_whole,
)
from isorun.loader.table import Table

# What a worker's WHOLE_NUMBERS, or the manifest's `whole_numbers`, may say.
CLASSES, AMOUNTS = "classes", "amounts"
# The manifest may also say this: whole numbers are classes, but floats of 0 and 1 are certain probabilities.
PROBABILITIES = "probabilities"


def mean(
    parts: list[Predictions], whole_numbers: str | None = None, shares: Collection[Any] = ()
) -> Predictions:
    """Average numbers, take the majority of labels, and keep a column on which all folds agree.

    `whole_numbers` says what those are. The columns named in `shares` are averaged whatever it says.
    """
    first = parts[0]
    for fold, part in enumerate(parts):
        if part.form != first.form:
            raise PredictionError(
                f"The folds' predictions cannot be averaged: fold 0 gave {first.form}, and fold {fold} "
                f"gave {part.form}. Make predict return the same rows and columns for every fold."
            )
    floats = [array for array in first.arrays if array.dtype.kind == "f" and array.size == len(array)]
    by_class = len(floats) > 1 and are_probabilities(np.column_stack(floats))
    combined = []
    for name, *arrays in zip(first.names, *(part.arrays for part in parts), strict=True):
        if all(np.array_equal(arrays[0], other, equal_nan=other.dtype.kind == "f") for other in arrays[1:]):
            combined.append(arrays[0])
            continue
        if (
            len(first.names) > 1
            and _are_shuffled(arrays)
            and (first.rows > 2 if first.ids is None else name in first.ids)
        ):
            raise PredictionError(
                f"The folds' predictions cannot be averaged: their column {name} shows the rows in "
                "different orders. Make predict keep the input's order, without shuffling."
            )
        vote = all(array.dtype.kind not in "iuf" for array in arrays) and name not in shares
        scored = whole_numbers == PROBABILITIES and all(np.isin(array, (0, 1)).all() for array in arrays)
        probability = arrays[0].dtype.kind == "f" and (
            by_class or scored or str(name).startswith(PROBABILITY)
        )
        probability |= name in shares or (arrays[0].size > len(arrays[0]) and are_probabilities(arrays[0]))
        if not (vote or probability) and all(map(is_whole, arrays)):
            if not whole_numbers and not _are_whole_by_chance(arrays):
                raise PredictionError(
                    f"The folds disagree on whole numbers in {name}, and nothing shows whether these are "
                    f'classes or amounts. Put WHOLE_NUMBERS = "{CLASSES}" in the worker for a vote, or '
                    f'"{AMOUNTS}" for the mean. For one prediction, give --vote or --average '
                    "(vote=True or False)."
                )
            vote = whole_numbers in (CLASSES, PROBABILITIES)
        with np.errstate(invalid="ignore", over="ignore"):
            combined.append(_majority(arrays) if vote else sum(a.astype(float) for a in arrays) / len(arrays))
    return first._replace(arrays=combined)


def _are_whole_by_chance(arrays: list[Any]) -> bool:
    """Floats that are no labels: large, in more values than rows, and with no row on which folds agree."""
    stacked = np.stack(arrays)
    never_agree = (stacked != stacked[0]).any(axis=0).all()
    many = len(np.unique(stacked)) > stacked[0].size > 1
    return bool(stacked.dtype.kind == "f" and never_agree and many and abs(stacked).max() > 10)


def _are_shuffled(arrays: list[Any]) -> bool:
    distinct = [np.unique(array) for array in arrays]
    return len(distinct[0]) == arrays[0].size and all(np.array_equal(distinct[0], d) for d in distinct)


def _majority(arrays: list[Any]) -> Any:
    """The earliest fold breaks a tie."""
    votes = np.stack([array.reshape(-1) for array in arrays], axis=1)
    support = np.stack([(votes == votes[:, [n]]).sum(axis=1) for n in range(len(arrays))], axis=1)
    return votes[np.arange(len(votes)), support.argmax(axis=1)].reshape(arrays[0].shape)


def by_class(parts: list[Predictions], classes: Mapping[str, Any] | None) -> list[Predictions]:
    """Give each fold a probability for every class. One that it never trained on gets 0.

    `classes` has their `count` and, for each fold, the positions of those that were `absent`.
    """
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    if parts[0].kind in ("frame", "dict") and any(part.names != names for part in parts):
        odd = [name for name in names if not all(name in part.names for part in parts)]
        if all(str(name).startswith(PROBABILITY) for name in odd):
            tables = [dict(zip(part.names, part.arrays, strict=True)) for part in parts]
            return [
                part._replace(names=names, arrays=[own.get(name, np.zeros(part.rows)) for name in names])
                for part, own in zip(parts, tables, strict=True)
            ]
    if not classes or not any(classes["absent"]):
        return parts
    count, pairs = classes["count"], list(zip(parts, classes["absent"], strict=True))
    numbered = all(p.kind == "frame" and p.names == list(range(len(p.names))) for p in parts)
    if numbered:
        pairs = [(p._replace(arrays=[np.column_stack(p.arrays)]), absent) for p, absent in pairs]
    for index in range(min(len(part.arrays) for part, _ in pairs)):
        if all(p.arrays[index].shape[1:] == (count - len(absent),) for p, absent in pairs):
            for fold, (part, absent) in enumerate(pairs):
                if not are_probabilities(part.arrays[index]):
                    raise PredictionError(
                        "Some folds never trained on a rare class, so their columns stand for different "
                        "classes. Return probabilities, or drop or merge the classes that have one row."
                    )
                full = np.zeros((part.rows, count))
                full[:, np.delete(np.arange(count), absent)] = part.arrays[index]
                arrays = [*part.arrays[:index], full, *part.arrays[index + 1 :]]
                pairs[fold] = part._replace(arrays=arrays), absent
    if numbered:
        return [
            Predictions("frame", list(range(p.arrays[0].shape[1])), list(p.arrays[0].T)) for p, _ in pairs
        ]
    return [part for part, _ in pairs]


def combine(
    worker: Any, parts: list[Predictions], about: Mapping[str, Any], shares: Collection[Any] = ()
) -> Predictions:
    """The folds as one, before `finish`. `about` is the model's manifest."""
    declared = getattr(worker, "WHOLE_NUMBERS", None)
    if declared not in (None, CLASSES, AMOUNTS):
        raise PredictionError(f'The worker\'s WHOLE_NUMBERS must be "{CLASSES}" or "{AMOUNTS}".')
    whole_numbers = about.get("asked") or declared or about.get("whole_numbers")
    return mean(by_class(parts, about.get("classes")), whole_numbers, shares)


def finished(worker: Any, combined: Predictions, folder: Path) -> Predictions:
    if not callable(finish := getattr(worker, "finish", None)):
        return combined
    copy = combined._replace(arrays=[array.copy() for array in combined.arrays])
    made = Predictions.of(finish(copy.value(), folder), "finish", None)
    if made.rows != combined.rows:
        raise PredictionError(f"finish returned {made.rows} rows for {combined.rows}. Keep one for each.")
    if (combined.kind, made.kind) == ("series", "array"):
        return combined._replace(arrays=[combined.arrays[0], *made.arrays])
    return made._replace(ids=combined.ids)


def scores(worker: Any, predictions: Any, data: Any, folder: Path) -> Any:
    evaluate = function_of(worker, "evaluate", "predictions, data")
    extra = {"model_dir": folder} if "model_dir" in inspect.signature(evaluate).parameters else {}
    return evaluate(predictions, data, **extra)


def function_of(worker: Any, name: str, arguments: str) -> Callable[..., Any]:
    found: object = getattr(worker, name, None)
    if not callable(found):
        where = getattr(worker, "__file__", "The worker")
        raise PredictionError(f"{where} has no function {name}({arguments}). Define it.")
    return found


def predict_folds(worker: Any, folds: list[Path], data: Path, table: Table) -> list[Predictions]:
    predict = function_of(worker, "predict", "model_dir, data")
    return [table.marked(Predictions.of(predict(fold, data), "predict")) for fold in folds]
