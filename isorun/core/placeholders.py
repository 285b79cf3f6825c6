"""`{name}` in a command's words. `{{name}}` is a literal `{name}`, and other braces mean nothing."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

BUILT_IN = ("fold", "folds", "seed", "dir", "data", "trial", "attempt", "repeat", "refit")
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w./-]*\})\}|(?<!\$)\{([^\W\d][\w./-]*)\}")


def names_in(words: list[str]) -> set[str]:
    return {match[2] for word in words for match in _PLACEHOLDER.finditer(word) if match[2]}


def as_text(value: Any) -> str:
    if isinstance(value, float) and value < 0 and "e" in repr(value):
        from decimal import Decimal

        return format(Decimal(repr(value)), "f")  # argparse takes -1e-05 for a flag.
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def fill(words: list[str], values: Mapping[str, Any]) -> list[str]:
    """A word stays one word. One that names an absent parameter is dropped, with the flag it belongs to."""
    filled: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        if names_in([word]) <= values.keys():
            filled.append(_PLACEHOLDER.sub(lambda match: match[1] or as_text(values[match[2]]), word))
        elif _PLACEHOLDER.fullmatch(word) and re.fullmatch(r"--?[\w.-]+", before):
            filled.pop()
    return filled
