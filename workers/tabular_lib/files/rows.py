"""Find the table among the rows of a text file or a sheet: its header, its data, and what is neither."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from tabular_table import Table, TableError, name_key, numbered, quote, tidy

HEAD_ROWS = 100
MAX_COLUMNS = 20_000
UNNAMED = "Unnamed: "

_BLANK = "Skipped blank rows"
_CHUNK_CELLS = 200_000
_SPACES = " \t\r\n\v\f\x1a\xa0\u2007\u2009\u202f\u3000\u200b\ufeff"
# No-break spaces, and the full-width digits and signs of East Asian keyboards.
_PLAIN_FORMS = str.maketrans("\xa0\u202f０１２３４５６７８９．－＋", "  0123456789.-+")
_UNIT = re.compile(r"[(\[].{1,20}[)\]]|(?!n/?an?$|null$|none$|\?$)\D{1,6}", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A row's number in its file, and its cells."""


class Header(NamedTuple):
    """A guess at the header row. Of two guesses, the greater is the better."""

    matches: int
    regularity: float
    width: int
    position: int


def find_header(head: Sequence[Row], wanted: Sequence[str]) -> Header:
    """The first row with the most wanted names, among those too full to be a title."""
    keys = {name_key(name) for name in wanted}
    filled = [_filled(cells) for _, cells in head]
    usual = sorted(count for count in filled if count)
    if not usual:
        return Header(0, 0.0, 0, 0)
    candidates = [index for index, count in enumerate(filled) if 2 * count > usual[len(usual) // 2]]
    first, *later = candidates
    # A row with a number, under one as full, is data even if it holds a wanted name as a value.
    candidates = [first, *(i for i in later if filled[i] > filled[first] or not _has_number(head[i][1]))]
    matches = {index: len(keys.intersection(map(name_key, head[index][1]))) for index in candidates}
    best = max(candidates, key=matches.__getitem__)
    width = len(head[best][1])
    below = [len(head[index][1]) == width for index in range(best, len(head)) if filled[index]]
    regularity = sum(below) / len(usual) if width > 1 or matches[best] else 0.0
    return Header(matches[best], regularity, width, best)


def build_table(
    rows: Iterator[Row], wanted: Sequence[str], source: str, form: str, delimiter: str | None = None
) -> Table:
    head = list(islice(rows, HEAD_ROWS))
    header = find_header(head, wanted)
    if not header.width:
        raise TableError(f"{source} is empty, or its first {HEAD_ROWS} rows are. It needs a header and data.")
    body = _Body(head[header.position][1], source, "line" if delimiter else "row")
    for line, cells in head[: header.position]:
        body.remarks["Skipped text above the header" if _filled(cells) else _BLANK].append(line)
    if any(re.fullmatch(r"\s*-?\d+[.,]\d+\s*", cell) for cell in body.header):
        body.remarks["Taken as the header, though it looks like data"].append(head[header.position][0])
    below = head[header.position + 1 :]
    if len(below) > 1 and _filled(below[1][1]) and _is_units_row(below[0][1], below[1][1]):
        body.remarks["Skipped a row of units"].append(below.pop(0)[0])
    cells_by_column = _transpose(body.data(chain(below, rows)), len(body.header))
    notes = [f"{what}: {numbered(body.unit, sorted(lines))}." for what, lines in body.remarks.items()]
    return Table(
        source, form, name_columns(body.header, cells_by_column, source), body.lines, delimiter, notes
    )


def name_columns(header: Sequence[str], cells: Sequence[pa.Array], source: str) -> dict[str, pa.Array]:
    """Pair names with trimmed cells, leaving out columns that have neither."""
    if len(header) > MAX_COLUMNS:
        raise TableError(f"{source} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}. Remove some.")
    names = [tidy(name) for name in header]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise TableError(
                f"{source} has {count} columns named {quote(name)}. Give each its own name, "
                "or add a header row if the file has none."
            )
    columns = {}
    for index, (name, column) in enumerate(zip(names, cells, strict=True)):
        column = _clean(column)
        if name or pc.any(pc.not_equal(column, "")).as_py():
            columns[name or f"{UNNAMED}{index}"] = column
    return columns


def _clean(column: pa.Array) -> pa.Array:
    column = pc.utf8_trim(column, _SPACES)
    if pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        return column
    cells = (unicodedata.normalize("NFC", cell).translate(_PLAIN_FORMS) for cell in column.to_pylist())
    return pa.array(cells, pa.large_string())


def _is_units_row(cells: list[str], below: list[str]) -> bool:
    """Short words such as mm or (kg), only over the numbers of the next row."""
    pairs = [(cell.strip(_SPACES), other) for cell, other in zip(cells, below, strict=False)]
    filled = [(cell, other) for cell, other in pairs if cell]
    if len(filled) < 2 and not any(cell[0] in "([" for cell, _ in filled):
        return False
    over_numbers = all(re.fullmatch(r"[-+\d., ]*", other) for _, other in filled)
    any_number = any(other.strip() for _, other in filled)
    return over_numbers and any_number and all(_UNIT.fullmatch(cell) for cell, _ in filled)


class _Body:
    """Sorts the rows under a header into data and the rest, and records every row that it leaves out."""

    def __init__(self, header: list[str], source: str, unit: str) -> None:
        self.header = header
        self.source = source
        self.unit = unit
        self.lines: list[int] = []
        self.remarks: defaultdict[str, list[int]] = defaultdict(list)

    def data(self, rows: Iterable[Row]) -> Iterator[list[str]]:
        """A row that looks like a footer is held back until a row of data shows that it is none."""
        names = [cell.strip(_SPACES) for cell in self.header]
        held: list[Row] = []
        after_gap = False
        totals: set[str] = set()
        for line, cells in rows:
            first = next(filter(None, (cell.strip(_SPACES) for cell in cells)), "")
            # A word that comes again is a value of the data.
            if is_total := bool(_TOTAL.fullmatch(first)) and first not in totals:
                totals.add(first)
            if not first:
                self.remarks[_BLANK].append(line)
            elif cells[0].strip(_SPACES) == names[0] and [cell.strip(_SPACES) for cell in cells] == names:
                self.remarks["Skipped a repeat of the header"].append(line)
            elif len(cells) == 1 < len(names) and first.startswith(("#", "```")):
                self.remarks["Skipped comments"].append(line)
            elif is_total or self._is_remark(cells, after_gap or bool(held)):
                held.append((line, cells))
            else:
                yield from (self._fit(*row) for row in held)
                held.clear()
                yield self._fit(line, cells)
            after_gap = not first
        for line, _ in held:
            self.remarks["Skipped a total or a note below the table"].append(line)

    def _is_remark(self, cells: list[str], set_apart: bool) -> bool:
        """Words alone in a row, and not laid out as the data is."""
        if len(self.header) < 2 or not (set_apart or len(cells) == 1):
            return False
        return _filled(cells) == 1 and " " in "".join(cells).strip(_SPACES)

    def _fit(self, line: int, cells: list[str]) -> list[str]:
        width = len(self.header)
        self.lines.append(line)
        if len(cells) == width:
            return cells
        if _filled(cells[width:]):
            raise TableError(
                f"{self.source}, {self.unit} {line}: this row has {len(cells)} cells, but the header has "
                f"{width}. Put quotes around any value that holds the separator, or name every column."
            )
        if len(cells) < _filled(self.header) and self.unit == "line":
            self.remarks["Rows shorter than the header, whose last cells count as missing"].append(line)
        return cells[:width] + [""] * (width - len(cells))


def _has_number(cells: Iterable[str]) -> bool:
    return any(re.fullmatch(r"\s*-?\d[\d.,]*\s*", cell) for cell in cells)


def _filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip(_SPACES))


def _transpose(rows: Iterator[list[str]], width: int) -> list[pa.Array]:
    """In chunks, since a cell takes several times the memory as a Python string."""
    parts: list[list[pa.Array]] = [[] for _ in range(width)]
    while chunk := list(islice(rows, max(100, _CHUNK_CELLS // width))):
        for part, cells in zip(parts, zip(*chunk, strict=True), strict=True):
            part.append(pa.array(cells, pa.large_string()))
    return [pa.chunked_array(part, pa.large_string()).combine_chunks() for part in parts]
