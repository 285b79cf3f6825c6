"""Keeps users' text from becoming a formula when a CSV file is opened in a spreadsheet."""

from __future__ import annotations

import re
from typing import Any

# A number, or signs alone, as in the classes + and - or the ratings ++ and +/-.
_HARMLESS = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|[+-][+/-]*|[=@]")


def inert(value: Any) -> Any:
    """Text that starts as a formula does gets an apostrophe in front. Numbers and bare signs do not."""
    if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n")):
        return value if _HARMLESS.fullmatch(value) else "'" + value
    return value
