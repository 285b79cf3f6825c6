"""Read cells as dates, with or without a time: seconds since 1970 in UTC, or NaN."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..options import ORDERS
from .numbers import Floats, matching

DAY = 86_400.0

_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    r"(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?,?(?P<again>[-/. ]) ?(?P<c>\d{1,4})"
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone>\d\d)(?::?(?P<zone_minute>\d\d))?)?)?$"
)
_ZONE = r" ?(z|utc|gmt|(z|utc|gmt)?[-+]\d\d(:?\d\d)?)$"
_VERSION = r"^\d[. ]\d\d?[. ]\d\d$|^\d\d[. ]\d[. ]\d\d$"  # Such as 1.2.10.
_EITHER_ORDER = ("%Y-%m-%d", "%Y-%b-%d", "%d-%b-%Y", "%d-%b-%y", "%b-%d-%Y", "%b-%d-%y")
_FORMATS = {"dmy": ("%d-%m-%Y", "%d-%m-%y"), "mdy": ("%m-%d-%Y", "%m-%d-%y")}
_LONG_MONTHS = "january february march april june july august september october november december"
_SHORTER = {name[:length]: name[:3] for name in _LONG_MONTHS.split() for length in (4, None)}
_SERIAL_OF_1970 = 25_569


def parse_dates(cells: pa.Array) -> dict[str, Floats]:
    """Each cell's value in either order. The order settles 01/02/2024, and only dates of that kind."""
    seconds = np.full(len(cells), np.nan)
    chosen = matching(cells, r"\d.*[-/. ]\d")
    cells = pc.filter(cells, chosen)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells[:10].cast(pa.timestamp("us", zone))  # A cast that fails still reads every cell.
            seconds[chosen] = cells.cast(pa.timestamp("us", zone)).cast(pa.int64()).to_numpy() // 10**6
            return dict.fromkeys(ORDERS, seconds)
    cells = pc.ascii_lower(cells)
    for pattern, replacement in ((r"\s\s+|[\t\r\n]", " "), (r"^(\d{4}-\d\d)$", r"\1-01")):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    dates = matching(cells, _DATE) & ~matching(cells, _VERSION)
    rows, parts = np.flatnonzero(chosen)[dates], pc.extract_regex(pc.filter(cells, dates), _DATE)
    days = pc.binary_join_element_wise(*map(parts.field, "abc"), "-").dictionary_encode()
    texts = ["-".join(_SHORTER.get(p, p) for p in day.split("-")) for day in days.dictionary.to_pylist()]
    times, readings = _times(parts), {order: seconds.copy() for order in ORDERS}
    for order, values in readings.items():
        values[rows] = _days(texts, _EITHER_ORDER + _FORMATS[order])[days.indices.to_numpy()] + times
    return readings


def zones(cells: pa.Array) -> list[int]:
    """The distinct offsets from UTC, in minutes, that dates state."""
    endings = pc.utf8_slice_codeunits(
        pc.filter(cells, matching(cells, f"(?i):\\d\\d([.,]\\d+)? ?([ap]m)?{_ZONE}")), -6
    )
    found = pc.unique(pc.extract_regex(pc.unique(endings), r"(?P<zone>[-+]\d\d(?::?\d\d)?$|$)").field("zone"))
    digits = [zone.replace(":", "").ljust(5, "0") for zone in found.to_pylist()]
    return sorted({int(zone[:3]) * 60 + int(zone[0] + zone[3:]) for zone in digits})


def has_short_years(cells: pa.Array) -> bool:
    return bool(matching(cells, r"^(\d\d?|[A-Za-z]+)[-/. ]\w+,?[-/. ]\d\d($|[ ,T])").any())


def from_serial(numbers: Floats) -> Floats:
    """A spreadsheet's count of days, from 1927 to 2099. Any other number gives NaN."""
    seconds = np.round((numbers - _SERIAL_OF_1970) * DAY)
    return np.where((numbers >= 10_000) & (numbers < 73_051), seconds, np.nan)


def _days(texts: list[str], formats: tuple[str, ...]) -> Floats:
    seconds, days = np.full(len(texts), np.nan), np.array(texts, object)
    for form in formats:
        if len(left := np.flatnonzero(np.isnan(seconds))):
            found = pd.to_datetime(days[left], format=form, errors="coerce").to_numpy("datetime64[s]")
            seconds[left] = np.where(np.isnat(found), np.nan, found.astype(np.int64))
    return seconds


def _times(parts: pa.StructArray) -> Floats:
    """Seconds after midnight, less the zone's offset."""
    hour, minute, second, zone, zone_minute = (
        pc.ascii_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("hour", "minute", "second", "zone", "zone_minute")
    )
    half = parts.field("half")
    hour = np.where(matching(half, "m"), hour % 12 + 12 * matching(half, "pm"), hour)
    offset = (zone * 60 + zone_minute) * np.where(matching(parts.field("sign"), "-"), -60, 60)
    valid = (hour < 24) & np.asarray(pc.equal(parts.field("mark"), parts.field("again")), bool)
    return np.where(valid, hour * 3600 + minute * 60 + second - offset, np.nan)
