"""The [fleet] table."""

from __future__ import annotations

from typing import NamedTuple

from isorun.config import options
from isorun.config.publishing import Publishing, read_section
from isorun.errors import UsageError

MAX_MEMBERS = 10_000


class Fleet(NamedTuple):
    by: str | None = None
    files: str | None = None
    # A member gets its first model once it has this many rows to train on. Only with gate.time.
    min_rows: int = 10


def read_fleet(publishing: Publishing) -> Fleet:
    file, table = publishing.file, publishing.table
    keys = {"by": options.text, "files": options.text, "min_rows": options.whole(1, 2**31)}
    fleet = Fleet(**read_section(table, "fleet", keys, file))
    if bool(fleet.by) == bool(fleet.files):
        raise UsageError(f'{file}: [fleet] takes either by = "store" or files = "stores/*.csv".')
    if fleet.by and "data" not in table:
        raise UsageError(
            f'{file}: fleet.by names a column of the data. Add data = "sales.csv" above [fleet].'
        )
    if fleet.files and "data" in table:
        raise UsageError(f"{file}: with fleet.files, each model's data is its own file. Remove data.")
    return fleet
