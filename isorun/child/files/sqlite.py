"""Watches SQLite by subclasses: its own classes cannot be changed, and its callbacks can deadlock threads."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from isorun.child.files import databases, telling
from isorun.system.file_journal import pending_writes
from isorun.system.stored_code import hide_frame

# Each method, and the statement that it stands for if it is given none.
_CALLS = dict.fromkeys(("execute", "executemany", "executescript"), "")
_CONNECTIONS_CALLS = _CALLS | {
    "commit": databases.COMMITS,
    "__exit__": databases.COMMITS,
    "close": databases.TIDIES,
    "backup": databases.READS,
}


def _paths(connection: Any) -> set[str]:
    found: set[str] = getattr(connection, "__dict__", {}).setdefault("_isorun_paths", set())
    return found


def _method(function: Callable[..., Any], stands_for: str, is_cursor: bool) -> Callable[..., Any]:
    def run(self: Any, *arguments: Any, **keywords: Any) -> Any:
        connection = self.connection if is_cursor else self
        sql = arguments[0] if arguments and isinstance(arguments[0], str) else stands_for
        try:
            # The commit will show such a change.
            if sql[:6].lower() in ("insert", "update", "delete") and connection.in_transaction:
                databases.may_have_written = True
                return function(self, *arguments, **keywords)
            call, sql = partial(function, self, *arguments, **keywords), databases.without_comments(sql)
            if stands_for == databases.READS:
                target = arguments[0] if arguments else keywords.get("target")
                call = partial(databases.watched, _paths(target), "", call)
            (paths := _paths(connection)).update(databases.attached(sql, arguments[1:]))
            return databases.watched(tuple(paths), sql, call)
        except BaseException as error:
            hide_frame(error)
            raise

    return run


def _collected(connection: Any) -> None:
    """The last connection to close moves the database's log into its file."""
    with suppress(Exception):
        if any(map(pending_writes, _paths(connection))):
            connection.close()


def watch(sqlite3: Any) -> None:
    original = sqlite3.connect

    @cache
    def watching(base: Any) -> type:
        def cursor(self: Any, factory: Any = sqlite3.Cursor) -> Any:
            return base.cursor(self, watching(factory) if isinstance(factory, type) else factory)

        is_cursor = issubclass(base, sqlite3.Cursor)
        methods = {
            name: _method(getattr(base, name), stands_for, is_cursor)
            for name, stands_for in (_CALLS if is_cursor else _CONNECTIONS_CALLS).items()
            if hasattr(base, name)
        }
        for name, method in (("cursor", cursor), ("__del__", _collected)):
            if not is_cursor and getattr(base, name, None) is getattr(sqlite3.Connection, name, None):
                methods[name] = method
        return type(base.__name__, (base,), {**methods, "__module__": base.__module__})

    def connect(*arguments: Any, **keywords: Any) -> Any:
        factory = keywords.get("factory", sqlite3.Connection)
        if telling.is_heard and len(arguments) < 6 and isinstance(factory, type):
            keywords["factory"] = watching(factory)
        try:
            connection = original(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        if telling.is_heard:
            _paths(connection).update(
                databases.opened(arguments[0] if arguments else keywords.get("database"))
            )
        return connection

    telling.replace(sqlite3, "connect", connect)
    sqlite3.dbapi2.connect = connect
