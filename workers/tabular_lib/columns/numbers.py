"""Read cells as numbers, with a decimal point and with a decimal comma."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

DECIMALS = ("point", "comma")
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
    for way, mark in zip(DECIMALS, ".,", strict=True):
        if _cast(pa.chunked_array([column[:50].combine_chunks()]), mark, gaps, True) is None:
            continue  # A cast that fails still reads every cell.
        if (values := _cast(column, mark, gaps, numeric_gaps)) is None:
            continue
        marked = next((chunk for chunk in column.chunks if _holds(chunk, mark)), None)
        if marked is None:
            return dict.fromkeys(DECIMALS, values)
        cells = marked.filter(pc.match_substring(marked, mark))[:200]
        cells = cells.filter(pc.invert(pc.is_in(pc.utf8_lower(cells), gaps)))
        # One such as 0.5 shows that the mark does not separate thousands.
        if not matching(cells, rf"^[-+]?[1-9]\d?\d?[{mark}]\d{{3}}$").all():
            return {way: values}
    return None


def parse_numbers(cells: pa.Array) -> dict[str, Floats]:
    """Each cell's value in either convention; NaN where it has none."""
    chosen = matching(cells, rf"^([-+−–().,\deE{_GAP}]|{UNIT})+$")
    cells = cells.filter(chosen)
    divisors = np.where(np.asarray(pc.ends_with(cells, "%"), bool), 100, 1)
    if matching(cells, r"[^-+.,\deE]|-$").any():
        cells = _undecorate(cells)
    readings = {way: np.full(len(chosen), np.nan) for way in DECIMALS}
    for way, decimal, thousands in (("point", ".", ","), ("comma", ",", ".")):
        readings[way][chosen] = _parse_with(cells, decimal, thousands) / divisors
    return readings


def _cast(column: pa.ChunkedArray, mark: str, gaps: pa.Array, has_gaps: bool) -> Floats | None:
    values, start = np.empty(len(column)), 0
    for chunk in column.chunks:
        part = None if has_gaps else _cast_chunk(chunk, mark)
        if part is None:
            has_gaps = True
            is_gap = pc.is_in(pc.utf8_lower(chunk), gaps)
            known = _cast_chunk(chunk.filter(pc.invert(is_gap)), mark)
            if known is None:
                return None
            part = np.full(len(chunk), np.nan)
            part[~np.asarray(is_gap, bool)] = known
        values[start : start + len(chunk)] = part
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


def _holds(cells: pa.Array, character: str) -> bool:
    return character.encode() in bytes(cells.buffers()[2] or b"") and bool(
        pc.match_substring(cells[:50], character).true_count
        or pc.match_substring(cells, character).true_count
    )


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
