"""Keeps users' text from becoming a formula when a CSV file is opened in a spreadsheet."""

from __future__ import annotations

import re
from typing import Any

# Text that can call nothing and read no other cell.
_HARMLESS = re.compile(
    r"""[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?  # A number.
    | [+-][+/-]* | =  # Signs alone, as in the classes + and - or the ratings ++ and +/-.
    | \+[\d ().-]+  # A telephone number.
    | (?![+-]\$?[A-Za-z]{1,3}\d+$)[+@-][\w .@-]*  # A name, such as @alice or -Nx3kQ9_ab.""",
    re.VERBOSE,
)


def inert(value: Any) -> Any:
    """Text that starts as a formula does gets an apostrophe in front. Harmless text does not."""
    if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n")):
        return value if _HARMLESS.fullmatch(value) else "'" + value
    return value
