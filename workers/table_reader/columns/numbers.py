"""Read cells as numbers, with a decimal point and with a decimal comma."""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..options import DECIMALS

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

UNIT = r"[$€£¥₹%]|USD|EUR|GBP|CHF"

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GAP = " '’\xa0\u2009\u202f"
_LARGEST = 1e150  # The square of a larger number, and so any variance, would overflow.


def matching(cells: pa.Array | pa.ChunkedArray, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(cells, pattern), bool)


def parse_plain(column: pa.ChunkedArray, gaps: pa.Array, numeric_gaps: bool) -> dict[str, Floats] | None:
    """The quick way, for a column of bare numbers and `gaps`: the readings that fit every cell.

    None means that `parse_numbers` must look at the column. `numeric_gaps`: a gap may look like a number.
    """
    # A cast that fails still reads every cell, so the first few are tried alone.
    words = set(gaps.to_pylist())
    first = [cell for cell in column[:30].to_pylist() if cell]
    numbers = [cell for cell in first if cell.lower() not in words]
    for way, mark in zip(DECIMALS, ".,", strict=True):
        if _cast_chunk(pa.array(numbers, pa.string()), mark) is None:
            continue
        if (values := _cast(column, mark, gaps, numeric_gaps or len(numbers) < len(first))) is None:
            continue
        marked = next((chunk for chunk in column.chunks if _holds(chunk, mark)), None)
        if marked is None:
            return dict.fromkeys(DECIMALS, values)
        # One such as 0.5 shows that the mark does not separate thousands.
        could_group = re.compile(rf"[-+]?[1-9]\d?\d?[{mark}]\d{{3}}").fullmatch
        cells = numbers if any(mark in cell for cell in numbers) else _with(marked, mark)[:200].to_pylist()
        if any(mark in cell and cell.lower() not in words and not could_group(cell) for cell in cells):
            return {way: values}
    return None


def parse_numbers(cells: pa.Array) -> dict[str, Floats]:
    """Each cell's value in either convention; NaN where it has none."""
    chosen = matching(cells, rf"^([-+−–().,\deE{_GAP}]|{UNIT})+$")
    cells = pc.filter(cells, chosen)
    divisors = np.where(np.asarray(pc.ends_with(cells, "%"), bool), 100, 1)
    if matching(cells, r"[^-+.,\deE]|-$").any():
        cells = _undecorate(cells)
    readings = {way: np.full(len(chosen), np.nan) for way in DECIMALS}
    for way, decimal, thousands in (("point", ".", ","), ("comma", ",", ".")):
        readings[way][chosen] = _parse_with(cells, decimal, thousands) / divisors
    return readings


def _cast(column: pa.ChunkedArray, mark: str, gaps: pa.Array, has_words: bool) -> Floats | None:
    """Looking up words such as NA is slow, so it starts only once a cell that is not empty has failed."""
    values, start = np.full(len(column), np.nan), 0
    for chunk in column.chunks:
        known = np.asarray(pc.binary_length(chunk)) > 0
        if (
            has_words
            or (part := _cast_chunk(chunk if known.all() else pc.filter(chunk, known), mark)) is None
        ):
            has_words, known = True, ~np.asarray(pc.is_in(pc.ascii_lower(chunk), gaps), bool)
            if (part := _cast_chunk(pc.filter(chunk, known), mark)) is None:
                return None
        values[start : start + len(chunk)][slice(None) if len(part) == len(chunk) else known] = part
        start += len(chunk)
    return values


def _cast_chunk(cells: pa.Array, mark: str) -> Floats | None:
    if mark == ",":
        if _holds(cells, "."):
            return None
        cells = pc.replace_substring(cells, ",", ".")
    with suppress(pa.ArrowInvalid):
        values: Floats = cells.cast(pa.float64()).to_numpy()
        if np.abs(values).max(initial=0) <= _LARGEST:
            return values
    return None


def _holds(cells: pa.Array, mark: str) -> bool:
    return mark.encode() in bytes(cells.buffers()[2] or b"") and bool(
        len(_with(cells[:30], mark) or _with(cells, mark))
    )


def _with(cells: pa.Array, mark: str) -> pa.Array:
    return cells.filter(pc.match_substring(cells, mark))


def _undecorate(cells: pa.Array) -> pa.Array:
    """Remove currency and per cent signs, and write (5), 5- and a typeset minus as -5."""
    for pattern, replacement in (
        ("[−–]", "-"),
        (r"^\((.*)\)$", r"-\1"),
        (f"^([-+]?)(?:{UNIT})[{_GAP}]?|[{_GAP}]?(?:{UNIT})$", r"\1"),
        (r"^(.*\d)-$", r"-\1"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _parse_with(cells: pa.Array, decimal: str, thousands: str) -> Floats:
    mark = f"[{thousands}{_GAP}]"
    lakhs = r"|\d?(,\d\d)+,\d{3}" if thousands == "," else ""
    grouped = pc.match_substring_regex(
        cells, rf"^[-+]?[1-9](\d?\d?({mark}\d{{3}})+{lakhs})([{decimal}]\d*)?$"
    )
    if pc.any(grouped).as_py():
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if decimal == ",":
        cells = pc.replace_substring(pc.if_else(pc.match_substring(cells, "."), "", cells), ",", ".")
    plain = pc.if_else(pc.match_substring_regex(cells, _PLAIN), cells, "nan")
    values: Floats = np.array(plain.cast(pa.float64()).to_numpy())
    values[np.abs(values) > _LARGEST] = np.nan
    return values
