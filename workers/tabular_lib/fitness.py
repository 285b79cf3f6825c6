"""Refuse a later file whose categories are plainly others than training's. A few unseen ones get a note."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

import numpy as np

from .reader import Labels, Table, TableError, quote, swapped
from .shared import counted, listed
from .written import Written

REMEDY = (
    "Write the column as the training file did. If these values are right, train on rows like them, or "
    "with -p unchecked=NAME."
)
_CLOSED_SET = 10  # So few categories are likely to be all that there are.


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
            raise swapped(table, one, other, REMEDY)
    for name, new in strays.items():
        if _are_others([label.lower() for label in new], columns[name][2].words):
            raise TableError(
                f"{table.source}: column {quote(name)} holds {listed(map(quote, new), 4)}, but in training "
                f"it held {listed(map(quote, filter(None, columns[name][1])), 4)}. {REMEDY}"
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
