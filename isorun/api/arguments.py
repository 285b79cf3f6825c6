"""Checks of the arguments that several of the Python functions take."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Mapping
from typing import Any

from isorun.config.options import suggestion, text
from isorun.errors import UsageError


def check_keywords(known: Collection[str], options: Mapping[str, Any], verb: str) -> None:
    for key in (key for key in options if key not in known):
        raise UsageError(f"isorun.{verb} has no option {key[:60]!r}. {suggestion(key, known)}")


def as_text(value: object, what: str) -> str:
    try:
        return text(value)
    except ValueError:
        raise UsageError(f"{what} must be text or a path, and cannot be {reprlib.repr(value)}.") from None
