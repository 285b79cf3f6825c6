"""The column to predict: its task, its predictions as a frame, and their scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from tabular_features import positions
from tabular_kinds import has_leading_zeros, is_mostly
from tabular_table import TableError, quote
from tabular_values import Floats, Values

PROBABILITY = "prob_"
PREDICTED = "predicted_"
MAX_CLASSES = 1000

_MAX_WHOLE_CLASSES = 20
_REMEDY = "Correct or empty the cell, or train with -p task=classification if the values are classes."


@dataclass(frozen=True)
class Target:
    """Classification has `classes`, from the whole file. A regression model learns (y - mean) / scale."""

    name: str
    classes: Sequence[str] = ()
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def infer(cls, values: Values, name: str, task: str | None) -> Target:
        about = f"{values.table.source}: the target {quote(name)}"
        counts = Counter(filter(None, values.labels(name)))
        if len(counts) < 2:
            holds = f"is always {quote(next(iter(counts)))}" if counts else "is empty"
            raise TableError(f"{about} {holds}, so there is nothing to learn. Check -p target and the file.")
        if task == "regression" or (task is None and _is_amount(values, name)):
            return cls(name)
        if len(counts) > MAX_CLASSES or 2 * len(counts) > counts.total():
            raise TableError(
                f"{about} has {len(counts):,} different values in {counts.total():,} rows. Classification "
                f"takes at most {MAX_CLASSES:,} classes, with two rows for each on average. Check -p target, "
                "or give -p task=regression if the values are amounts."
            )
        whole = all(label.removeprefix("-").isdecimal() for label in counts)
        return cls(
            name, sorted(counts, key=lambda label: (float(label) if whole else label.casefold(), label))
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

    def read(self, values: Values, name: str) -> Floats:
        """Each row's amount or class number: NaN if it has none, and -1 for an unknown class."""
        if not self.classes:
            return values.numbers(name, _REMEDY)
        return np.where(values.missing(name), np.nan, positions(values.labels(name), self.classes))

    def fitted(self, y: Floats) -> Target:
        return self if self.classes else replace(self, mean=float(y.mean()), scale=float(y.std()) or 1.0)

    def encode(self, y: Floats) -> Floats:
        return (y - self.mean) / self.scale

    def decode(self, outputs: Floats) -> Floats:
        return outputs * self.scale + self.mean

    def label(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Put the likeliest class before the probabilities."""
        if not self.classes:
            return predictions
        frame = predictions.drop(columns=PREDICTED + self.name, errors="ignore")
        scores = frame[self.outputs].to_numpy(dtype=float)
        labels = np.where(np.isfinite(scores).all(axis=1), np.array(self.classes)[scores.argmax(axis=1)], "")
        frame.insert(frame.columns.get_loc(self.outputs[0]), PREDICTED + self.name, labels)
        return frame

    def scores(self, predictions: Floats, y: Floats) -> dict[str, float]:
        """Not finite where the predictions are not, so that a diverged model never passes for a poor one."""
        if self.classes:
            truth = y.astype(int)
            given = np.where(truth >= 0, predictions[np.arange(len(y)), truth], 0.0)
            right = np.where(
                np.isfinite(predictions).all(axis=1), predictions.argmax(axis=1) == truth, np.nan
            )
            return {"accuracy": float(right.mean()), "log_loss": float(-np.log(given.clip(1e-7, 1)).mean())}
        errors = predictions[:, 0] - y
        squared = float(np.mean(errors**2))
        r2 = 1 - squared / float(y.var()) if y.var() else float(squared == 0)
        return {"rmse": squared**0.5, "mae": float(np.abs(errors).mean()), "r2": r2}

    def validation_metrics(self, predictions: Floats, y: Floats) -> dict[str, float]:
        scores = self.scores(predictions, y)
        loss = scores.pop("log_loss") if self.classes else (scores["rmse"] / self.scale) ** 2
        return {f"val_{name}": value for name, value in {**scores, "loss": loss}.items()}


def _is_amount(values: Values, name: str) -> bool:
    """Numbers are amounts, unless they are codes or a few whole numbers that repeat."""
    readable = values.are_numbers(name)
    if not is_mostly(values, name, readable) or has_leading_zeros(values, name):
        return False
    numbers = values.numbers(name, _REMEDY)[readable]
    distinct = len(np.unique(numbers))
    few = distinct <= min(_MAX_WHOLE_CLASSES, len(numbers) / 2)
    return not (few and (numbers % 1 == 0).all())
