"""Predict another file with a trained fold, and score predictions against that file's target."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from . import later
from .features import Column
from .preprocessing import Preprocessing
from .reader import Conventions, Floats, ReadOptions, TableError, Values, fold, quote, read_table
from .shared import PROBABILITY, StrPath, counted, say, say_read
from .target import PREDICTED, Target

_SMALL = 1 << 20
_last: list[tuple[object, Values, dict[str, Column], int]] = []


def stamp(folder: StrPath) -> object:
    """It changes when one of a fold's files does."""
    files = ((path.name, path.stat()) for path in Path(folder).glob("*.*"))
    return frozenset((name, each.st_ino, each.st_size, each.st_ctime_ns) for name, each in files)


def _parsed(preprocessing: Preprocessing, data: StrPath) -> tuple[Values, dict[str, Column]]:
    """A server's request goes to each fold in turn, and reading it takes longer than the model does."""
    key = None
    with suppress(OSError, TypeError):
        if (path := Path(data)).is_file() and path.stat().st_size <= _SMALL:
            key = (path, path.read_bytes(), preprocessing.way_of_reading())
    for earlier, values, parsed, notes in _last[:1]:
        if key and key == earlier:
            del values.table.notes[notes:]
            return values, parsed
    parsed = preprocessing.parse(values := preprocessing.open(data))
    _last[:] = [(key, values, parsed, len(values.table.notes))] if key else []
    return values, parsed


def predict(
    preprocessing: Preprocessing, data: StrPath, model: Callable[[dict[str, Column]], Floats]
) -> pd.DataFrame:
    values, parsed = _parsed(preprocessing, data)
    table, columns = values.table, preprocessing.read(values, parsed)
    if not preprocessing.fold:
        say_read(f"{table.source} ({table.form}): {counted(len(table), 'row')}", table.notes)
    frame = pd.DataFrame(model(columns), columns=preprocessing.target.outputs)
    if preprocessing.id and (name := table.find(preprocessing.id)):
        heading = "id" if preprocessing.id.startswith((PREDICTED, PROBABILITY)) else preprocessing.id
        frame.insert(0, heading, table.columns[name].to_pylist())
    return frame


def evaluate(predictions: pd.DataFrame, data: StrPath, model_dir: StrPath | None) -> dict[str, float]:
    key: Callable[[str], str] = fold
    written = None
    if model_dir is None:
        target = Target.of_frame(predictions)
        values = Values(
            read_table(data, [target.name], ReadOptions(every_row=True)), Conventions(), inherited=True
        )
        values.kept[values.table.find(target.name) or ""] = target.classes
    else:
        preprocessing = Preprocessing.load(model_dir)
        target, values, key = preprocessing.target, preprocessing.open(data), preprocessing.label_key
        written = preprocessing.written.get(target.name)
    table = values.table
    name = table.require(target.name, "the target, to score against")
    y = later.numbers(values, name, written) if written else target.read(values, name, key)
    known = ~np.isnan(y)
    if len(predictions) != len(y):
        raise TableError(
            f"There are {len(predictions):,} predictions for the {len(y):,} rows of {table.source}. "
            "Score them against the file that they were made for."
        )
    if not known.any():
        raise TableError(
            f"{table.source}: the target {quote(target.name)} is empty. Scoring needs its values."
        )
    if not known.all():
        say(f"Not scored, for want of a target: {table.source}, {table.where(np.flatnonzero(~known))}.")
    if target.classes and (y < 0).any():
        say(f"Scored as wrong, for a class unseen in training: {table.where(np.flatnonzero(y < 0))}.")
    return target.scores(predictions[target.outputs].to_numpy(dtype=float)[known], y[known])
