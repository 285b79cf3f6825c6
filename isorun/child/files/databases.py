"""Tells whether a job reads or writes a database, which opening it does not show.

A job reads a database when it queries it, and writes it if the file changes during any other call, unless
that call only prepares for queries.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from isorun.child.files import telling
from isorun.system.file_journal import Seen, pending_writes
from isorun.system.stored_code import hide_frame

QUOTED = r"""'[^']*'|"[^"]*\""""
_COMMENT = re.compile(rf"({QUOTED})|--.*|(?s:/\*.*?\*/)")
_ONE_QUERY = re.compile(
    r"[\s(]*(?:select|from|values|explain|describe|summarize|pivot|create\s+(?:or\s+replace\s+)?temp\w*"
    r"|with(?![^;]*\b(?:into|update|delete)\b))\b[^;]*+;?\s*\Z",
    re.IGNORECASE,
)
_QUERY = re.compile(r"\bselect\b|\bfrom\b", re.IGNORECASE)
_PREPARES = re.compile(
    r"(?:\s*(?:pragma|analyze|begin|commit|end|create\s+table\s+if\s+not\s+exists\s+\S+\s*(?=\()"
    r"|(?:create|drop)\s+(?:or\s+replace\s+|unique\s+)?(?:index|view|macro))[^;]*+;?)++\s*\Z",
    re.IGNORECASE,
)
_COMMITS = re.compile(r"\b(?:commit|end)\b", re.IGNORECASE)
# Such a statement writes only as its rows are fetched.
_RETURNING = re.compile(r"\s*(?:insert|update|delete|replace)\b.*\breturning\b", re.IGNORECASE | re.DOTALL)
_ATTACH = re.compile(rf"\battach\s[a-z\s]*({QUOTED}|\?)", re.IGNORECASE)
# Stand for calls that read as a query does, that change no row, as closing does, and that commit.
READS, TIDIES, COMMITS = "select", "pragma", "commit"

# The state in which each database was read, or last left by the job itself.
_read: dict[str, list[Any]] = {}
_written: set[str] = set()
# Whether any statement so far may have changed rows, which only a commit would show.
may_have_written = False


def without_comments(sql: str) -> str:
    return _COMMENT.sub(lambda found: found[1] or " ", sql) if "--" in sql or "/*" in sql else sql


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)
    elif isinstance(value, str):
        yield value


def opened(address: Any) -> Iterator[str]:
    if isinstance(address, str | bytes | os.PathLike):
        name = os.fsdecode(address)
        name = unquote(urlsplit(name).path) if name.startswith("file:") else name.partition("?")[0]
        if name and not name.startswith(":"):
            telling.tell(name, "a?")
            yield os.path.abspath(name)


def attached(sql: str, parameters: Any) -> Iterator[str]:
    for quoted in _ATTACH.findall(sql) if "attach" in sql.lower() else ():
        yield from opened(next(texts_in(parameters), "") if quoted == "?" else quoted[1:-1])


def _state(path: str) -> list[Any]:
    with suppress(OSError):
        return [Seen.of(os.stat(path)), *((log.st_size, log.st_mtime_ns) for _, log in pending_writes(path))]
    return []


def _tell_read(path: str) -> None:
    _read[path] = _state(path)
    if os.path.exists(f"{path}.wal"):
        # DuckDB may move its log into the file at a moment that nothing shows.
        _tell_revised(path, _read[path])
    else:
        telling.tell(path, "r")


def _tell_revised(path: str, before: list[Any]) -> None:
    sys.audit(telling.REVISED, path, before[0].changed if before else 0)


def _tell_write(path: str) -> None:
    _written.add(path)
    telling.tell(path, "w")


def watched(paths: Collection[str], sql: str, call: Callable[[], Any]) -> Any:
    """Make the call, which runs `sql` on those databases. That is empty for another kind of writing."""
    global may_have_written
    before, is_query = {}, _ONE_QUERY.match(sql)
    prepares = not is_query and _PREPARES.match(sql) and not (may_have_written and _COMMITS.search(sql))
    may_have_written |= bool(paths) and not (is_query or prepares)
    for path in [path for path in paths if path not in _written]:
        if path not in _read and _QUERY.search(sql):
            _tell_read(path)
        if _RETURNING.match(sql):
            _tell_write(path)
        elif not is_query:
            before[path] = _state(path)
    try:
        return call()
    except BaseException as error:
        hide_frame(error)
        raise
    finally:
        # A new journal_mode is written only once the statement's row has been fetched.
        is_late = prepares and "journal_mode" in sql.lower()
        for path in [path for path in before if is_late or _state(path) != before[path]]:
            if not prepares:
                _tell_write(path)
            elif _read.get(path, before[path]) == before[path]:  # Otherwise someone else has changed it too.
                _tell_revised(path, before[path])
                if _read.pop(path, None) and not is_late:
                    _tell_read(path)
