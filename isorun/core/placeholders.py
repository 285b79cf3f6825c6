"""Fills in the placeholders in a command's words.

`{name}` is a value, and may be part of a word. `{*name}` gives a word for each item of a list, and
`{name?--flag}` or `{name?--flag:--other}` gives a flag that depends on a true or false value; each of
these is a whole word. `{{name}}` is a literal `{name}`, and other braces mean nothing.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from isorun.core.param_values import from_stored, python_value

BUILT_IN: tuple[str, ...] = (
    "fold",
    "folds",
    "seed",
    "dir",
    "data",
    "trial",
    "attempt",
    "repeat",
    "refit",
    "previous",
)
BUILT_IN += ("checkpoint_dir", "epochs", "accumulation_steps")
_NAME = r"[^\W\d][\w./-]*"
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|(?<!\$)\{{({_NAME})\}}")
LIST = re.compile(rf"\{{\*({_NAME})\}}")
SWITCH = re.compile(rf"\{{({_NAME})\?((?:[-+][^\s:{{}}]+)?)(?::([-+][^\s:{{}}]+))?\}}")


def names_in(words: list[str]) -> set[str]:
    whole = {match[1] for word in words if (match := LIST.fullmatch(word) or SWITCH.fullmatch(word))}
    return whole | {match[2] for word in words for match in _PLACEHOLDER.finditer(word) if match[2]}


def as_text(value: Any) -> str:
    if isinstance(value, float) and value < 0 and "e" in repr(value):
        from decimal import Decimal

        return format(Decimal(repr(value)), "f")  # argparse takes -1e-05 for a flag.
    if isinstance(value, str):
        return value
    return json.dumps(from_stored(value), separators=(",", ":"), ensure_ascii=False)


def meaning(value: Any) -> Any:
    """A command's values stay as they were typed, so `False` and `(64, 32)` are still text here."""
    return python_value(value) if isinstance(value, str) else value


def fill(words: list[str], values: Mapping[str, Any]) -> list[str]:
    """Return the command's arguments. A word with an absent parameter is dropped, and so is its flag."""
    filled: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        if not names_in([word]) <= values.keys():
            if (_PLACEHOLDER.fullmatch(word) or LIST.fullmatch(word)) and re.fullmatch(r"--?[\w.-]+", before):
                filled.pop()
        elif switch := SWITCH.fullmatch(word):
            flag = switch[2] if meaning(values[switch[1]]) else switch[3]
            filled += [flag] if flag else []
        elif listed := LIST.fullmatch(word):
            items = meaning(values[listed[1]])
            filled += map(as_text, items if isinstance(items, list | tuple) else [values[listed[1]]])
        else:
            filled.append(_PLACEHOLDER.sub(lambda match: match[1] or as_text(values[match[2]]), word))
    return filled
