"""The units that may follow an amount, as in 5 kg, 19M and 10,000+."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

COUNT = "count"

# Each unit's size. Letter case matters only for M, a million, and m, a metre.
_SIZES: dict[str, dict[str, float]] = {
    COUNT: {"": 1, "k": 1e3, "M": 1e6, "bn": 1e9},
    "mass": {"mg": 1e-6, "g": 1e-3, "kg": 1, "oz": 0.028349523125, "lb": 0.45359237, "lbs": 0.45359237},
    "length": {"mm": 1e-3, "cm": 0.01, "m": 1, "km": 1e3, "in": 0.0254, "ft": 0.3048, "mi": 1609.344},
    "area": {"m²": 1, "m2": 1, "sqm": 1, "sqft": 0.09290304, "sq ft": 0.09290304},
    "volume": {"ml": 1e-3, "cc": 1e-3, "cl": 0.01, "l": 1},
    "speed": {"km/h": 1, "kph": 1, "mph": 1.609344, "m/s": 3.6},
    "data": {"kb": 1e-3, "mb": 1, "gb": 1e3, "tb": 1e6},
    "degrees Celsius": {"°c": 1},
    "degrees Fahrenheit": {"°f": 1},
}
_UNITS = {unit: (what, size) for what, sizes in _SIZES.items() for unit, size in sizes.items()}
_ENDING = r"^(?P<amount>.*?\d) ?(?P<unit>m2|[^\d+]*)\+?$"


def measure(unit: str) -> tuple[str, float] | None:
    """What a unit measures, and its size."""
    return _UNITS.get(unit) or _UNITS.get(unit.lower())


def split(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's amount and its unit. A cell that has no digit is all amount."""
    parts = pc.extract_regex(cells, _ENDING)
    found = parts.is_valid()
    return pc.if_else(found, parts.field("amount"), cells), pc.if_else(found, parts.field("unit"), "")
