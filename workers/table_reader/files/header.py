"""Find the header among the first rows of a text file or a sheet."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .table import SPACES, name_key

HEAD_ROWS = 100

_GAPS = ("-", "--", "–", "—", ".", "nil", "inf", "#n/a", "<na>", "n.a.", "\\n")
_UNIT = re.compile(r"[(\[].{1,20}[)\]]|(?!n/?an?$|null$|none$|\?$)\D{1,6}", re.IGNORECASE)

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
    filled = [count_filled(cells) for _, cells in head]
    usual = sorted(count for count in filled if count)
    if not usual:
        return Header(0, 0.0, 0, 0)
    candidates = [index for index, count in enumerate(filled) if 2 * count > usual[len(usual) // 2]]
    first, *later = candidates
    if keys <= set(map(name_key, head[first][1])):
        later = []  # None can do better.
    # A row with a number, under one as full, is data even if it holds a wanted name as a value.
    candidates = [first, *(i for i in later if filled[i] > filled[first] or not _has_number(head[i][1]))]
    matches = {i: len(keys.intersection(map(name_key, head[i][1]))) for i in candidates}
    best = max(candidates, key=matches.__getitem__)
    width = len(head[best][1])
    below = [len(head[index][1]) == width for index in range(best, len(head)) if filled[index]]
    regularity = sum(below) / len(usual) if width > 1 or matches[best] else 0.0
    return Header(matches[best], regularity, width, best)


def is_units_row(cells: list[str], below: list[str]) -> bool:
    """Short words such as mm or (kg), only over the numbers of the next row."""
    pairs = [(cell.strip(SPACES), other) for cell, other in zip(cells, below, strict=False)]
    filled = [(cell, other) for cell, other in pairs if cell]
    if all(cell.lower() in _GAPS for cell, _ in filled):
        return False
    if len(filled) < 2 and not any(cell[0] in "([" for cell, _ in filled):
        return False
    over_numbers = all(re.fullmatch(r"[-+\d., ]*", other) for _, other in filled)
    any_number = any(other.strip() for _, other in filled)
    return over_numbers and any_number and all(_UNIT.fullmatch(cell) for cell, _ in filled)


def _has_number(cells: Iterable[str]) -> bool:
    return any(re.fullmatch(r"\s*-?\d[\d.,]*\s*", cell) for cell in cells)


def count_filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip(SPACES))
