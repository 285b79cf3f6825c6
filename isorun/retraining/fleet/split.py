"""The process that splits a table into a file for each value of a column."""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from isorun_workers.table_reader import TableError

from isorun.retraining.fleet.members import INDEX_FILE, part_folder, part_path
from isorun.retraining.fleet.settings import MAX_MEMBERS
from isorun.retraining.rows import Rows
from isorun.system import atomic


def main() -> None:
    request = json.load(sys.stdin)
    folder = Path(request["folder"])
    try:
        index = {**request, **_split(request, folder)}
    except TableError as error:
        index = {"error": str(error)}
    atomic.write_text(folder / INDEX_FILE, json.dumps(index))


def _split(request: dict[str, Any], folder: Path) -> dict[str, Any]:
    values, unassigned = {}, 0
    for role, (source, *_) in request["fingerprints"].items():
        rows = Rows(source, [request["by"]], request["params"])
        name = rows.table.require(request["by"], "fleet.by")
        # As it is written: NA may be a region, and 007 is not 7.
        cells = rows.values.distinct(name)
        names = cells.names.to_pylist()
        if len(names) > MAX_MEMBERS:
            raise TableError(
                f"{name!r} has {len(names):,} values, and a fleet at most {MAX_MEMBERS:,} models. "
                "Name another column."
            )
        order = np.argsort(cells.codes, kind="stable")
        parts = np.split(order, np.cumsum(np.bincount(cells.codes, minlength=len(names)))[:-1])
        members = {value: part for value, part in zip(names, parts, strict=True) if value and len(part)}
        if not members:
            raise TableError(f"{name!r} is empty in every row of {rows.table.source}. Check the export.")
        for value, part in members.items():
            rows.write(part, part_path(folder, value, role, source))
        values[role] = sorted(members)
        unassigned += len(order) - sum(map(len, members.values()))
    used = {part_folder(value) for each in values.values() for value in each}
    for entry in folder.iterdir():
        if entry.is_dir() and entry.name not in used:
            shutil.rmtree(entry)
    return {"values": values, "unassigned": unassigned}
