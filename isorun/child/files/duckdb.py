"""Watches DuckDB's databases, and the files that its SQL names."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from isorun.child.files import databases, telling
from isorun.child.files.databases import QUOTED
from isorun.system.stored_code import hide_frame

_RUN_SQL = ("execute", "executemany", "sql", "query", "from_query")
_QUERIES = ("table", "view")
_STANDS_FOR = dict.fromkeys(("checkpoint", "close", "__exit__"), databases.TIDIES)
_STANDS_FOR["commit"] = databases.COMMITS
_CALLS = (*_RUN_SQL, *_QUERIES, *_STANDS_FOR, "append")
_WRITERS = ("create", "create_view", "insert", "insert_into", "to_table", "to_view", "update")
_CALL = compile("_isorun()", "<isorun>", "eval")

_TABLE_FILE = r"\.(?:csv|tsv|parquet|json|jsonl|ndjson|xlsx)(?:\.gz|\.zst)?"
_READER = r"(?:\bread_\w+|_scan)\s*\("
# What comes before a text says whether it names a file.
_TEXT = re.compile(
    rf"(?:(\bto|\bfrom|\bjoin|{_READER})[\s(]*|([,\[])\s*)?({QUOTED})|\b(?:from|join)\s+(\w+{_TABLE_FILE})\b",
    re.IGNORECASE,
)

_databases: set[str] = set()
# The SQL of their views, by name.
_views: dict[str, str] = {}


class _Variables(Mapping[str, Any]):
    """DuckDB finds data frames among its caller's variables. A look at them keeps them alive, so it waits."""

    def __init__(self, caller: FrameType, call: Any) -> None:
        self._caller, self._call = caller, call

    def __getitem__(self, name: str) -> Any:
        return self._call if name == "_isorun" else self._caller.f_locals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._caller.f_locals))

    def __len__(self) -> int:
        return len(self._caller.f_locals)


def _tell_files(sql: str, parameters: Any) -> None:
    """The files in a statement such as SELECT * FROM 'parts/*.parquet', or among its parameters."""
    for word, comma, quoted, bare in _TEXT.findall(sql):
        path = bare or quoted[1:-1]
        if word.lower() == "to":
            telling.tell(path, "w") if re.search(r"\bcopy\b", sql, re.IGNORECASE) else None
        elif (
            word.endswith("(")
            or ((word or bare) and "." in path)
            or (comma and re.search(_TABLE_FILE + "$", path))
        ):
            telling.tell(path, "r")
    for text in databases.texts_in(parameters) if re.search(_READER, sql, re.IGNORECASE) else ():
        if re.search(r"\w\.[a-z]\w*$|[/*]\*|\*\.", text):
            telling.tell(text, "r")
    for name in _views.keys() & re.findall(r"\w+", sql.lower()) if _views else ():
        _tell_files(_views.pop(name, ""), ())


def _connected(connection: Any, address: Any) -> None:
    if paths := list(databases.opened(address)):
        _databases.update(paths)
        with suppress(Exception), connection.cursor() as own:
            query = "SELECT lower(view_name), sql FROM duckdb_views() WHERE NOT internal"
            _views.update(type(own).execute.__wrapped__(own, query).fetchall())


def _wrap(owner: Any, name: str) -> None:
    original = getattr(owner, name)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        caller, given = sys._getframe(1), (*arguments, *keywords.values())
        variables = _Variables(caller, partial(original, *arguments, **keywords))
        call = partial(eval, _CALL, caller.f_globals, variables)
        text = next((each for each in given if isinstance(each, str | os.PathLike)), "")
        try:
            if not telling.is_heard:
                return call()
            if name == "connect":
                _connected(connection := call(), text)
                return connection
            sql = f"{databases.READS} * from {text}" if name in _QUERIES else _STANDS_FOR.get(name, "")
            sql = databases.without_comments(str(text)) if name in _RUN_SQL else sql
            parameters = [each for each in given if each is not text]
            with suppress(OSError, ValueError):
                _databases.update(databases.attached(sql, parameters))
                _tell_files(sql, parameters)
            return databases.watched(tuple(_databases), sql, call)
        except BaseException as error:
            hide_frame(error)
            raise

    telling.replace(owner, name, wrapper)


def watch(duckdb: Any) -> None:
    for owner, names in (
        (duckdb, ("connect", *_CALLS)),
        (duckdb.DuckDBPyConnection, _CALLS),
        (duckdb.DuckDBPyRelation, _WRITERS),
    ):
        for name in names:
            with suppress(AttributeError, TypeError):  # Another version lacks it.
                _wrap(owner, name)
