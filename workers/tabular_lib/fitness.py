"""Refuse a later file whose values are plainly of another kind than training's. A few odd ones get a note."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from .reader import DATE, DAY, Floats, Labels, Table, TableError, quote
from .shared import counted, listed
from .written import Written

_REMEDY = (
    "Write the column as the training file did. If these values are right, train on rows like them, or "
    "with -p unchecked=NAME."
)
_CODES = [sign * (10.0**digits - 1) for digits in range(2, 10) for sign in (1, -1)]  # -99, 999 and so on.
_FEWEST = 3
_CLOSED_SET = 10  # So few categories are likely to be all that there are.


def check_amounts(table: Table, columns: Mapping[str, tuple[Floats, Written, str]]) -> None:
    """`columns` has the values, the record and the kind of each column of numbers or dates."""
    strays = [name for name, (column, written, _) in columns.items() if _share_within(column, written) < 0.2]
    for one, other in combinations(strays[:100], 2):
        if all(_share_within(columns[a][0], columns[b][1]) > 0.8 for a, b in ((one, other), (other, one))):
            raise _swapped(table, one, other)
    for name, (column, written, kind) in columns.items():
        odd, absurd = (_far(column, written, kind, times) for times in (5, 100))
        codes = np.isin(column, _CODES) & (odd | ((column < 0) & (written.low >= 0)))
        if not (odd := odd | codes).any():
            continue
        count, rows, known = np.count_nonzero(odd), np.flatnonzero(odd), np.count_nonzero(~np.isnan(column))
        absurd_rows, code_rows = np.count_nonzero(absurd | codes), np.count_nonzero(codes)
        coded = code_rows >= max(_FEWEST, 0.05 * known)
        if coded or 2 * absurd_rows >= known or (count >= _FEWEST and 2 * count > known):
            remedy = (
                "If that stands for a missing value, leave those cells empty. " * bool(code_rows) + _REMEDY
            )
            raise TableError(
                f"{table.cell(name, (np.flatnonzero(codes) if coded else rows)[0])}, but in training it ran "
                f"{_range(written, kind)}. {count:,} of its {known:,} values are as far off. {remedy}"
            )
        table.notes.append(
            f"In {quote(name)}, which in training ran {_range(written, kind)}, values are far off: "
            f"{table.where(rows)}."
        )


def check_labels(
    table: Table, columns: Mapping[str, tuple[Labels, Sequence[str], Written]], key: Callable[[str], str]
) -> None:
    """`columns` has the values, the fold's levels and the record of each column of categories."""
    strays = {}
    for name, (column, levels, written) in columns.items():
        unknown = column.counts(np.flatnonzero(column.positions(levels, key) < 0))
        unknown.pop("", None)
        if not unknown:
            continue
        rows, names = counted(sum(unknown.values()), "row"), listed(map(quote, sorted(unknown)))
        table.notes.append(f"In {quote(name)}, unknown values are ignored ({rows}): {names}.")
        new = [label for label in unknown if label.lower() not in written.words]
        present = len(column) - column.counts().get("", 0)
        if written.checked and sum(map(unknown.__getitem__, new)) >= 0.8 * present:
            strays[name] = new
    for one, other in combinations(list(strays)[:100], 2):
        pairs = ((one, other), (other, one))
        if all(
            np.mean([label.lower() in columns[b][2].words for label in strays[a]]) > 0.5 for a, b in pairs
        ):
            raise _swapped(table, one, other)
    for name, new in strays.items():
        if _are_others([label.lower() for label in new], columns[name][2].words):
            raise TableError(
                f"{table.source}: column {quote(name)} holds {listed(map(quote, new), 4)}, but in training "
                f"it held {listed(map(quote, filter(None, columns[name][1])), 4)}. {_REMEDY}"
            )


def _swapped(table: Table, one: str, other: str) -> TableError:
    return TableError(
        f"{table.source}: the columns {quote(one)} and {quote(other)} seem to be swapped, as each has the "
        "values that the other had in training. Correct the header or the order of the columns."
    )


def _are_others(new: Sequence[str], words: Sequence[str]) -> bool:
    """Whether these are another way to name things, as against new shops, months or countries."""
    shapes, new_shapes = ({_shape(word) for word in each} for each in (words, new))
    if shapes.isdisjoint(new_shapes) and (len(new) > 1 or "9" in shapes | new_shapes):
        return True
    if all("9" in shape for shape in new_shapes) or len(words) > _CLOSED_SET:
        return False
    # M and male.
    abbreviated = len(words) <= 5 and all(any(a.startswith(b) or b.startswith(a) for b in words) for a in new)
    return abbreviated or len(new) >= max(2, len(words) / 2)


def _shape(name: str) -> str:
    """Tells a number, a code with digits, a code of letters, and words apart."""
    if re.search(r"\d", name):
        return "a9" if re.search(r"[^\W\d]", name) else "9"
    return "code" if len(name) <= 3 and name.isascii() else "words"


def _far(column: Floats, written: Written, kind: str, times: float) -> NDArray[np.bool_]:
    """Numbers that are so many `times` too large or small. Dates get that many spans, or decades, of room."""
    if kind == DATE:
        room = min(times, 10) * max(written.high - written.low, 3650 * DAY)
        return np.asarray((column < written.low - room) | (column > written.high + room))
    sizes, largest = np.abs(column), max(written.high, -written.low)
    small = (sizes > 0) & (sizes < written.smallest / times) & (written.low > 0 or times < 100)
    return np.asarray((sizes > times * largest) | small) & (largest > 0)


def _share_within(column: Floats, written: Written) -> float:
    known = column[~np.isnan(column)]
    return float(np.mean((known >= written.low) & (known <= written.high))) if len(known) > 1 else 0.5


def _range(written: Written, kind: str) -> str:
    if kind == DATE:
        return "from {} to {}".format(*np.array([written.low, written.high]).astype("M8[s]").astype("M8[D]"))
    if "%" in written.units:
        return f"from about {written.low * 100:g}% to {written.high * 100:g}%"
    return f"from about {written.low:g} to {written.high:g}"
