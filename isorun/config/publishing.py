"""The [publish] table: where a model goes live, and who is told.

It is read apart from the rest of its file, so that `rollback` works while the data or worker is missing.
"""

from __future__ import annotations

import hashlib
import os
import re
import reprlib
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from isorun.config import options
from isorun.config.toml import read_toml
from isorun.errors import UsageError

Commands = list[list[str]]


class Publishing(NamedTuple):
    # The TOML file, its whole table, and the model's name.
    file: str
    table: dict[str, Any]
    name: str
    live: Path
    keep: int
    # Files beside the worker that are published with it.
    include: list[str]
    hooks: dict[str, Commands]
    hook_timeout: float
    prometheus: Path | None
    mlflow: str | None = None
    mlflow_name: str | None = None
    mlflow_alias: str = "champion"
    mlflow_timeout: float = 600.0
    # For one model of a fleet: its value in the `by` column, or its file's name.
    member: str | None = None

    @property
    def is_fleet(self) -> bool:
        return "fleet" in self.table and self.member is None

    def for_member(self, value: str) -> Publishing:
        folder = folder_name(value)
        registered = f"{self.mlflow_name or self.name}-{folder}"
        return self._replace(
            name=f"{self.name}/{value}", live=self.live / folder, member=value, mlflow_name=registered
        )

    @property
    def base(self) -> str:
        return os.path.dirname(self.file)


def folder_name(value: str) -> str:
    """A value from the data as the name of one folder. A plain value stays as it is, and no two collide."""
    is_plain = re.fullmatch(r"\w([\w .-]*\w)?", value) and len(value.encode(errors="replace")) <= 100
    if is_plain and not value.lower().endswith(".versions"):
        return value
    readable = re.sub(r"\W+", "_", value)[:24].strip("_") or "member"
    return f"{readable}+{hashlib.sha256(ascii(value).encode()).hexdigest()[:12]}"


def read_section(
    table: Mapping[str, Any], section: str, parsers: Mapping[str, Callable[[Any], Any]], file: str
) -> dict[str, Any]:
    """The checked values of a table's keys. An unknown key is an error."""
    values = table.get(section, {})
    if not isinstance(values, dict):
        raise UsageError(f"{file}: {section} must be a table. Write [{section}], and its keys below it.")
    parsed = {}
    for key, value in values.items():
        name = key.replace("-", "_")
        if name not in parsers:
            misplaced = name in (*options.OPTIONS, "worker", "command", "params_from", "name", "store")
            hint = "Move it above the first [table]." if misplaced else options.suggestion(name, parsers)
            raise UsageError(f"{file}: [{section}] has an unknown key {key[:60]!r}. {hint}")
        try:
            parsed[name] = parsers[name](value)
        except ValueError as error:
            raise UsageError(f"{file}: {section}.{key} cannot be {reprlib.repr(value)}: {error}.") from None
    return parsed


def commands(value: Any) -> Commands:
    """One argument list, or a list of them."""
    several = isinstance(value, list) and all(isinstance(member, list) for member in value)
    lists = value if several else [value]
    for words in lists:
        is_list = isinstance(words, list) and all(isinstance(w, str) and "\0" not in w for w in words)
        if not (is_list and words and words[0]):
            raise ValueError('give a list of arguments, as in ["./reload.sh", "--now"]')
    return list(lists)


def _paths(value: Any) -> list[str]:
    return [options.text(member) for member in (value if isinstance(value, list) else [value])]


_HOOKS = ("on_promote", "on_reject", "on_failure")
_KEYS: dict[str, Callable[[Any], Any]] = {
    "path": options.text,
    "keep": options.whole(1, 10_000),
    "include": _paths,
    **dict.fromkeys(_HOOKS, commands),
    "hook_timeout": options.duration,
    "prometheus": options.text,
    **dict.fromkeys(("mlflow", "mlflow_name", "mlflow_alias"), options.text),
    "mlflow_timeout": options.duration,
}


def name_of(file: str) -> str:
    return Path(file).stem


def read_publishing(path: str) -> Publishing:
    file = options.absolute(path, "")
    base, table = os.path.dirname(file), read_toml(file)
    values = read_section(table, "publish", _KEYS, file)
    name = table.get("name", name_of(file))
    if not isinstance(name, str) or not name.strip():
        raise UsageError(f'{file}: name must be text, as in name = "nightly".')
    live = Path(options.absolute(values.get("path", "live"), base))
    if Path(file).is_relative_to(live):
        raise UsageError(f'{file}: publish.path holds this file. Name a new path, as in path = "live".')
    return Publishing(
        file=file,
        table=table,
        name=name,
        live=live,
        keep=values.get("keep", 5),
        include=[options.absolute(member, base) for member in values.get("include", [])],
        hooks={hook: values.get(hook, []) for hook in _HOOKS},
        hook_timeout=values.get("hook_timeout", 60.0),
        prometheus=Path(options.absolute(values["prometheus"], base)) if "prometheus" in values else None,
        **{key: value for key, value in values.items() if key.startswith("mlflow")},
    )


def failure_hook_of(file: str) -> Publishing:
    """Of a file that is wrong, only `on_failure`, so that someone is still told. It may not even be TOML."""
    found: dict[str, Any] = {}
    with suppress(OSError, ValueError):
        text = Path(file).read_text("utf-8-sig")
        for start in re.finditer(r"(?m)^[ \t]*on[_-]failure\b", text):
            lines = text[start.start() :].splitlines()
            for count in range(20, 0, -1):
                with suppress(ValueError):
                    found = {
                        "on_failure": commands(next(iter(tomllib.loads("\n".join(lines[:count])).values())))
                    }
    return Publishing(file, {}, name_of(file), Path(os.path.dirname(file), "live"), 1, [], found, 60.0, None)
