"""How a column was written in the training file, which later files are compared with."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from .features import MAX_LEVELS, Column
from .reader import CATEGORY, DATE, DAY, MEASURE, NUMBER, TIME, Labels, Values, has_short_years, zones
from .spellings import are_distinct

_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Written:
    """The whole file decides, so that all folds agree. Bounds are rounded outwards, to hide rows' values."""

    checked: bool = False
    """Whether a file whose values are plainly others is refused."""
    units: list[str] = field(default_factory=list)
    """A number's sign, such as % or $; a measure's units, the commonest first; "hhmm" for 2107 as a time."""
    low: float = 0.0
    high: float = 0.0
    smallest: float = 0.0
    """The least size of a number other than 0."""
    binary: bool = False
    """Whether it holds only 0 and 1."""
    zones: list[int] = field(default_factory=list)
    """The offsets from UTC that its dates state, in minutes."""
    whole_days: bool = False
    short_years: bool = False
    exact: bool = False
    """Whether it tells apart categories that are spelt alike, such as 7 and 007."""
    words: list[str] = field(default_factory=list)
    """Its repeated categories in lower case, if they are few enough to be inputs."""

    needed: bool = False
    """Whether a file in which it is empty throughout is refused, as training nearly always had a value."""

    @classmethod
    def of(cls, values: Values, name: str, kind: str, column: Column, checked: bool) -> Written:
        needed = checked and len(column) >= _FEWEST_ROWS and share_missing(column) < 0.2
        return replace(cls._of(values, name, kind, column, checked), needed=needed)

    @classmethod
    def _of(cls, values: Values, name: str, kind: str, column: Column, checked: bool) -> Written:
        if isinstance(column, Labels):
            if kind != CATEGORY:
                return cls()
            counts = column.counts()
            counts.pop("", None)
            common = [
                label for label in sorted(counts, key=counts.__getitem__)[-MAX_LEVELS:] if counts[label] > 1
            ]
            # Where training itself meets many rare values, new ones say nothing about a file.
            covered = sum(map(counts.__getitem__, common))
            checked &= covered >= max(_FEWEST_ROWS, 0.9 * sum(counts.values()))
            return cls(
                checked, exact=not are_distinct(common), words=sorted(label.lower() for label in common)
            )
        known = column[~gaps] if (gaps := np.isnan(column)).any() else column
        if not len(known):
            return cls()
        checked &= len(known) >= _FEWEST_ROWS
        low, high = float(known.min()), float(known.max())
        if kind == DATE:
            cells = (
                values.table.columns[name].combine_chunks()
                if values.plain(name)
                else values.distinct(name).names
            )
            return cls(
                checked,
                low=(low // DAY - 1) * DAY,
                high=(high // DAY + 1) * DAY,
                zones=zones(cells),
                whole_days=not (known[:10_000] % DAY).any(),
                short_years=has_short_years(cells[:1000]),
            )
        units = [values.sign(name)] if kind == NUMBER else values.units(name) if kind == MEASURE else []
        if kind == TIME and values.plain(name):
            units = ["hhmm"]
        smallest = low if low > 0 else float(np.abs(known).min(where=known != 0, initial=max(high, -low)))
        return cls(
            checked,
            units,
            -_above(-low),
            _above(high),
            -_above(-smallest),
            (low, smallest, high) == (0, 1, 1),
        )


def share_missing(column: Column) -> float:
    if isinstance(column, Labels):
        return float(np.mean(column.codes == column.names.index("").as_py()))
    return float(np.isnan(column).mean())


def _above(number: float) -> float:
    """The next number that has two significant digits."""
    if not abs(number) > 1e-300:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(abs(number))) - 1)
    return float(f"{(math.floor(number / step + 1e-9) + 1) * step:.3g}")
