"""A table of text cells, as every file format is read."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from ..error import TableError as TableError
from ..shared import listed
from .format import Format

MAX_BYTES = 2 * 1024**3
SPACES = " \t\r\n\v\f\x1a\xa0\u2007\u2009\u202f\u3000\u200b\ufeff"
UNNAMED = "Unnamed: "


@dataclass
class Table:
    """Trimmed text under each column's name. An empty cell is "", never null."""

    source: str
    format: Format
    columns: dict[str, pa.ChunkedArray]
    lines: NDArray[np.int64]
    notes: list[str] = field(default_factory=list)
    dtypes: dict[str, str] = field(default_factory=dict)
    """For a format that has types: "str", or NumPy's name for the column's type."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def form(self) -> str:
        """The format, for a message."""
        return str(self.format)

    def find(self, name: str) -> str | None:
        """This file's spelling of a column's name, if exactly one column answers to it."""
        return find_name(name, self.columns)

    def require(self, name: str, purpose: str) -> str:
        found = self.find(name)
        if found is None:
            close = difflib.get_close_matches(name, self.columns, n=1)
            hint = f"Did you mean {quote(close[0])}?" if close else "Check the name and the header row."
            raise TableError(
                f"{self.source} has no column {quote(name)} ({purpose}). {hint} "
                f"Its columns are {listed(map(quote, self.columns), 30)}."
            )
        return found

    def where(self, rows: ArrayLike) -> str:
        """Row positions as an editor or a spreadsheet numbers them, such as "lines 4, 9"."""
        return numbered(
            "line" if self.format.delimiter else "row", self.lines[np.asarray(rows, int)].tolist()
        )

    def cell(self, name: str, row: int) -> str:
        """The start of a message about one cell."""
        value = self.columns[name][int(row)].as_py()
        return f"{self.source}, {self.where([row])}: column {quote(name)} holds {quote(value)}"


def check_size(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise TableError(
            f"{source} holds more than the limit of {MAX_BYTES / 1024**3:g} GiB, as this worker keeps the "
            "table in memory. Use a sample of it, or a worker that streams its data."
        )


def find_name(name: str, names: Collection[str]) -> str | None:
    if name in names:
        return name
    matches = [other for other in names if name_key(other) == name_key(name)]
    return matches[0] if len(matches) == 1 else None


def tidy(text: str) -> str:
    """A name on one line, without stray spaces, in one Unicode form."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\ufeff\u200b]", "", text)).split())


def name_key(name: str) -> str:
    """What two spellings of one name share: "Body Mass" is "body_mass"."""
    return re.sub(r"[ _-]+", "_", tidy(name).casefold())


def quote(text: str) -> str:
    """The user's text made safe and short for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def numbered(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'' if len(numbers) == 1 else 's'} {listed(map(str, numbers), 8)}"
