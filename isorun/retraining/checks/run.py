"""Profiles a model's data and runs every check on it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from isorun.inputs import tables
from isorun.retraining.checks.settings import Checks, Failure

if TYPE_CHECKING:
    from isorun.retraining.checks.reading import Data

Profile = dict[str, Any]

# The profile of data that is neither a table nor a folder.
OPAQUE: Profile = {"unit": None}
_MAX_FAILURES = 50


class Report(NamedTuple):
    profile: Profile
    failures: list[Failure]
    # Why a file that is named like a table could not be checked.
    warning: str | None = None


def _may_be_table(path: str) -> bool:
    """Decided without importing the reader, which takes longer than many models take to train."""
    if (kind := tables.named_as(path)) in (tables.TABLE, None):
        return kind is not None
    with open(path, "rb") as file:
        start = file.read(4096)
    return len(start) == 4096 or start.count(b"\n") > 2


def check(
    path: str, before: Profile | None, checks: Checks, params: Mapping[str, Any], has_classes: bool = False
) -> Report:
    """`before` is the profile to compare with. `params` tell the tabular reader how to read the file."""
    before = before if before and before["unit"] else None
    is_folder = os.path.isdir(path)
    if not (is_folder or before or _may_be_table(path)):
        return Report(OPAQUE, [])

    from isorun_workers.table_reader import TableError

    from isorun.retraining.checks import reading
    from isorun.retraining.table import pieces

    # A folder of tables that now holds something else fails, but one that was only listed may be opened.
    was_table = bool(before and before["unit"] == "rows")
    is_table = not is_folder or was_table or pieces.is_table(path, params)
    before = None if is_folder and is_table and not was_table else before
    known = {name: column["kind"] for name, column in before["columns"].items()} if before else {}
    try:
        data = (
            reading.read_table(path, checks, params, known)
            if is_table
            else reading.read_folder(path, has_classes)
        )
    except TableError as error:
        if before and checks.runs("columns"):
            return Report(
                OPAQUE, [Failure("columns", None, f"it can no longer be read: {error}".rstrip("."))]
            )
        promised = is_folder or tables.named_as(path) == tables.TABLE
        return Report(OPAQUE, [], f"the data was not checked: {error}" if promised else None)
    return compare(data, before, checks)


def compare(data: Data, before: Profile | None, checks: Checks) -> Report:
    import numpy as np

    from isorun.retraining.checks import batches, images, moved, profile, whole
    from isorun.retraining.checks.newest import NewBatches

    whole_data, data = data, data.without_newest(checks.gap)
    with np.errstate(all="ignore"):
        now, found = profile.describe(data), list[Failure]()
        now["gap"] = checks.gap
        if data.images and checks.runs("images"):
            now["images"], found = images.examine(data.images, before and before.get("images"), checks)
        # Numbers so large that they overflow must fail here, and not when the manifest is written.
        json.dumps(now, allow_nan=False)
        now["moved_labels"] = moved.follow(data, now, before)
        if not before:
            return Report(now, [])
        before = profile.at_step(before, data.step)
        if checks.gap > before.get("gap", 0) and data.time and before["newest"] is not None:
            # The rows that a new gap leaves out are not lost.
            times = whole_data.columns[data.time].values
            hidden = int(np.count_nonzero((times > now["newest"]) & (times <= before["newest"])))
            if hidden and np.nanmax(times) >= before["newest"]:
                before = before | {"newest": now["newest"], "rows": before["rows"] - hidden}
        new = batches.new_rows(data, before)
        found += whole.compare(data, now, before, new, checks)
        now["lost_link"] = whole.lost_link(data, before, new)
        found += NewBatches(data, now, before, new, checks).compare() if new is not None else []
    # One fault often fails several checks. The first for each column says it best.
    first: dict[object, Failure] = {}
    sampled = f" (in a sample of one row in {data.step:,})" if data.step > 1 else ""
    for failure in (failure for failure in found if checks.runs(failure.name)):
        first.setdefault(
            failure.column or (failure.name,), failure._replace(message=failure.message + sampled)
        )
    return Report(now, list(first.values())[:_MAX_FAILURES])
