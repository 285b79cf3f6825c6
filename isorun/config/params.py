"""Reads parameters from -p, TOML and Python. Each becomes a list of values or the table of a range.

The limits here are documented: a job's parameters must fit in one message, and in one argument of a command.
"""

from __future__ import annotations

import json
import math
import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from isorun.core.param_values import from_stored, python_value, to_stored
from isorun.errors import UsageError

MAX_DEPTH = 20
MAX_BYTES = 64 << 10
MAX_NUMBER = 1e100
MAX_WHOLE = 1e15

_INTEGER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,30})")
_DECIMAL = r"[+-]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
_RANGE = re.compile(rf"((?:(?:log|int):)*)({_DECIMAL})\.\.({_DECIMAL})")
_WORDS = {"true": True, "false": False, "null": None}
_RANGE_KEYS = {"low", "high", "log", "step"}
# How other tools describe a parameter. Read as dotted names, these would leave it unsearched.
_FOREIGN_KEYS = ({"min", "max"}, {"min_value", "max_value"}, {"lower", "upper"}, {"choices"}, {"value"})


def _split_commas(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes. Those open only at the start of a value."""
    parts, start, depth, quote, escaped = [], 0, 0, "", False
    for position, character in enumerate(text):
        opens = character in "\"'([{" and (depth > 0 or not text[start:position].strip())
        if quote:
            quote, escaped = (
                "" if character == quote and not escaped else quote,
                not escaped and character == "\\",
            )
        elif opens and (character == '"' or (character == "'" and text.find("'", position + 1) > 0)):
            quote = character
        elif opens and character != "'":
            depth += 1
            if depth > MAX_DEPTH:
                raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        elif character in ")]}" and depth:
            depth -= 1
        elif character == "," and not depth:
            parts.append(text[start:position])
            start = position + 1
    return [*parts, text[start:]]


def _one_value(text: str, for_command: bool) -> Any:
    """Read JSON, or else a Python literal. A command gets Python's spellings as text, to read itself."""
    word = text.strip()
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(word):
        return int(word)
    if re.fullmatch(_DECIMAL, word) and not word.lstrip("+-").isdigit() and math.isfinite(float(word)):
        # To a command, 3.10 may be a version, and another one than 3.1.
        return word if for_command and re.fullmatch(r"\d+\.\d+0", word) else float(word)
    if word.startswith(("[", "{", '"')):
        with suppress(ValueError, RecursionError):
            return json.loads(word)
    if for_command:
        return word
    value = python_value(word)
    return _unquoted_list(word, 2) if value == word else value


def _unquoted_list(word: str, fewest: int) -> Any:
    """A shell turns `[64,'relu']` into `[64,relu]`. One word in brackets may be text, such as `[CLS]`."""
    if not (word[:1] + word[-1:] in ("[]", "()") and re.fullmatch(r"[\w.,/+()\[\]-]+", word)):
        return word
    parts = _split_commas(word[1:-1].removesuffix(","))
    if len(parts) < fewest or not all(parts):
        return word
    items = [_one_value(part, False) for part in parts]
    items = [_unquoted_list(item, 1) if isinstance(item, str) else item for item in items]
    return word if any(isinstance(item, str) and set(item) & set("[]()") for item in items) else items


def parse_range(text: str) -> dict[str, Any] | None:
    """`0..0.5`, `log:1e-4..1e-1`, `int:1..8` or `int:log:16..512`; None for any other text."""
    match = _RANGE.fullmatch(text.strip())
    if not match:
        if re.match(r"\s*(?:log|int):[-+.0-9]", text):
            raise ValueError("write a range as 0..0.5, log:1e-4..1e-1 or int:1..8")
        return None
    return _range(float(match[2]), float(match[3]), "log" in match[1], "int" in match[1])


def _range(low: float, high: float, log: bool, whole: bool, step: float | None = None) -> dict[str, Any]:
    limit = MAX_WHOLE if whole else MAX_NUMBER
    if not -limit <= low < high <= limit:
        raise ValueError(f"a range goes from a lower to a higher number, within ±{limit:g}")
    if log and low <= 0:
        raise ValueError("a log range must start above 0")
    if whole and (low % 1 or high % 1):
        raise ValueError("an int range needs whole numbers")
    kind = int if whole else float
    table = {"type": kind.__name__, "low": kind(low), "high": kind(high), "log": log}
    if step is None:
        return table
    if log or not 0 < step <= high - low or (not whole and step < 1e-12 * max(abs(low), abs(high))):
        raise ValueError("a step must be above 0 and fit in its range, and does not go with log")
    return {**table, "step": kind(step)}


def parse_values(text: str, for_command: bool = False) -> list[Any] | dict[str, Any]:
    """Read what follows the = of `-p`: a range, or values separated by commas."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is longer than {MAX_BYTES:,} characters; pass big inputs in a file")
    if found := parse_range(text):
        return found
    parts = _split_commas(text)
    if len(parts) > 1 and not all(part.strip() for part in parts):
        raise ValueError("a value between its commas is empty; quote text that holds commas, as '\"a,b\"'")
    values = [_one_value(part, for_command) for part in parts]
    if not for_command and any(isinstance(value, list) for value in values):
        pairs = zip(parts, values, strict=True)
        values = [_unquoted_list(value, 1) if value == part.strip() else value for part, value in pairs]
    return distinct(values)


def spelled(value: Any) -> str:
    """Return the text that `parse_values` reads as this one value."""
    value = from_stored(value)
    if to_stored(value) != value:
        return repr(value)
    if isinstance(value, str) and value.isprintable():
        with suppress(ValueError):
            if parse_values(value) == [value]:
                return value
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value, separators=(",", ":"))


def describe(stored: list[Any] | dict[str, Any]) -> str:
    """Return a parameter of `Settings.params` as text, much as the user would write it."""
    if isinstance(stored, list):
        return ",".join(map(spelled, stored))
    if stored["type"] == "choice":
        text = describe(stored["values"])
    else:
        kind = "int:" * (stored["type"] == "int") + "log:" * stored["log"]
        text = f"{kind}{stored['low']}..{stored['high']}"
        text += f" in steps of {stored['step']}" if "step" in stored else ""
    conditions = [f"{name}={describe(values)}" for name, values in stored.get("when", {}).items()]
    return f"{text} when {' and '.join(conditions)}" if conditions else text


def jsonable(value: Any) -> Any:
    """Return `value` as plain JSON data, or raise ValueError."""
    return to_stored(_plain(value, 0, count()))


def _plain(value: Any, depth: int, items: Iterator[int]) -> Any:
    """`items` counts the parts, since a list can hold one other list many times and grow huge as JSON."""
    if hasattr(value, "tolist") and getattr(value, "size", 0) <= MAX_BYTES:
        value = value.tolist()
    if depth >= MAX_DEPTH and isinstance(value, list | tuple | Mapping):
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if next(items) > MAX_BYTES:
        raise ValueError(f"a value is larger than {MAX_BYTES:,} bytes; pass big inputs in a file")
    if isinstance(value, int) and not depth and abs(value) >= 10**31:
        raise ValueError("a whole number has at most 31 digits; pass a longer one as text")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("NaN and infinity are not JSON; pass them as text")
    if value is None or type(value) in (bool, str, int, float):
        return value
    if isinstance(value, str | int | float):  # Such as an IntEnum, which a child would get as a number.
        return json.loads(json.dumps(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1, items) for item in value]
    if isinstance(value, Mapping):
        return {_key(key): _plain(item, depth + 1, items) for key, item in value.items()}
    raise ValueError(f"a {type(value).__name__} cannot be a value; use numbers, text, lists and dicts")


def _key(key: Any) -> str | int:
    plain = key.item() if hasattr(key, "item") else key
    if not isinstance(plain, str | int):
        raise ValueError(f"a dict's keys must be text or whole numbers, and {reprlib.repr(key)} is neither")
    return plain


def distinct(values: Iterable[Any]) -> list[Any]:
    found = {json.dumps(value, sort_keys=True): value for value in map(jsonable, values)}
    if not found:
        raise ValueError("it has no values")
    if max(map(len, found)) > MAX_BYTES:
        raise ValueError(f"a value is larger than {MAX_BYTES:,} bytes; pass big inputs in a file")
    return list(found.values())


def _checked(name: Any, parse: Any, value: Any) -> tuple[str, Any]:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w./-]{0,99}", name):
        raise UsageError(
            f"{str(name)[:60]!r} cannot name a parameter. Use up to 100 letters, digits and _.-/"
        )
    try:
        return name, parse(value)
    except ValueError as error:
        raise UsageError(f"The parameter {name} is not valid: {error}.") from None


def spellings(assignments: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each -p, the numbers that were not typed as Python writes them: {"size": {"1000.0": "1e3"}}."""
    found: dict[str, dict[str, str]] = {}
    for name, _, text in (assignment.partition("=") for assignment in assignments):
        for word in map(str.strip, _split_commas(text)):
            # argparse takes -1e-5 for a flag, so a negative number is written out.
            if isinstance(value := _one_value(word, True), float) and value >= 0 and repr(value) != word:
                found.setdefault(name.strip(), {})[repr(value)] = word
    return found


def from_flags(assignments: Iterable[str], for_command: bool = False) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"-p {assignment[:60]} has no value. Write -p NAME=VALUE.")
        if name.strip() in params:
            raise UsageError(f"-p {name} is given twice. For several values write -p {name}=a,b.")
        params.update([_checked(name.strip(), partial(parse_values, for_command=for_command), text)])
    return params


