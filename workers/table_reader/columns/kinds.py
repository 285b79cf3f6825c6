"""Decide what a column holds. The whole file decides, so that every fold reads it alike."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..files.table import UNNAMED, name_key, quote
from . import units
from .dates import from_serial
from .numbers import Floats, Mask, matching
from .times import HHMM, parse_times
from .values import Values

NUMBER, DATE, CATEGORY, TEXT, ID_LIKE, UNUSED = "number", "date", "category", "text", "id-like", "unused"
TIME, MEASURE = "clock time or duration", "amount with a unit"

_MOSTLY = 0.8
_FEW = 10
_SAMPLE = 10_000
_DATE_WORDS = "date|datetime|timestamp|datum|fecha|dob|birthday|дата|日付|日期"


class Verdict(NamedTuple):
    kind: str
    reason: str = ""


ROW_COUNT = Verdict(UNUSED, "counts the rows")
CONSTANT = Verdict(UNUSED, "one value")


def judge(values: Values, name: str) -> Verdict:
    """A column that is mostly numbers or dates is judged so, and its other cells are refused later."""
    if name.startswith((UNNAMED, "__index_level_")):
        return Verdict(UNUSED, "no name")
    present, numbers = ~values.missing(name), values.are_numbers(name)
    count = np.count_nonzero(present)
    if count == 0:
        return Verdict(UNUSED, "empty")
    if present.all() and not _varies(values, name):
        return CONSTANT
    if is_id_name(name) and _distinct(values, name, present) == count > 1 and not _has_fraction(values, name):
        return Verdict(ID_LIKE)
    if not values.plain(name) and _are_measures(values, name):
        return Verdict(MEASURE)
    if numbers.any() and has_leading_zeros(values, name):
        if _are_clock_digits(values, name):
            return Verdict(TIME)
        return (
            Verdict(ID_LIKE) if _rarely_repeats(values, name, present) else Verdict(CATEGORY, "leading zeros")
        )
    if is_mostly(values, name, numbers):
        return _judge_numbers(values, name, numbers)
    if _are_times(values, name):
        return Verdict(TIME)
    dates = values.are_dates(name)
    if is_mostly(values, name, dates) or (
        dates.any() and is_mostly(values, name, dates | _serial(values, name))
    ):
        return Verdict(DATE)
    if _rarely_repeats(values, name, present):
        rows = np.flatnonzero(present)[:: 1 + count // _SAMPLE]
        cells = values.distinct(name).names.take(values.distinct(name).codes[rows])
        words = pc.mean(pc.list_value_length(pc.utf8_split_whitespace(cells))).as_py()
        return Verdict(TEXT if words >= 2.5 else ID_LIKE)
    if 2 * numbers.sum() > count:
        stray = values.table.columns[name][int((present & ~numbers).argmax())].as_py()
        return Verdict(CATEGORY, f"{quote(stray)} is not a number")
    return Verdict(CATEGORY)


def is_id_name(name: str) -> bool:
    """Such names as id, customer_id, ID number and PassengerId, but not paid or humid."""
    word = re.search(r"(^|[_.])(id|uuid|guid)($|_)|^(index|row|key)$", name_key(name))
    return bool(word or re.search(r"[a-z](Id|ID)$", name))


def has_leading_zeros(values: Values, name: str) -> bool:
    """Digits that are a code, such as a postcode, rather than an amount."""
    plain = values.plain(name)
    if plain and len(plain) == 1:
        return False
    cells = values.table.columns[name] if plain else values.distinct(name).names
    zeros = pc.unique(pc.filter(cells, pc.starts_with(cells, "0")))
    return bool(matching(zeros, r"^0\d+$").any() and not matching(cells, r"\d[.,]\d").any())


def is_mostly(values: Values, name: str, readable: Mask) -> bool:
    """Whether any unreadable cells are slips, as against the "3+" that makes 0, 1, 2, 3+ categories."""
    present, count = np.count_nonzero(~values.missing(name, quantity=True)), np.count_nonzero(readable)
    if not count or count < _MOSTLY * present:
        return False
    return bool(count == present or _distinct(values, name, readable) > min(_FEW, count / 2))


def _present(values: Values, name: str) -> pa.Array:
    """The distinct cells that are not missing."""
    cells = values.distinct(name)
    used = np.bincount(cells.codes[~values.missing(name, quantity=True)], minlength=len(cells.names))
    return pc.filter(cells.names, used > 0)


def _first_have_digits(values: Values, name: str) -> bool:
    """A quick way past columns of words."""
    return bool(matching(values.distinct(name).names[:5], r"^[-+]?\d").any())


def _are_times(values: Values, name: str) -> bool:
    """Every cell is one. 10.11.12 could be a date too, and a size such as 5M or 6S is no duration."""
    if not _first_have_digits(values, name) or values.are_dates(name).sum() * 2 > len(values.table):
        return False
    cells = _present(values, name)
    return not (matching(cells, r"^\d+[A-Za-z]$").all() or np.isnan(parse_times(cells)).any())


def _are_clock_digits(values: Values, name: str) -> bool:
    """0307 and 2107, spread over the day as codes that count up are not."""
    cells = _present(values, name)
    if is_id_name(name) or len(cells) <= 2 * _FEW or not matching(cells, HHMM).all():
        return False
    hours = {cell[:2] for cell in cells.to_pylist()}
    minutes = {cell[2:] for cell in cells.to_pylist()}
    return len(hours) > 6 and (minutes == {"00"} or max(minutes) > "31" or "00" in minutes)


def _are_measures(values: Values, name: str) -> bool:
    """Amounts of one thing, in more sizes than the few that are better as categories, such as 4G and 5G."""
    if len(values.distinct(name).names) <= _FEW or not _first_have_digits(values, name):
        return False
    first = values.distinct(name).names[:30]
    return _measure_one_thing(pc.filter(first, matching(first, r"\d"))) and _measure_one_thing(
        _present(values, name)
    )


def _measure_one_thing(cells: pa.Array) -> bool:
    amounts, endings = units.split(cells)
    measured = {(units.measure(unit) or [None])[0] for unit in pc.unique(endings).to_pylist()}
    if None in measured or len(measured) != 1 or not matching(amounts, r"^[-+]?\d[\d.,]*$").all():
        return False
    return measured != {units.COUNT} or bool(2 * matching(cells, r"[A-Za-z+]$").sum() > len(cells))


def _varies(values: Values, name: str) -> bool:
    cells = values.table.columns[name]
    return len(pc.unique(cells[:100])) > 1 or len(values.distinct(name).names) > 1


def _distinct(values: Values, name: str, rows: Mask) -> int:
    if values.plain(name) and np.abs(numbers := values.any_reading(name)[rows]).max() < 2**53:
        return 1 + int(np.count_nonzero(np.diff(np.sort(numbers))))  # Far quicker than hashing the text.
    return int(np.count_nonzero(np.bincount(values.distinct(name).codes[rows])))


def _rarely_repeats(values: Values, name: str, rows: Mask) -> bool:
    return _distinct(values, name, rows) > max(_FEW, 0.8 * np.count_nonzero(rows))


def _has_fraction(values: Values, name: str) -> bool:
    if len(values.plain(name) or ()) > 1 and not (values.any_reading(name) % 1 > 0).any():
        return False
    return bool(matching(values.distinct(name).names, r"^-?\d+[.,]\d*[1-9]").any())


def _serial(values: Values, name: str) -> Mask:
    """The cells that could be a spreadsheet's dates."""
    return ~np.isnan(from_serial(values.any_reading(name)))


def _judge_numbers(values: Values, name: str, numbers: Mask) -> Verdict:
    if is_id_name(name):
        cells = values.distinct(name)
        if matching(cells.names, r"^\d+([.,]0+)?$")[cells.codes[numbers]].all():
            rare = _rarely_repeats(values, name, numbers)
            return Verdict(ID_LIKE) if rare else Verdict(CATEGORY, "named as an id")
    words = name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    named_as_date = re.search(rf"(^|[_.])({_DATE_WORDS})($|[_.])|.[_.](at|on)$|^day$", words)
    if named_as_date and not re.search(r"(^|_)to_date", words) and _serial(values, name)[numbers].all():
        return Verdict(DATE)
    return (
        ROW_COUNT
        if _counts_up(values.any_reading(name)) and len(values.plain(name) or ()) > 1
        else Verdict(NUMBER)
    )


def _counts_up(numbers: Floats) -> bool:
    return bool(len(numbers) > _FEW and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())
