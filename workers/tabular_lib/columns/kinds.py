"""Decide what a column holds. The whole file decides, so that every fold reads it alike."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from tabular_rows import UNNAMED
from tabular_table import name_key, quote
from tabular_values import Mask, Values

NUMBER, DATE, CATEGORY, TEXT, ID_LIKE, UNUSED = "number", "date", "category", "text", "id-like", "unused"

_MOSTLY = 0.8
_FEW = 10


class Verdict(NamedTuple):
    kind: str
    reason: str = ""


def judge(values: Values, name: str) -> Verdict:
    """A column that is mostly numbers or dates is judged so, and its other cells are refused later."""
    if name.startswith((UNNAMED, "__index_level_")):
        return Verdict(UNUSED, "no name")
    present = ~values.missing(name)
    cells = values.table.columns[name].filter(present)
    distinct = pc.count_distinct(cells).as_py()
    if distinct == 0:
        return Verdict(UNUSED, "empty")
    if distinct == 1 and present.all():
        return Verdict(UNUSED, "one value")
    unique = distinct == len(cells) > 1
    if (
        is_id_name(name)
        and unique
        and not pc.any(pc.match_substring_regex(cells, r"^-?\d+[.,]\d*[1-9]")).as_py()
    ):
        return Verdict(ID_LIKE)
    numbers = values.are_numbers(name)
    if numbers.any() and has_leading_zeros(values, name):
        return (
            Verdict(ID_LIKE) if _rarely_repeats(distinct, len(cells)) else Verdict(CATEGORY, "leading zeros")
        )
    if is_mostly(values, name, numbers):
        return _judge_numbers(values, name, numbers)
    if is_mostly(values, name, values.are_dates(name)):
        return Verdict(DATE)
    if _rarely_repeats(distinct, len(cells)):
        words = pc.mean(pc.list_value_length(pc.utf8_split_whitespace(cells))).as_py()
        return Verdict(TEXT if words >= 2.5 else ID_LIKE)
    if 2 * numbers.sum() > len(cells):
        stray = values.table.columns[name][int((present & ~numbers).argmax())].as_py()
        return Verdict(CATEGORY, f"{quote(stray)} is not a number")
    return Verdict(CATEGORY)


def is_id_name(name: str) -> bool:
    """Such names as id, customer_id, ID number and PassengerId, but not paid or humid."""
    word = re.search(r"(^|[_.])(id|uuid|guid)($|_)|^(index|row|key)$", name_key(name))
    return bool(word or re.search(r"[a-z](Id|ID)$", name))


def has_leading_zeros(values: Values, name: str) -> bool:
    """Digits that are a code, such as a postcode, rather than an amount."""
    cells = values.table.columns[name]
    padded = pc.any(pc.match_substring_regex(cells, r"^0\d+$")).as_py()
    return bool(padded and not pc.any(pc.match_substring_regex(cells, r"\d[.,]\d")).as_py())


def is_mostly(values: Values, name: str, readable: Mask) -> bool:
    """Whether any unreadable cells are slips, as against the "3+" that makes 0, 1, 2, 3+ categories."""
    present = np.count_nonzero(~values.missing(name, quantity=True))
    if not readable.any() or readable.sum() < _MOSTLY * present:
        return False
    cells = values.table.columns[name].filter(readable)
    varied = pc.count_distinct(cells).as_py() > min(_FEW, len(cells) / 2)
    return bool(varied or readable.sum() == present)


def _rarely_repeats(distinct: int, count: int) -> bool:
    return distinct > _FEW and distinct > 0.8 * count


def _judge_numbers(values: Values, name: str, numbers: Mask) -> Verdict:
    cells = values.table.columns[name].filter(numbers)
    if pc.all(pc.match_substring_regex(cells, r"^\d+([.,]0+)?$")).as_py() and is_id_name(name):
        repeats = not _rarely_repeats(pc.count_distinct(cells).as_py(), len(cells))
        return Verdict(CATEGORY, "named as an id") if repeats else Verdict(ID_LIKE)
    first = cells[0].as_py()
    if first in ("0", "1") and len(cells) == len(numbers) > _FEW:
        counting = enumerate(cells, start=int(first))
        if all(cell.as_py() == str(number) for number, cell in counting):
            return Verdict(UNUSED, "counts the rows")
    return Verdict(NUMBER)