def _table(table: Any, key: str) -> Mapping[Any, Any]:
    if not isinstance(table, Mapping):
        raise UsageError(f"{key} must be a table of names and values, as in {{units = 32}}.")
    return table


def from_fixed(table: Any, mode: str) -> dict[str, Any]:
    """`params` of a TOML file or a Python call: one value each. A search also reads ranges there."""

    def parse(value: Any) -> Any:
        return (mode == "search" and isinstance(value, str) and parse_range(value)) or distinct([value])

    return dict(_checked(name, parse, value) for name, value in _table(table, "params").items())


def _listed(value: Any) -> list[Any]:
    several = isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
    if several and len(value[: MAX_BYTES + 1]) > MAX_BYTES:
        raise ValueError(f"it has more than {MAX_BYTES:,} values")
    return distinct(value if several else [value])


def _values(value: Any, for_command: bool) -> list[Any] | dict[str, Any]:
    return parse_values(value, for_command) if isinstance(value, str) else _listed(value)


def _bounded(table: Mapping[str, Any]) -> dict[str, Any]:
    """`low`, `high`, `log` and `step`. The range is of whole numbers if all of these are."""
    given = [jsonable(table[key]) for key in ("low", "high", "step") if key in table]
    if not all(type(number) in (int, float) for number in given) or type(table.get("log", False)) is not bool:
        raise ValueError("low, high and step must be numbers, and log true or false")
    whole = all(isinstance(number, int) for number in given)
    return _range(given[0], given[1], table.get("log", False), whole, *given[2:])


