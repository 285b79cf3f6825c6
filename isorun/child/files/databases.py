"""Tells whether a job reads or writes a database, which opening it does not show, and what its SQL names.

A job reads a database when it queries it, and writes it if the file changes during any other call.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from isorun.child.files import telling
from isorun.system.file_journal import Seen, pending_writes
from isorun.system.stored_code import hide_frame

_START = r"(?:\s|\(|--.*\n|/\*[^*]*\*/)*+"
_ONE_QUERY = re.compile(_START + r"(?:select|from)\b[^;]*+;?\s*\Z", re.IGNORECASE)
# Before its first query, a reader may well change the file with these.
_PREPARES = re.compile(rf"(?:{_START}(?:pragma|create)\b[^;]*+;?)++\s*\Z", re.IGNORECASE)
_QUERY = re.compile(r"\bselect\b|\bfrom\b", re.IGNORECASE)
_NAMES_FILES = re.compile(r"\bread_\w+\s*\(|_scan\s*\(", re.IGNORECASE)
_QUOTED = re.compile(r"""(\bto\s*)?('[^']*'|"[^"]*")""", re.IGNORECASE)
_ATTACH = re.compile(r"""\battach\s[a-z\s]*('[^']*'|"[^"]*"|\?)""", re.IGNORECASE)
_FILE_NAME = re.compile(r"[^\n\0]+\.[A-Za-z]\w*")
_SQLITE_CALLS = ("execute", "executemany", "executescript", "commit", "__exit__")
_RUN_SQL = ("execute", "executemany", "sql", "query", "from_query")
_CALL = compile("_isorun()", "<isorun>", "eval")

_read: set[str] = set()
_written: set[str] = set()


def _state(path: str) -> list[Seen]:
    with suppress(OSError):
        return [Seen.of(facts) for _, facts in ((path, os.stat(path)), *pending_writes(path))]
    return []


def _tell_reads(paths: Collection[str]) -> None:
    for path in paths:
        # Moving waiting rows into the file, as the last connection does, would look like a change.
        if path not in _read and not pending_writes(path):
            telling.tell(path, "r")
        _read.add(path)


def _watched(paths: Collection[str], sql: str, call: Callable[[], Any]) -> Any:
    """Make the call, which runs `sql` on those databases. That is empty for a commit or the like."""
    if not _read.issuperset(paths) and _QUERY.search(sql):
        _tell_reads(paths)
    before = {
        path: _state(path)
        for path in paths
        if path not in _written and not _ONE_QUERY.match(sql) and (path in _read or not _PREPARES.match(sql))
    }
    try:
        return call()
    except BaseException as error:
        hide_frame(error)
        raise
    finally:
        for path in before:
            if _state(path) != before[path]:
                _written.add(path)
                telling.tell(path, "w")


def _opened(address: Any) -> Iterator[str]:
    if isinstance(address, str | bytes | os.PathLike):
        name = os.fsdecode(address).removeprefix("file:").partition("?")[0]
        if name and not name.startswith(":"):
            telling.tell(name, "a?")
            yield os.path.abspath(name)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif isinstance(value, str):
        yield value


def _attached(sql: str, parameters: Any) -> Iterator[str]:
    for quoted in _ATTACH.findall(sql) if "attach" in sql.lower() else ():
        yield from _opened(next(_texts(parameters), "") if quoted == "?" else quoted[1:-1])


def _tell_files(sql: str, parameters: Any) -> None:
    """The files in a statement such as SELECT * FROM 'parts/*.parquet', or among its parameters."""
    named = [(to, quoted[1:-1]) for to, quoted in _QUOTED.findall(_ATTACH.sub("", sql))]
    named += [("", text) for text in _texts(parameters)] if _NAMES_FILES.search(sql) else []
    for to, text in named:
        if _FILE_NAME.fullmatch(text):
            telling.tell(text, "w" if to else "r")


def watch_sqlite(sqlite3: Any) -> None:
    """By subclasses: its own classes cannot be changed, and its callbacks can deadlock threads."""
    original = sqlite3.connect

    def method(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(self: Any, *arguments: Any, **keywords: Any) -> Any:
            connection = self.connection if isinstance(self, sqlite3.Cursor) else self
            sql = arguments[0] if arguments and isinstance(arguments[0], str) else ""
            paths = vars(connection).setdefault("_isorun_paths", set())
            paths.update(_attached(sql, arguments[1:]))
            try:
                return _watched(tuple(paths), sql, partial(function, self, *arguments, **keywords))
            except BaseException as error:
                hide_frame(error)
                raise

        return run

    @cache
    def watching(base: Any) -> type:
        def cursor(self: Any, factory: Any = sqlite3.Cursor) -> Any:
            return base.cursor(self, watching(factory) if isinstance(factory, type) else factory)

        methods = {name: method(getattr(base, name)) for name in _SQLITE_CALLS if hasattr(base, name)}
        if getattr(base, "cursor", None) is sqlite3.Connection.cursor:
            methods["cursor"] = cursor
        return type(base.__name__, (base,), {**methods, "__module__": base.__module__})

    def connect(*arguments: Any, **keywords: Any) -> Any:
        factory = keywords.get("factory", sqlite3.Connection)
        is_watched = telling.is_heard and len(arguments) < 6 and isinstance(factory, type)
        try:
            connection = original(
                *arguments, **keywords | ({"factory": watching(factory)} if is_watched else {})
            )
        except BaseException as error:
            hide_frame(error)
            raise
        if is_watched:
            connection._isorun_paths = set(_opened(arguments[0] if arguments else keywords.get("database")))
        return connection

    telling.replace(sqlite3, "connect", connect)
    sqlite3.dbapi2.connect = connect


def watch_duckdb(duckdb: Any) -> None:
    databases: set[str] = set()

    def wrap(owner: Any, name: str) -> None:
        original = getattr(owner, name)

        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            caller, given = sys._getframe(1), (*arguments, *keywords.values())
            # DuckDB finds a query's data frames among its caller's variables.
            names = {**caller.f_locals, "_isorun": partial(original, *arguments, **keywords)}
            call = partial(eval, _CALL, caller.f_globals, names)
            text = next((each for each in given if isinstance(each, str | os.PathLike)), "")
            try:
                if not telling.is_heard:
                    return call()
                if name == "connect":
                    databases.update(_opened(text))
                    return call()
                if name in _RUN_SQL:
                    parameters = [each for each in given if each is not text]
                    databases.update(_attached(str(text), parameters))
                    _tell_files(str(text), parameters)
                sql = str(text) if name in _RUN_SQL else "select" if name in ("table", "view") else ""
                return _watched(tuple(databases), sql, call)
            except BaseException as error:
                hide_frame(error)
                raise

        telling.replace(owner, name, wrapper)

    calls = (*_RUN_SQL, "table", "view", "append", "commit", "checkpoint")
    writers = ("create", "create_view", "insert", "insert_into", "to_table", "to_view", "update")
    for owner, names in (
        (duckdb, ("connect", *calls)),
        (duckdb.DuckDBPyConnection, calls),
        (duckdb.DuckDBPyRelation, writers),
    ):
        for name in names:
            with suppress(AttributeError, TypeError):  # Another version lacks it.
                wrap(owner, name)
