"""What JSON lacks of a parameter's value: Python's spellings, and dicts with whole numbers as keys."""

from __future__ import annotations

import re
import warnings
from typing import Any

# A dict with whole-number keys is stored as {_PAIRS: [[key, value], ...]}, since JSON's keys are text.
_PAIRS = "$pairs"
_WORDS = {"True": True, "False": False, "None": None, "TRUE": True, "FALSE": False}
_JSON_WORDS = {"true": True, "false": False, "null": None}
# A name such as 2024_01 is a number to Python too, so underscores count only in groups of three digits.
_NUMBER = re.compile(
    r"[+-]?(?:[1-9]\d{0,2}(?:_\d{3})+(?:\.[\d_]*)?|(?:0|[1-9]\d*)\.(?:[eE][+-]?\d\d?)?|0?\.\d{3}(?:_\d{1,3})+"
    r"|0x[\da-fA-F]{1,16}|0b[01]{1,64}|0o[0-7]{1,21})"
)


def python_value(text: str) -> Any:
    """Return what `text` means as a Python literal, such as `False` or `(3, 3)`, or else `text` itself."""
    if text in _WORDS:
        return _WORDS[text]
    if not (text.startswith(("(", "[", "{", "'")) or _NUMBER.fullmatch(text)):
        return text
    import ast

    class JsonWords(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node

    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(JsonWords().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text


def to_stored(value: Any) -> Any:
    """Return `value` in a form that JSON keeps whole. A value in that form is returned as it is."""
    if isinstance(value, list):
        return [to_stored(item) for item in value]
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) for key in value):
        return {key: to_stored(item) for key, item in value.items()}
    return {_PAIRS: [[key, to_stored(item)] for key, item in value.items()]}


def from_stored(value: Any) -> Any:
    """Undo `to_stored`."""
    if isinstance(value, list):
        return [from_stored(item) for item in value]
    if not isinstance(value, dict):
        return value
    pairs = value[_PAIRS] if value.keys() == {_PAIRS} else value.items()
    return {key: from_stored(item) for key, item in pairs}
