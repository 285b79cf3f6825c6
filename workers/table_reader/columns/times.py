"""Read cells as times of day or durations: seconds, or NaN."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .numbers import Floats, matching

HHMM = r"^([01]\d|2[0-4])[0-5]\d$"

_CLOCK = r"^(?P<h>\d{1,3}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?(?: ?[ap]\.?m\.?)?$"
_SPELT = (
    r"^(?:(?P<d>\d+) ?d(?:ays?)? ?)?(?:(?P<h>\d+(?:\.\d+)?) ?h(?:rs?|ours?)? ?)?"
    r"(?:(?P<m>\d+(?:\.\d+)?) ?m(?:ins?|inutes?)? ?)?(?:(?P<s>\d+(?:\.\d+)?) ?s(?:ecs?|econds?)?)?$"
)
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def parse_times(cells: pa.Array, digits: bool = False) -> Floats:
    """21:07, 9:07 pm, 21.07.00 and 2h 50m. With `digits`, also 2107, and 307 for 0307."""
    cells = pc.replace_substring_regex(pc.ascii_lower(cells), r"^(\d\d)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")
    if digits:
        padded = pc.if_else(matching(cells, r"^\d{1,4}$"), pc.ascii_lpad(cells, 4, "0"), cells)
        cells = pc.replace_substring_regex(padded, r"^([01]\d|2[0-4])([0-5]\d)$", r"\1:\2")
    seconds = np.full(len(cells), np.nan)
    for pattern in (_CLOCK, _SPELT):
        chosen = matching(cells, pattern) & matching(cells, r"\d")
        parts = pc.extract_regex(pc.filter(cells, chosen), pattern)
        seconds[chosen] = sum(
            pc.ascii_lpad(parts.field(unit.name), 1, "0").cast(pa.float64()).to_numpy() * _SECONDS[unit.name]
            for unit in parts.type
        )
    halves = matching(cells, r"[ap]\.?m\.?$")
    return np.where(halves, seconds % 43_200 + 43_200 * matching(cells, r"p\.?m"), seconds)
