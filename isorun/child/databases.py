"""Tells the audit hooks whether a job reads or writes a SQLite database, which opening it does not show."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from isorun.system.stored_code import hide_frame

_read: set[str] = set()


def watch(is_heard: Callable[[], bool], sqlite3: Any) -> None:
    original = sqlite3.connect

    @wraps(original)
    def connect(*arguments: Any, **keywords: Any) -> Any:
        try:
            connection = original(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        # A callback could deadlock a connection that threads share.
        if is_heard() and len(arguments) == 1 and keywords.get("check_same_thread", True):
            name = os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]
            if os.path.isfile(name):
                connection.set_authorizer(partial(_preparing, sqlite3, os.path.abspath(name)))
        return connection

    connect.__module__ = "sqlite3"
    sqlite3.connect = sqlite3.dbapi2.connect = connect


def _preparing(sqlite3: Any, path: str, action: int, table: Any, _: Any, schema: Any, __: Any) -> int:
    """SQLite calls this for each table and column that a new statement uses. It allows them all."""
    if schema in ("main", None):
        is_schema = str(table).startswith("sqlite_")
        if action in (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE):
            # Before a query, CREATE ... IF NOT EXISTS is usual, and the file's times show if it wrote.
            if path in _read or not is_schema:
                sys.audit("open", path, "r+", os.O_RDWR)
        elif action == sqlite3.SQLITE_READ and not is_schema and path not in _read:
            _read.add(path)
            with suppress(OSError):
                if os.path.getsize(f"{path}-wal"):
                    return int(sqlite3.SQLITE_OK)  # Moving these rows into the file would look like a change.
            sys.audit("open", path, "r", os.O_RDONLY)
    return int(sqlite3.SQLITE_OK)
