"""The process that splits a table into a file for each value of a column."""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from isorun_workers.table_reader import TableError, Values

from isorun.retraining.fleet.members import INDEX_FILE, part_folder, part_path, stamp
from isorun.retraining.fleet.settings import MAX_MEMBERS
from isorun.retraining.table.divide import divide
from isorun.system import atomic


def main() -> None:
    request = json.load(sys.stdin)
    folder = Path(request["folder"])
    try:
        index = {**request, **_split(request, folder)}
    except TableError as error:
        index = {"error": str(error)}
    atomic.write_text(folder / INDEX_FILE, json.dumps(index))


def _split_one(source: str, role: str, request: dict[str, Any], folder: Path) -> tuple[list[str], int]:
    """Return the members that have rows in `source`, and how many rows belong to none."""
    found, unassigned, by = set[str](), 0, request["by"]

    def choose(values: Values, _: int) -> dict[Path, Any]:
        nonlocal unassigned
        # As it is written: NA may be a region, and 007 is not 7.
        cells = values.distinct(values.table.require(by, "fleet.by"))
        names = cells.names.to_pylist()
        if (count := len(found.union(names))) > MAX_MEMBERS:
            raise TableError(
                f"{by!r} has {count:,} values, and a fleet at most {MAX_MEMBERS:,} models. "
                "Name another column."
            )
        order = np.argsort(cells.codes, kind="stable")
        parts = np.split(order, np.cumsum(np.bincount(cells.codes, minlength=len(names)))[:-1])
        members = {value: part for value, part in zip(names, parts, strict=True) if value and len(part)}
        found.update(members)
        unassigned += len(order) - sum(map(len, members.values()))
        return {part_path(folder, value, role, source): part for value, part in members.items()}

    divide(source, [by], request["params"], choose)
    if not found:
        raise TableError(f"{by!r} is empty in every row of {Path(source).name!r}. Check the export.")
    return sorted(found), unassigned


def _split(request: dict[str, Any], folder: Path) -> dict[str, Any]:
    values, unassigned = {}, 0
    for role, (source, *_) in request["fingerprints"].items():
        values[role], lost = _split_one(source, role, request, folder)
        unassigned += lost
    used = {part_folder(value) for each in values.values() for value in each}
    for entry in folder.iterdir():
        if entry.is_dir() and entry.name not in used:
            shutil.rmtree(entry)
    sources = {role: source for role, (source, *_) in request["fingerprints"].items()}
    return {"values": values, "unassigned": unassigned, "stamp": stamp(folder, values, sources)}
