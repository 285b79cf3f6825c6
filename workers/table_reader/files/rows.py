"""Sort the rows of a text file or a sheet into the header, the data, and what is neither."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..options import ReadOptions
from .format import Format
from .header import HEAD_ROWS, Row, count_filled, find_header, is_units_row
from .table import SPACES, UNNAMED, Table, TableError, numbered, quote, tidy

MAX_COLUMNS = 20_000

_BLANK = "Skipped blank rows"
_CHUNK_CELLS = 200_000
_ASCII_SPACES = "".join(filter(str.isascii, SPACES))
# No-break spaces, and the full-width digits and signs of East Asian keyboards.
_PLAIN_FORMS = str.maketrans("\xa0\u202f０１２３４５６７８９．－＋", "  0123456789.-+")
_TOTAL_WORDS = (
    "total",
    "totals",
    "subtotal",
    "subtotals",
    "grand total",
    "grand totals",
    "sum",
    "summe",
    "gesamt",
)
TOTALS = frozenset(word + end for word in _TOTAL_WORDS for end in ("", ":"))


class TableBuilder:
    """Collects the data under a header, and records every row that it leaves out."""

    def __init__(
        self, rows: Iterator[Row], wanted: Sequence[str], source: str, unit: str, options: ReadOptions
    ) -> None:
        """Start from the file's first rows. `unit` is what its rows are called: "line" or "row"."""
        head, header = list(islice(rows, HEAD_ROWS)), options.header
        found = find_header(head, wanted if header else ())
        if not found.width:
            raise TableError(
                f"{source} is empty, or its first {HEAD_ROWS} rows are. It needs a header and data."
            )
        if found.width > MAX_COLUMNS:
            raise _too_wide(found.width, source)
        if options.every_row and not header:  # A sparse first row is no title.
            position = next(n for n, (_, cells) in enumerate(head) if len(cells) == found.width)
            found = found._replace(position=position)
        self.width, self._every_row, self._known = found.width, options.every_row, options.known
        self._source, self._unit, self._has_header = source, unit, header
        self._names = [cell.strip(SPACES) for cell in head[found.position][1]]
        self._parts: list[list[pa.Array]] = [[] for _ in range(self.width)]
        self._lines: list[NDArray[np.int64]] = [np.empty(0, np.int64)]
        self._remarks: defaultdict[str, list[int]] = defaultdict(list)
        self._footer: list[Row] = []
        self._totals: set[str] = set()
        self._after_gap = False
        for line, cells in head[: found.position]:
            self._remarks["Skipped text above the header" if count_filled(cells) else _BLANK].append(line)
        below = head[found.position + header :]
        if header and any(re.fullmatch(r"-?\d+[.,]\d+", name) for name in self._names):
            self._remarks["Taken as the header, though it looks like data"].append(head[found.position][0])
        top = [cells for _, cells in below[:2]]
        if header and len(top) > 1 and is_units_row(*top) and _first(top[0]).lower() not in self._known:
            self._remarks["Skipped a row of units"].append(below.pop(0)[0])
        self.add_rows(chain(below, rows))

    def add_rows(self, rows: Iterable[Row]) -> None:
        """In chunks, since a cell takes several times the memory as a Python string."""
        data = self._data(rows)
        while chunk := list(islice(data, max(100, _CHUNK_CELLS // self.width))):
            lines, cells = zip(*chunk, strict=True)
            columns = [clean(pa.array(column, pa.string())) for column in zip(*cells, strict=True)]
            self._append(columns, np.array(lines))

    def add_columns(self, columns: list[pa.Array], first_line: int) -> bool:
        """Add a block of rows at once, unless one of them may not be data."""
        columns = [clean(column) for column in columns]
        if self._footer or self._after_gap or not self._is_all_data(columns):
            return False
        self._append(columns, first_line + np.arange(len(columns[0])))
        return True

    def table(self, format: Format) -> Table:
        # In a sheet, and around a note, empty rows at the end are only space.
        if (
            self._footer
            and self._unit == "line"
            and not any(count_filled(cells) for _, cells in self._footer)
        ):
            self._append(
                [pa.array([""] * len(self._footer))] * self.width, np.array([n for n, _ in self._footer])
            )
        else:
            for line, cells in self._footer:
                self._remarks[
                    "Skipped a total or a note below the table" if _first(cells) else _BLANK
                ].append(line)
        notes = [f"{what}: {numbered(self._unit, sorted(lines))}." for what, lines in self._remarks.items()]
        names = self._names if self._has_header else [str(number + 1) for number in range(self.width)]
        columns = name_columns(names, self._parts, self._source)
        return Table(self._source, format, columns, np.concatenate(self._lines), notes)

    def _append(self, columns: list[pa.Array], lines: NDArray[np.int64]) -> None:
        self._lines.append(lines)
        for part, column in zip(self._parts, columns, strict=True):
            part.append(column)

    def _is_all_data(self, columns: list[pa.Array]) -> bool:
        """False if a row is blank, or begins as a total or the header does."""
        open_rows = None  # Those with only empty cells so far.
        for column, name in zip(columns, self._names, strict=True):
            cells = column if open_rows is None else pc.filter(column, open_rows)
            if self._has_header and name and pc.any(pc.equal(cells, name)).as_py():
                return False
            if _characters(cells).max(initial=0) >= ord("A"):
                totals = pc.unique(pc.filter(cells, pc.is_in(pc.ascii_lower(cells), pa.array(TOTALS))))
                if not self._totals.issuperset(totals.to_pylist()):
                    return False
            empty = pc.equal(column, "")
            open_rows = empty if open_rows is None else pc.and_(open_rows, empty)
            if not pc.any(open_rows).as_py():  # `true_count` can crash in PyArrow 15.
                return True
        return False

    def _data(self, rows: Iterable[Row]) -> Iterator[Row]:
        """A row that looks like a footer is held back until a row of data shows that it is none."""
        for line, cells in rows:
            first = _first(cells)
            known = first.lower() in self._known
            # A word that comes again is a value of the data.
            if is_total := first.lower() in TOTALS and first not in self._totals:
                self._totals.add(first)
            if not first:
                if self._every_row and (self._unit == "row" or len(cells) >= self.width or self.width == 1):
                    self._footer.append((line, cells or [""]))
                else:
                    self._remarks[_BLANK].append(line)
            elif self._is_header(cells):
                self._remarks["Skipped a repeat of the header"].append(line)
            elif not known and len(cells) == 1 < self.width and first.startswith(("#", "```")):
                self._remarks["Skipped comments"].append(line)
            elif not known and (is_total or self._is_remark(cells)):
                self._footer.append((line, cells))
            else:
                yield from (self._fit(*row) for row in self._footer)
                self._footer.clear()
                yield self._fit(line, cells)
            self._after_gap = not first

    def _is_header(self, cells: list[str]) -> bool:
        begins_alike = self._has_header and cells[0].strip(SPACES) == self._names[0]
        return begins_alike and [cell.strip(SPACES) for cell in cells] == self._names

    def _is_remark(self, cells: list[str]) -> bool:
        """Words alone in a row, and not laid out as the data is."""
        if self.width < 2 or not (self._after_gap or self._footer or len(cells) == 1):
            return False
        return count_filled(cells) == 1 and " " in "".join(cells).strip(SPACES)

    def _fit(self, line: int, cells: list[str]) -> Row:
        if len(cells) == self.width:
            return line, cells
        if count_filled(cells[self.width :]):
            raise TableError(
                f"{self._source}, {self._unit} {line}: this row has {len(cells)} cells, but the "
                f"{'header' if self._has_header else 'first row'} has {self.width}. Put quotes around any "
                "value that holds the separator, or name every column."
            )
        if len(cells) < count_filled(self._names) and self._unit == "line":
            self._remarks["Rows shorter than the header, whose last cells count as missing"].append(line)
        return line, cells[: self.width] + [""] * (self.width - len(cells))


def name_columns(
    header: Sequence[str], parts: Sequence[list[pa.Array]], source: str
) -> dict[str, pa.ChunkedArray]:
    """Pair names with cells, leaving out columns that have neither."""
    if len(header) > MAX_COLUMNS:
        raise _too_wide(len(header), source)
    names = [tidy(name) for name in header]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise TableError(
                f"{source} has {count} columns named {quote(name)}. Give each its own name, "
                "or give -p header=false if the file has no header row."
            )
    columns = {}
    for index, (name, part) in enumerate(zip(names, parts, strict=True)):
        column = pa.chunked_array(part, pa.string())
        if name or pc.any(pc.not_equal(column, "")).as_py():
            columns[name or f"{UNNAMED}{index}"] = column
    return columns


def clean(cells: pa.Array) -> pa.Array:
    """Trim the cells, and give accents and digits one form."""
    characters = _characters(cells)
    if characters.max(initial=0) < 128:
        return pc.ascii_trim(cells, _ASCII_SPACES) if characters.min(initial=255) <= ord(" ") else cells
    encoded = pc.utf8_trim(cells, SPACES).dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    plain = [t if t.isascii() else unicodedata.normalize("NFC", t).translate(_PLAIN_FORMS) for t in texts]
    return pa.array(plain, pa.string()).take(encoded.indices)


def _first(cells: list[str]) -> str:
    return next(filter(None, (cell.strip(SPACES) for cell in cells)), "")


def _characters(cells: pa.Array) -> NDArray[np.uint8]:
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)


def _too_wide(width: int, source: str) -> TableError:
    return TableError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Remove some.")
