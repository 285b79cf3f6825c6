"""Finds a fleet's members, and the file of data that each one trains on."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from isorun.config.options import absolute
from isorun.config.publishing import folder_name
from isorun.core.records import Fingerprint
from isorun.core.text import plural
from isorun.errors import IsorunError, UsageError
from isorun.inputs import fingerprints, walk
from isorun.retraining.fleet.settings import MAX_MEMBERS
from isorun.system.interpreter import python_command

INDEX_FILE = "index.json"
_SPLIT_TIMEOUT = 6 * 3600.0


class Members(NamedTuple):
    # Each member's data, and its holdout if a holdout file was split too.
    data: dict[str, str]
    holdouts: dict[str, str]
    warnings: list[str]
    # How many rows belong to no member.
    unassigned: int = 0


def of_files(pattern: str, base: str) -> Members:
    """A member is named for the part of its path that varies, without the file's suffix."""
    parts = Path(os.path.expanduser(pattern)).parts
    varying = [index for index, part in enumerate(parts) if re.search(r"[*?[]", part)] or [len(parts) - 1]
    fixed_end, found = len(parts) - 1 - varying[-1], dict[str, str]()
    for match in sorted(glob.glob(os.path.join(*parts), root_dir=base, recursive=True)):
        path, own = absolute(match, base), Path(match).parts
        name = "/".join(own[varying[0] : len(own) - fixed_end])
        if not fixed_end and os.path.isfile(path):
            name = re.sub(r"(?<=.)\.\w+(\.gz|\.bz2|\.xz|\.zip)?$", "", name)
        if (other := found.setdefault(name, path)) != path:
            raise UsageError(f"fleet.files: {other} and {path} would both be the model {name!r}. Rename one.")
    if not 0 < len(found) <= MAX_MEMBERS:
        raise UsageError(
            f"fleet.files: {pattern} matches {plural(len(found), 'file')} in {base}. "
            f"It must match from 1 to {MAX_MEMBERS:,}."
        )
    return Members(found, {}, [])


def part_folder(value: str) -> str:
    """Values that differ only in case must not share their rows on a disk that ignores case."""
    return f"{folder_name(value)}-{hashlib.sha256(ascii(value).encode()).hexdigest()[:8]}"


def part_path(folder: Path, value: str, role: str, source: str) -> Path:
    return folder / part_folder(value) / role / os.path.basename(source)


def stamp(folder: Path, values: Mapping[str, list[str]], sources: Mapping[str, str]) -> str:
    """A hash of the sizes and times of the members' files, so that a copy which was changed is made again."""
    paths = (part_path(folder, value, role, sources[role]) for role in sources for value in values[role])
    with suppress(OSError):
        found = [(facts.st_size, facts.st_mtime_ns) for path in paths for _, facts in walk.files(str(path))]
        return hashlib.sha256(repr(found).encode()).hexdigest()
    return ""


def of_column(by: str, sources: Mapping[str, str], params: Mapping[str, Any], folder: Path) -> Members:
    """Split `sources`, which are "data" and perhaps "holdout", into `folder`, unless that is up to date."""
    index: dict[str, Any] = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        index = json.loads((folder / INDEX_FILE).read_bytes())
        index["known"] = {role: Fingerprint(*each) for role, each in index["fingerprints"].items()}
    now = fingerprints.fingerprint_all(sources, index.get("known", {}))
    key = [by, params, {role: known.digest for role, known in now.items()}]

    def paths(role: str) -> dict[str, str]:
        return {v: str(part_path(folder, v, role, sources[role])) for v in index["values"].get(role, [])}

    if index.get("key") != key or index.get("stamp") != stamp(folder, index["values"], sources):
        index = _split({"by": by, "params": params, "key": key, "fingerprints": now, "folder": str(folder)})
        if fingerprints.differences(now, fingerprints.fingerprint_all(sources, now)):
            (folder / INDEX_FILE).unlink()
            raise IsorunError(
                f"{sources['data']} changed while it was being split. Rename it into place when whole."
            )
    lost = index["unassigned"]
    warnings = [f"{plural(lost, 'row')} with no {by!r} went to no model"] if lost else []
    return Members(paths("data"), paths("holdout"), warnings, lost)


def _split(request: dict[str, Any]) -> dict[str, Any]:
    """The whole table is read in a process of its own, so that its memory is free again for training."""
    from isorun.retraining.hooks import run_hook

    folder = Path(request["folder"])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / INDEX_FILE).unlink(missing_ok=True)
    command = python_command("isorun.retraining.fleet.split")
    if error := run_hook(command, request, str(folder), _SPLIT_TIMEOUT, "time limit", "splitting the data"):
        raise IsorunError(error)
    index: dict[str, Any] = json.loads((folder / INDEX_FILE).read_bytes())
    if "error" in index:
        raise UsageError(f"The data cannot be split by fleet.by: {index['error']}")
    return index
