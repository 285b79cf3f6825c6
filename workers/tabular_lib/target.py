"""The column to predict: its task, its predictions as a frame, and their scores."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .reader import Floats, TableError, Values, fold, has_leading_zeros, is_mostly, positive_class, quote
from .settings import Settings
from .shared import PROBABILITY, class_scores, with_likeliest
from .spellings import respelt

PREDICTED = "predicted_"
MAX_CLASSES = 1000

_MAX_WHOLE_CLASSES = 20
_MAX_RANKED_CLASSES = 50  # Each class costs two sorts of the validation rows in every epoch.
_REMEDY = "Correct or empty the cell, or train with -p task=classification if the values are classes."


@dataclass(frozen=True)
class Target:
    """Classification has `classes`, from the whole file.

    A regression model learns (y - mean) / scale, where y is the amount or, with `log`, log(1 + amount).
    """

    name: str
    classes: Sequence[str] = ()
    mean: float = 0.0
    scale: float = 1.0
    log: bool = False
    spread: float | None = None
    """The standard deviation of the training amounts themselves."""
    positive: int | None = None
    """Of two classes, the one that F1 and average precision describe."""
    never_negative: bool = False
    dtype: str = "str"
    """The type of the classes' labels in the training table."""

    @classmethod
    def infer(cls, values: Values, name: str, settings: Settings) -> Target:
        about, task = f"{values.table.source}: the target {quote(name)}", settings.task
        if settings.log_target and task == "classification":
            raise TableError("-p log_target=true is for amounts, and -p task asks for classes. Remove one.")
        if task == "regression" or settings.log_target or (task is None and _is_amount(values, name)):
            amounts = values.numbers(name, _REMEDY)
            if settings.log_target and (amounts < 0).any():
                cell = values.table.cell(name, int((amounts < 0).argmax()))
                raise TableError(
                    f"{cell}, and -p log_target=true needs amounts from 0 up. Remove the parameter."
                )
            if np.fmin.reduce(amounts) < np.fmax.reduce(amounts):
                _refuse_code(values, name, amounts)
                return cls(name, log=settings.log_target, never_negative=not (amounts < 0).any())
        counts = values.categories(name, settings.keep_case).counts()
        counts.pop("", None)
        if len(counts) < 2:
            holds = f"is always {quote(next(iter(counts)))}" if counts else "is empty"
            raise TableError(f"{about} {holds}, so there is nothing to learn. Check -p target and the file.")
        if len(counts) > MAX_CLASSES or 2 * len(counts) > sum(counts.values()):
            raise TableError(
                f"{about} has {len(counts):,} different values in {sum(counts.values()):,} rows. "
                f"Classification takes at most {MAX_CLASSES:,} classes, with two rows for each on average. "
                "Check -p target, or give -p task=regression if the values are amounts."
            )
        whole = all(label.removeprefix("-").isdecimal() for label in counts)
        classes = sorted(counts, key=lambda label: (float(label) if whole else label.casefold(), label))
        return cls(
            name,
            classes,
            positive=positive_class(classes, [counts[c] for c in classes]) if len(classes) == 2 else None,
            dtype=values.table.dtypes.get(name) or _written_dtype(classes),
        )

    @classmethod
    def of_frame(cls, predictions: pd.DataFrame) -> Target:
        """The target that a finished frame's column names describe."""
        names = [str(name) for name in predictions.columns]
        predicted = [name for name in names if name.startswith(PREDICTED)]
        if not predicted:
            raise TableError(
                f"The predictions have no {PREDICTED}... column. Pass them through finish() first."
            )
        classes = [name.removeprefix(PROBABILITY) for name in names if name.startswith(PROBABILITY)]
        return cls(predicted[0].removeprefix(PREDICTED), classes)

    @property
    def outputs(self) -> list[str]:
        return [PROBABILITY + label for label in self.classes] or [PREDICTED + self.name]

    @property
    def labels(self) -> NDArray[Any]:
        """The classes in their own type."""
        if self.dtype == "bool":
            return np.array([label.lower() == "true" for label in self.classes])
        return np.array(self.classes).astype(self.dtype)

    def read(self, values: Values, name: str, key: Callable[[str], str] = fold) -> Floats:
        """Each row's amount or class number: NaN if it has none, and -1 for an unknown class."""
        if not self.classes:
            return values.numbers(name, _REMEDY)
        labels = values.labels(name)
        labels = respelt(labels, self.classes, key) if values.inherited else labels
        return np.where(values.missing(name), np.nan, labels.positions(self.classes, key))

    def fitted(self, y: Floats) -> Target:
        if self.classes:
            return self
        learnt = np.log1p(y) if self.log else y
        return replace(
            self, mean=float(learnt.mean()), scale=float(learnt.std()) or 1.0, spread=float(y.std()) or 1.0
        )

    def encode(self, y: Floats) -> Floats:
        return ((np.log1p(y) if self.log else y) - self.mean) / self.scale

    def decode(self, outputs: Floats) -> Floats:
        amounts = outputs * self.scale + self.mean
        return np.expm1(amounts.clip(0, 300)) if self.log else amounts

    def label(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Put the likeliest class before the probabilities."""
        if not self.classes:
            return predictions
        return with_likeliest(predictions, self.classes, PREDICTED + self.name, self.labels)

    def truth(self, y: Floats) -> NDArray[Any]:
        """Amounts, or the labels of classes."""
        return self.labels[y.astype(int)] if self.classes else y

    def scores(self, predictions: Floats, y: Floats) -> dict[str, float]:
        """Not finite where the predictions are not, so that a diverged model never passes for a poor one."""
        if not self.classes:
            return _amount_scores(predictions[:, 0], y, self.never_negative)
        scores = class_scores(predictions, y)
        if math.isnan(scores["accuracy"]):
            return scores
        positive = self.positive
        if positive is None and len(self.classes) == 2:
            positive = positive_class(self.classes, [int((y == label).sum()) for label in (0, 1)])
        return scores | _ranking_scores(predictions, y.astype(int), positive)

    def validation_metrics(self, predictions: Floats, y: Floats) -> dict[str, float]:
        scores = self.scores(predictions, y)
        loss = scores.pop("log_loss") if self.classes else (scores["rmse"] / (self.spread or self.scale)) ** 2
        return {f"val_{name}": value for name, value in {**scores, "loss": loss}.items()}


def _amount_scores(predicted: Floats, y: Floats, never_negative: bool) -> dict[str, float]:
    from sklearn import metrics

    if not np.isfinite(predicted).all():
        return dict.fromkeys(("rmse", "mae", "r2"), math.nan)
    scores = {
        "rmse": metrics.root_mean_squared_error(y, predicted),
        "mae": metrics.mean_absolute_error(y, predicted),
        "r2": metrics.r2_score(y, predicted) if len(y) > 1 else y[0] == predicted[0],
    }
    if never_negative and y.min() >= 0:
        scores["rmsle"] = metrics.root_mean_squared_log_error(y, predicted.clip(0))
    return {name: float(value) for name, value in scores.items()}


def _ranking_scores(probabilities: Floats, y: NDArray[np.int64], positive: int | None) -> dict[str, float]:
    """With more than two classes, each is the mean over the classes that `y` holds, one against the rest."""
    from sklearn import metrics

    present, likeliest = np.unique(y), probabilities.argmax(axis=1)
    scored = [positive] if positive is not None else present[present >= 0].tolist() or [0]
    labels = np.union1d(present, scored)
    _, recall, f1, support = metrics.precision_recall_fscore_support(
        y, likeliest, labels=labels, zero_division=0
    )
    scores = {"f1": f1[np.isin(labels, scored)].mean(), "balanced_accuracy": recall[support > 0].mean()}
    if 1 < len(present) <= _MAX_RANKED_CLASSES and np.isin(scored, present).all():
        for name, score in (
            ("auc", metrics.roc_auc_score),
            ("average_precision", metrics.average_precision_score),
        ):
            scores[name] = np.mean([score(y == label, probabilities[:, label]) for label in scored])
    return {name: float(value) for name, value in scores.items()}


def _refuse_code(values: Values, name: str, amounts: Floats) -> None:
    """Stop at a repeated lowest or highest amount that stands for "missing", as -200 among temperatures."""
    known = amounts[~np.isnan(amounts)]
    for code in (known.min(), known.max()):
        rest = known[known != code]
        nines = bool(re.fullmatch(r"-?(9{2,}(\.9+|\.0)|9{3,}[78]\.0)", str(code)))
        if len(known) - len(rest) < 2 - nines or not (nines or code < 0) or len(np.unique(rest[:1000])) < 10:
            continue
        apart = min(abs(code - rest.min()), abs(code - rest.max())) > np.ptp(rest)
        allowed = np.isin(code, pd.to_numeric(list(values.conventions.not_missing), errors="coerce"))
        if (apart or (nines and code < 0 <= rest.min())) and not allowed:
            raise TableError(
                f"{values.table.source}: the target {quote(name)} is {code:.15g} on "
                f"{values.table.where(np.flatnonzero(amounts == code))}, and otherwise from "
                f"{rest.min():g} to {rest.max():g}. If that stands for a missing value, give "
                f"-p missing={code:.15g}. If it is a real amount, give -p not_missing={code:.15g}."
            )


def _written_dtype(classes: Sequence[str]) -> str:
    """The type that pandas gives these labels in a CSV file, except that a code such as 007 stays text."""
    if sorted(label.lower() for label in classes) == ["false", "true"]:
        return "bool"
    for dtype, convert, ending in (("int64", int, ""), ("float64", float, r"(\.\d+)?")):
        if all(re.fullmatch(r"[-+]?(0|[1-9]\d{0,17})" + ending, label, re.ASCII) for label in classes):
            return dtype if len(set(map(convert, classes))) == len(classes) else "str"
    return "str"


def _is_amount(values: Values, name: str) -> bool:
    """Numbers are amounts, unless they are codes or a few whole numbers that repeat."""
    readable = values.are_numbers(name)
    if not is_mostly(values, name, readable) or has_leading_zeros(values, name):
        return False
    numbers = values.numbers(name, _REMEDY)[readable]
    few = len(pd.unique(numbers)) <= min(_MAX_WHOLE_CLASSES, len(numbers) / 2)
    return not (few and (numbers % 1 == 0).all())
