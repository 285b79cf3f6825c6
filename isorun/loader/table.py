"""Matches predictions to the rows of the input file."""

from __future__ import annotations

import csv
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from isorun.loader.cells import Cells, lengths_in, read_cells
from isorun.loader.predictions import (
    Columns,
    PredictionError,
    Predictions,
    is_text,
    is_whole,
    text_array,
)

# In so few rows, classes can all differ, and so look like ids.
_FEW_ROWS = 20
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")


class Table:
    """The input file, to tell which columns are ids and which row each prediction is for."""

    def __init__(self, path: Any, worker: Any, about: Mapping[str, Any]) -> None:
        self._built_in = (about.get("worker") or {}).get("built_in")
        # The columns that had few values in the training file. The target may be one of them.
        self._classes = about.get("class_columns") or ()
        # How many outputs the out-of-fold predictions had, if they were a list.
        self._outputs = about.get("outputs")
        self._path, self._worker = Path(path), worker
        self._cells: dict[Any, Cells | None] = {}

    def marked(self, made: Predictions) -> Predictions:
        """With its `ids`: the columns that repeat the input's."""
        if self._built_in:
            return made._replace(ids=[name for name, values in made.columns() if is_text(values)])
        self._refuse_batches(made)
        if (read := self._read(made)) is None:
            return made
        copied = set(self._match(made)[1])
        for position, (name, values) in enumerate(made.columns()):
            if (key := name.casefold()) in read[1] and key not in self._classes and can_name_rows(values):
                copied |= {position} if id_keys(values.tolist()) == id_keys(read[1][key]) else set()
        return made._replace(ids=[name for n, (name, _) in enumerate(made.columns()) if n in copied])

    def _refuse_batches(self, made: Predictions) -> None:
        """Equal batches look like a model's outputs, so something must show that they are outputs."""
        shapes = [array.shape for array in made.arrays]
        if made.kind not in ("list", "tuple") or len(shapes) < 2 or len(set(shapes)) > 1:
            return
        if len(shapes) == self._outputs:
            return
        if read := self._read(made):  # Any other number of rows is checked later.
            is_unclear = made.rows * len(shapes) == read[0]
        else:
            is_unclear = getattr(self._worker, "ONE_ROW_EACH", True) and made.rows not in lengths_in(
                self._path
            )
        if is_unclear:
            raise PredictionError(
                f"predict returned {len(shapes):,} arrays of {made.rows:,} rows, and nothing shows that "
                f"{self._path} has {made.rows:,}. If they are batches, concatenate them. If they are a "
                "model's outputs, name them in a dict."
            )

    def aligned(self, made: Predictions) -> tuple[Predictions, Any]:
        """The predictions in the input's order, and their rows in it if ids show those."""
        if (rows := self.rows_of(made)) is not None:
            columns, exact = made.columns(), {}
            for position, cells in self._match(made)[1].items():
                # The file's own text, as a worker may have parsed a date, or read the id 007 as the number 7.
                if is_text(columns[position][1]) or any(t[:1] == "0" and t[1:].isdigit() for t in cells):
                    exact[position] = text_array([cells[row] for row in rows.tolist()])
            made, rows = (made.replaced(exact) if exact else made).take(np.argsort(rows)), np.sort(rows)
        if made.kind == "series" and made.rows >= (self._read(made) or (0,))[0]:
            made = Predictions("array", made.names[1:], made.arrays[1:])
        return made, rows

    def rows_of(self, made: Predictions) -> Any:
        """Each prediction's row in the input, if ids show it. Fewer rows with no id are refused."""
        if (read := self._read(made)) is None:
            return None
        if (rows := self._match(made)[0]) is not None or made.rows >= read[0]:
            return rows
        # Rows of another kind, such as one for each shop, are told apart by columns with the input's names.
        shared = [
            id_keys(v.tolist()) for n, v in made.columns() if n.casefold() in read[1] and can_name_rows(v)
        ]
        if len(made.columns()) > 1 and len(set(zip(*shared, strict=True))) == made.rows:
            return None
        raise PredictionError(
            f"{self._path} has {read[0]:,} rows, and predict returned {made.rows:,} with no id, so they "
            "cannot be matched. Return one row for each input row, or an id column of the input beside them. "
            "If the predictions are not for the file's rows, as in a forecast, "
            "put ONE_ROW_EACH = False in the worker."
        )

    def _match(self, made: Predictions) -> tuple[Any, dict[int, list[str]]]:
        """Each prediction's row in the input, or None; and the input's cells in the columns that show it."""
        columns = made.columns()
        if len(columns) < 2 or (read := self._read(made)) is None:
            return None, {}
        own = {n: id_keys(values.tolist()) for n, (_, values) in enumerate(columns) if can_name_rows(values)}
        shared = {n: name for n in own if (name := columns[n][0].casefold()) in read[1]}
        for position, name in shared.items():
            if (rows := self._by_column(own[position], name, read[1][name])) is not None:
                return rows, {position: read[1][name]}
        for count in range(2, min(len(shared), len(columns) - 1, 4) + 1):
            for key in itertools.combinations(shared, count):
                pairs = [_comparable(own[n], read[1][shared[n]]) for n in key]
                mine, theirs = (list(zip(*side, strict=True)) for side in zip(*pairs, strict=True))
                if (
                    not all(self._may_be_classes(own[n], shared[n], read[0]) for n in key)
                    and (rows := _positions(mine, theirs)) is not None
                ):
                    return rows, {n: read[1][shared[n]] for n in key}
        for position, keys in own.items():  # An id under another name.
            if position not in shared and len(set(keys)) == made.rows and not _is_rank(position, columns):
                for name, cells in (self._read(None) or read)[1].items():
                    if (rows := self._by_column(keys, name, cells)) is not None:
                        return rows, {position: cells}
        return None, {}

    def _by_column(self, keys: list[str], name: str, cells: list[str]) -> Any:
        return None if self._may_be_classes(keys, name, len(cells)) else _positions(*_comparable(keys, cells))

    def _may_be_classes(self, keys: list[str], name: str, rows: int) -> bool:
        return name in self._classes and rows <= _FEW_ROWS and not (keys and _ISO_DAY.match(keys[0]))

    def _read(self, made: Predictions | None) -> Cells | None:
        """The input's columns that have the names of those of `made`, or all."""
        # The built-in workers keep the rows in order, and read files in ways of their own.
        if self._built_in or not getattr(self._worker, "ONE_ROW_EACH", True) or not self._path.is_file():
            return None
        names = made and frozenset(name.casefold() for name, _ in made.columns())
        if names not in self._cells:
            try:
                self._cells[names] = read_cells(self._path, names)
            except (ImportError, OSError, ValueError, EOFError, csv.Error):
                self._cells[names] = None  # The worker has read it, so it is in a format of the worker's own.
        return self._cells[names]


