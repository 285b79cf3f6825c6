"""Matches predictions to the rows of the input file."""

from __future__ import annotations

import bz2
import csv
import gzip
import itertools
import lzma
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from isorun.loader.predictions import (
    PredictionError,
    Predictions,
    is_text,
    is_whole,
    text_array,
)


class Table:
    """The input file as plain cells, to tell which columns are ids and which row each prediction is for."""

    def __init__(self, path: Any, worker: Any, about: Mapping[str, Any]) -> None:
        self._built_in = (about.get("worker") or {}).get("built_in")
        self._path, self._worker = Path(path), worker
        self._cells: dict[Any, Any] = {}

    def marked(self, made: Predictions) -> Predictions:
        """With its `ids`: the columns that repeat the input's column of the same name."""
        if self._built_in:
            return made._replace(ids=[name for name, values in made.columns() if is_text(values)])
        if (read := self._read(made)) is None:
            return made
        ids = []
        for name, values in made.columns():
            if (cells := read[1].get(name.casefold())) is not None and can_name_rows(values):
                own, theirs = id_keys(values.tolist()), id_keys(cells)
                ids += [name] if own == theirs or _positions(own, theirs) is not None else []
        return made._replace(ids=ids)

    def aligned(self, made: Predictions) -> tuple[Predictions, Any]:
        """The predictions in the input's order, and their rows in it if they leave some out."""
        if (rows := self.rows_of(made)) is None:
            return made, None
        exact = {}
        for position, (name, values) in enumerate(made.columns()):
            cells = (self._read(made) or (0, {}))[1].get(name.casefold())
            if cells is not None and values.dtype.kind in "iuf" and can_name_rows(values):
                # The file's own text, as a worker may have read the id 007 as the number 7.
                texts = [cells[row] for row in rows.tolist()]
                if id_keys(texts) == id_keys(values.tolist()) and any(
                    t[:1] == "0" and t[1:].isdigit() for t in texts
                ):
                    exact[position] = text_array(texts)
        return (made.replaced(exact) if exact else made).take(np.argsort(rows)), np.sort(rows)

    def rows_of(self, made: Predictions) -> Any:
        """Each prediction's row in the input, if ids show it. Fewer rows with no id are refused."""
        if (read := self._read(made)) is None:
            return None
        total, cells = read
        columns = [(name.casefold(), values) for name, values in made.columns()]
        named = [(name, id_keys(v.tolist())) for name, v in columns if len(columns) > 1 and can_name_rows(v)]
        shared = [(own, id_keys(cells[name])) for name, own in named if name in cells]
        together: list[Any] = [list(zip(*side, strict=True)) for side in zip(*shared, strict=True)]
        for own, theirs in [*shared, *([together] if 1 < len(shared) < len(columns) else [])]:
            if (rows := _positions(own, theirs)) is not None:
                return rows
        if made.rows >= total or (together and len(set(together[0])) == made.rows):
            return None
        others = [set(id_keys(each)) for each in (self._read(None) or read)[1].values()] if named else []
        if any(len(set(own)) == made.rows and set(own) <= other for _, own in named for other in others):
            return None
        raise PredictionError(
            f"{self._path} has {total:,} rows, and predict returned {made.rows:,} with no id, so they cannot "
            "be matched. Return one row for each input row, or an id column of the input beside them. If "
            "the predictions are not for the file's rows, as in a forecast, "
            "put ONE_ROW_EACH = False in the worker."
        )

    def _read(self, made: Predictions | None) -> tuple[int, dict[str, list[str]]] | None:
        """The number of rows, and the columns that have the names of those of `made`, or all."""
        # The built-in workers keep the rows in order, and read files in ways of their own.
        if self._built_in or not getattr(self._worker, "ONE_ROW_EACH", True) or not self._path.is_file():
            return None
        names = made and frozenset(name.casefold() for name, _ in made.columns())
        if names not in self._cells:
            try:
                self._cells[names] = _read_cells(self._path, names)
            except (ImportError, OSError, ValueError, EOFError, csv.Error):
                self._cells[names] = None  # The worker has read it, so it is in a format of the worker's own.
        found: tuple[int, dict[str, list[str]]] | None = self._cells[names]
        return found


def _read_cells(path: Path, names: Collection[str] | None) -> tuple[int, dict[str, list[str]]] | None:
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]] or [""]
    if suffixes[-1] == ".npy":
        return len(np.atleast_1d(np.load(path, mmap_mode="r"))), {}
    if suffixes[-1] in (".parquet", ".pq"):
        from pyarrow import parquet

        file = parquet.ParquetFile(path)
        table = file.read([n for n in file.schema_arrow.names if names is None or n.casefold() in names])
        texts = {n.casefold(): list(map(str, table[n].to_pylist())) for n in table.column_names}
        return file.metadata.num_rows, texts
    if suffixes[-1] == ".xlsx":
        import pandas as pd

        sheet = pd.read_excel(path, header=None, dtype=str, keep_default_na=False)
        return _cells_of(iter(sheet.to_numpy().tolist()), names)
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}.get(suffixes[-1], open)
    if suffixes[-1 if opener is open else 0] not in (".csv", ".tsv"):
        return None
    with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as text:
        separator = max(",;\t|", key=text.read(1 << 16).count)
        text.seek(0)
        limit = csv.field_size_limit(1 << 30)
        try:
            return _cells_of(
                csv.reader((line.replace("\0", "").lstrip("\ufffd") for line in text), delimiter=separator),
                names,
            )
        finally:
            csv.field_size_limit(limit)


def _cells_of(rows: Iterator[list[str]], names: Collection[str] | None) -> tuple[int, dict[str, list[str]]]:
    """Titles, comments and blank lines are no rows: counting too few only leaves the check out."""
    head = list(itertools.islice(rows, 50))
    filled = [0 if row and row[0].startswith("#") and len(row) == 1 else sum(map(bool, row)) for row in head]
    start = next((n for n, count in enumerate(filled) if count > max(filled) / 2), None)
    if start is None:
        return 0, {}
    header = [name.strip().casefold() for name in head[start]]
    kept: dict[int, list[str]] = {n: [] for n, name in enumerate(header) if names is None or name in names}
    total = seen = 0
    for row in itertools.chain(head[start + 1 :], rows):
        if len(row) > 1 or (len(header) == 1 and row and row[0].strip()[:1] not in ("", "#")):
            seen += 1
            total = seen if any(row) else total
            for position, cells in kept.items():
                cells.append(row[position] if position < len(row) else "")
    return total, {header[position]: cells[:total] for position, cells in kept.items()}


def can_name_rows(values: Any) -> bool:
    return is_text(values) or is_whole(values)


def id_keys(values: list[Any]) -> list[str]:
    """Equal for the text 007 and the numbers 7 and 7.0."""
    return [str(value).strip().removesuffix(".0").lstrip("0") for value in values]


def _positions(own: Sequence[Any], theirs: Sequence[Any]) -> Any:
    rows = {key: row for row, key in enumerate(theirs)}
    unique = len(rows) == len(theirs) and len(set(own)) == len(own)
    return np.array([rows[key] for key in own], dtype=int) if unique and rows.keys() >= set(own) else None