def _described(table: Mapping[str, Any], for_command: bool) -> list[Any] | dict[str, Any]:
    """A parameter written as a table, which may say `when` it applies."""
    keys = table.keys() - {"when"}
    if keys == {"values"}:
        found = _values(table["values"], for_command)
    elif {"low", "high"} <= keys <= _RANGE_KEYS:
        found = _bounded(table)
    else:
        raise ValueError(
            "its table takes values, or low and high with log or step, and perhaps when. "
            'If the table is itself the value, put it in a list; if the name has a dot, quote it: "clip.max"'
        )
    if "when" not in table:
        return found
    when = table["when"]
    if not (isinstance(when, Mapping) and when and all(isinstance(parent, str) for parent in when)):
        raise ValueError('when names other parameters and their values, as in when = {optimizer = "sgd"}')
    stored = {"type": "choice", "values": found} if isinstance(found, list) else found
    return {**stored, "when": {parent: _listed(values) for parent, values in _dotted(when)}}


def _dotted(table: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """TOML reads `optimizer.lr = ...` as a table within a table. Restore the dotted names."""
    for name, value in table.items():
        is_group = (
            isinstance(value, Mapping)
            and isinstance(name, str)
            and value.keys().isdisjoint(("values", "low", "high", "when"))
            and not any(keys <= value.keys() for keys in _FOREIGN_KEYS)
            and all(isinstance(key, str) for key in value)
        )
        if is_group and value and depth < MAX_DEPTH:
            yield from _dotted(value, f"{prefix}{name}.", depth + 1)
        else:
            yield prefix + name if prefix else name, value


def from_varied(table: Any, key: str, for_command: bool = False) -> dict[str, Any]:
    """Read `grid` or `space`. An entry is a list of values, text as after `-p`, or a table that says more."""

    def parse(value: Any) -> Any:
        return (_described if isinstance(value, Mapping) else _values)(value, for_command)

    found: dict[str, Any] = {}
    for name, value in _dotted(_table(table, key)):
        if name in found:
            raise UsageError(f"The parameter {name} is given twice. Keep one.")
        found.update([_checked(name, parse, value)])
    return found