def _comparable(keys: list[str], cells: list[str]) -> tuple[list[Any], list[Any]]:
    """A column's keys and the input's, in one form. A worker may have parsed the input's dates."""
    theirs = id_keys(cells)
    if keys and _ISO_DAY.match(keys[0]) and not set(keys) <= set(theirs):
        import pandas as pd

        with warnings.catch_warnings(action="ignore"):
            mine = pd.to_datetime(keys, errors="coerce", utc=True).tolist()
            for day_first in (False, True):
                parsed = pd.to_datetime(cells, errors="coerce", utc=True, dayfirst=day_first).tolist()
                if set(mine) <= set(parsed):
                    return mine, parsed
    return keys, theirs


def _is_rank(position: int, columns: Columns) -> bool:
    """Whether the column only puts another one in order. Row numbers would look the same."""
    values = columns[position][1]
    if is_text(values) or len(values) <= _FEW_ROWS / 2:
        return False
    steps = (np.diff(other[np.argsort(values)]) for _, other in columns if not can_name_rows(other))
    return any((step >= 0).all() or (step <= 0).all() for step in steps)


def can_name_rows(values: Any) -> bool:
    return is_text(values) or is_whole(values)


def id_keys(values: list[Any]) -> list[str]:
    """Equal for the text 007 and the numbers 7 and 7.0."""
    return [str(value).strip().removesuffix(".0").lstrip("0") for value in values]


def _positions(own: Sequence[Any], theirs: Sequence[Any]) -> Any:
    rows = {key: row for row, key in enumerate(theirs)}
    unique = len(rows) == len(theirs) and len(set(own)) == len(own)
    return np.array([rows[key] for key in own], dtype=int) if unique and rows.keys() >= set(own) else None
