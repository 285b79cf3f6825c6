"""Writes columns of predictions as CSV or Parquet."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from isorun.core.csv_cells import inert
from isorun.core.text import plain

if TYPE_CHECKING:
    from isorun.loader.predictions import Columns

_ROWS_AT_ONCE = 10_000


def printable(columns: Columns) -> Columns:
    """Remove the control characters that a terminal would obey."""
    from isorun.loader.predictions import is_text, text_array

    return [
        (plain(name), text_array(list(map(plain, values))) if is_text(values) else values)
        for name, values in columns
    ]


def write_file(columns: Columns, path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        from isorun.loader.predictions import to_frame

        to_frame(columns).to_parquet(path, index=False)
        return
    with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write_csv(columns, file)


def write_csv(columns: Columns, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_text(name) for name, _ in columns)
    for start in range(0, len(columns[0][1]), _ROWS_AT_ONCE):
        cells = [_cells(values[start : start + _ROWS_AT_ONCE]) for _, values in columns]
        writer.writerows(zip(*cells, strict=True))


def guarded(columns: Columns) -> list[str]:
    """The columns in which a CSV file gets an apostrophe before some text."""
    texts = ((name, values.tolist()) for name, values in columns if values.dtype.kind in "UO")
    return [name for name, cells in texts if any(inert(cell) != cell for cell in cells)]


def _text(value: str) -> str:
    # The writer quotes a line feed, but leaves a carriage return bare, where it would end the row.
    return str(inert(value)).replace("\r\n", "\n").replace("\r", "\n")


def _cells(values: Any) -> list[str]:
    """A number gets the fewest digits that read back as the same number."""
    if values.dtype.kind in "UO":
        return [_text(value) for value in values.tolist()]
    return ["" if text == "nan" else text for text in values.astype(str).tolist()]
