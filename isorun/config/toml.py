"""Reads a TOML file as editors really save it."""

from __future__ import annotations

import json
import re
import tomllib
from typing import Any

from isorun.errors import UsageError

MAX_SIZE = 1 << 20
MAX_DEPTH = 40


def _decode(data: bytes, path: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, or the UTF-16 that PowerShell writes.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from None


def _too_deep(value: Any, depth: int = 0) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > MAX_DEPTH or any(_too_deep(member, depth + 1) for member in members)


def read_toml(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_SIZE:
        raise UsageError(f"{path} is larger than 1 MiB. Keep data out of it, and name a file instead.")
    text = re.sub(r"\r\n?", "\n", _decode(data, path)).rstrip("\x1a")
    too_deep = UsageError(f"{path} is nested more than {MAX_DEPTH} deep. Flatten it.")
    # The parser takes quadratic time over a long dotted key.
    if re.search(rf"^[\[ ]*(?:[\w-]+ ?\. ?){{{MAX_DEPTH}}}", text, re.M):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. {_hint(text, str(error))}") from None
    if _too_deep(table):
        raise too_deep
    return table


def _hint(text: str, error: str) -> str:
    number = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    if re.search("[“”‘’]", line):
        return "Replace the curly quotes with straight ones."
    if "\xa0" in line:
        return "Replace the no-break space with an ordinary one."
    if "\\" in line:
        return "Put a path that has backslashes in single quotes."
    return 'Write each setting once, as key = value, with text in quotes: timeout = "30m".'
