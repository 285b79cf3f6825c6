"""The installed versions of libraries, found without importing them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from isorun.system.stored_code import read

PYTHON = "python"
_METADATA = re.compile(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info")


def _installed(folders: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Each distribution's version and metadata folder. The first on the import path counts."""
    found: dict[str, tuple[str, str]] = {}
    for folder in filter(None, (*folders, *sys.path)):
        with suppress(OSError):
            found = _listed(folder, tuple(os.listdir(folder))) | found
    return found


@lru_cache(64)
def _listed(folder: str, names: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """A fleet asks for each of its models."""
    matches = filter(None, map(_METADATA.fullmatch, sorted(names, reverse=True)))
    return {_normal(match[1]): (match[2], os.path.join(folder, match[0])) for match in matches}


def _normal(name: str) -> str:
    return re.sub(r"[_.]+", "-", name).lower()


def _python() -> str:
    return ".".join(map(str, sys.version_info[:3]))


def versions_of(modules: Iterable[str], folders: Sequence[str]) -> dict[str, str]:
    """The distributions that provide these top-level modules, with their versions and Python's."""
    installed, names = _installed(folders), {name for name in modules if not name.startswith("__")}
    found = {_normal(name) for name in names} & installed.keys()
    if others := {os.fsencode(name) for name in names if _normal(name) not in found}:
        for name, (_, metadata) in installed.items():
            if name not in found and not others.isdisjoint(_provided(metadata)):
                found.add(name)
    return {PYTHON: _python()} | {name: installed[name][0] for name in sorted(found - {"isorun"})}


@lru_cache(maxsize=4096)  # The folder is named after its version.
def _provided(metadata: str) -> list[bytes]:
    if listed := read(f"{metadata}/top_level.txt"):
        return listed.split()
    return re.findall(rb"\n(\w+)(?:/__init__)?\.py,", b"\n" + (read(f"{metadata}/RECORD") or b""))


def today(recorded: Iterable[str], folders: Sequence[str]) -> dict[str, str]:
    """The versions that the `recorded` libraries have now. One that has gone is left out."""
    now = {name: version for name, (version, _) in _installed(folders).items()} | {PYTHON: _python()}
    return {name: now[name] for name in recorded if name in now}


def new_releases(recorded: Mapping[str, str], folders: Sequence[str], parts: int) -> list[str]:
    """Those upgrades that change one of the first `parts` numbers of a version."""
    now = today(recorded, folders)
    far = {name for name, new in now.items() if new.split(".")[:parts] != recorded[name].split(".")[:parts]}
    return upgraded({name: old for name, old in recorded.items() if name in far}, folders)


def upgraded(recorded: Mapping[str, str], folders: Sequence[str]) -> list[str]:
    """Such as "pandas 2.2.3 to 3.0.0", for each library that is no longer as recorded."""
    now = today(recorded, folders)
    return [f"{name} {old} to {now[name]}" for name, old in recorded.items() if now.get(name, old) != old]
