"""Read one cell as a date, with or without a time."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

ORDERS = ("dmy", "mdy")

_MONTHS = "january february march april may june july august september october november december"
_MONTH = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), start=1) for length in (3, 4, None)
}
_ISO = re.compile(r"\d{4}-\d\d(?P<day>-\d\d([T ]\d\d:\d\d:\d\dZ?)?)?")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    r"(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?,?(?P=mark) ?(?P<c>\d{1,4})"
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)


def parse_date(text: str, order: str) -> float:
    """Seconds since 1970 in UTC, or NaN. `order` settles 01/02/2024, and only dates of that kind."""
    if iso := _ISO.fullmatch(text):  # The commonest form, which has a quicker reader.
        with suppress(ValueError):
            return (
                datetime.fromisoformat(text if iso["day"] else f"{text}-01").replace(tzinfo=UTC).timestamp()
            )
    match = _DATE.fullmatch(" ".join(text.lower().split()))
    if match is None:
        return math.nan
    try:
        hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
        if match["half"]:
            hour = hour % 12 + (12 if match["half"] == "pm" else 0)
        moment = datetime(*_day(match, order), hour, minute, second, tzinfo=UTC)
    except (KeyError, ValueError):
        return math.nan
    return moment.timestamp() - _offset(match["zone"])


def _day(match: re.Match[str], order: str) -> tuple[int, int, int]:
    a, b, c = match["a"], match["b"], match["c"]
    if len(a) == 4 and a.isdigit():
        year, month, day = a, b, c
    elif b.isalpha() or (a.isdigit() and order == "dmy"):
        day, month, year = a, b, c
    else:
        month, day, year = a, b, c
    version_like = match["mark"] in ". " and month.isdigit() and len(match[0]) < 8
    if len(year) not in (2, 4) or len(day) > 2 or version_like:
        raise ValueError(match[0])
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    return century + int(year), int(month) if month.isdigit() else _MONTH[month], int(day)


def _offset(zone: str | None) -> int:
    if zone is None:
        return 0
    minutes = int(zone[1:3]) * 60 + int(zone[3:].lstrip(":") or 0)
    return minutes * (-60 if zone[0] == "-" else 60)
