"""Reads a table, or lists a folder, as columns of numbers that the checks can measure."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from isorun_workers.table_reader import TableError, Values, name_key, read_values, unpack
from isorun_workers.table_reader.columns import kinds
from isorun_workers.table_reader.columns.dates import parse_dates
from numpy.typing import NDArray

from isorun.errors import UsageError
from isorun.inputs import tables
from isorun.retraining.checks.settings import Checks

NUMBER, DATE, TEXT, EMPTY = "number", "date", "text", "empty"
Floats = NDArray[np.float64]

_TIME_NAMES = ("date", "day", "ds", "time", "datetime", "timestamp")


class Column(NamedTuple):
    kind: str
    # NaN where a cell is missing or unreadable. Dates are seconds since 1970; text is a position in `names`.
    values: Floats
    names: list[str]
    # Whether its numbers only identify something, so that their size means nothing.
    is_id: bool = False


class Data(NamedTuple):
    # "rows" or "files"
    unit: str
    columns: dict[str, Column]
    # Equal for equal rows.
    hashes: NDArray[np.uint64]
    time: str | None = None
    target: str | None = None
    # For an uncompressed text file: whether its last line has a line end.
    ends_line: bool | None = None

    @property
    def rows(self) -> int:
        return len(self.hashes)


def open_table(path: str, wanted: list[str], params: Mapping[str, Any]) -> Values:
    """Read a table as the tabular worker would, and also JSON lines and 2-D arrays. Raises TableError."""
    name = os.path.basename(path)
    if tables.named_as(path) != tables.RECORDS:
        values = tables.read(path, wanted, params)
        if all(re.fullmatch(r"[-+.,\deE]+(\.\d+)?", each) for each in values.table.columns):
            return tables.read(path, (), {**params, "header": False})
        return values
    try:
        if name.lower().endswith(".npy"):
            frame = pd.DataFrame(np.load(path)).rename(columns=lambda index: index + 1)
        else:
            with unpack(Path(path)).open() as file:
                frame = pd.DataFrame([dict(json.loads(line)) for line in file if line.strip()])
            frame = frame.astype(str).mask(frame.isna(), "")
        if frame.empty:
            raise ValueError("it has no rows.")
        values = read_values(frame)
    except (ValueError, EOFError, OSError, TypeError, RecursionError) as error:
        raise TableError(f"{name!r} is not a table: {error}") from None
    values.table.source = repr(name)
    return values


def read_table(path: str, checks: Checks, params: Mapping[str, Any], known: Mapping[str, str]) -> Data:
    """`known` gives the kinds that the columns had before, which they keep unless most cells disagree."""
    values = open_table(path, [name for name in (checks.time, checks.target) if name], params)
    table = values.table
    dropped = params.get("drop") or []
    ignored = {
        table.find(str(name))
        for name in (*checks.ignore, *([dropped] if isinstance(dropped, str) else dropped))
    }
    columns = {name: _column(values, name, known.get(name)) for name in table.columns if name not in ignored}
    time = table.find(str(named)) if (named := checks.time or params.get("time")) else _time_column(columns)
    target = table.find(str(checks.target or params.get("target") or "target"))
    if not known:
        # Once there is a profile, a column that has gone is a failed check, and no fault of the file.
        for key, given, found in (("time", checks.time, time), ("target", checks.target, target)):
            if given and not found:
                try:
                    table.require(given, f"the {key} column")
                except TableError as error:
                    raise UsageError(str(error)) from None
    if time not in columns or columns[time].kind not in (NUMBER, DATE):
        time = None
    is_plain = table.format.kind == "text" and not table.format.compression
    return Data(
        "rows", columns, _hashes(columns, len(table)), time, target, _ends_line(path) if is_plain else None
    )


def _ends_line(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - 4))
        # UTF-16 and UTF-32 pad the character with zeros.
        return file.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def times(values: Values, name: str) -> Column:
    """The column that orders the rows. Raises TableError if a cell is neither a date nor a number."""
    remedy = "Correct it in the export."
    if values.are_dates(name).any() or kinds.judge(values, name).kind == kinds.DATE:
        return Column(DATE, values.dates(name, remedy), [])
    return Column(NUMBER, values.numbers(name, remedy), [])


def _column(values: Values, name: str, known: str | None) -> Column:
    present = np.count_nonzero(~values.missing(name, quantity=True))
    if not present and values.missing(name).all():
        return Column(EMPTY, np.full(len(values.table), np.nan), [])

    def mostly(readable: NDArray[np.bool_], kind: str) -> bool:
        least = 0.2 if known == kind else 0.999 if known == TEXT else 0.6
        return bool(np.count_nonzero(readable) > least * present)

    if mostly(values.are_numbers(name), NUMBER):
        with suppress(TableError):
            if known in (None, DATE) and kinds.judge(values, name).kind == kinds.DATE:
                return Column(DATE, values.dates(name, ""), [])
        is_id = kinds.is_id_name(name) or kinds.has_leading_zeros(values, name)
        try:
            numbers = values.numbers(name, "")
        except TableError:
            numbers = values.any_reading(name)
        return Column(NUMBER, np.where(np.isfinite(numbers), numbers, np.nan), [], is_id)
    if mostly(values.are_dates(name), DATE):
        try:
            return Column(DATE, values.dates(name, ""), [])
        except TableError:
            return _readable_dates(values, name)
    labels = values.labels(name)
    return Column(TEXT, np.where(values.missing(name), np.nan, labels.codes), labels.names.to_pylist())


def _readable_dates(values: Values, name: str) -> Column:
    """A few broken cells count as missing, and must not turn off every check that needs the time."""
    cells = values.distinct(name)
    readings = (each[cells.codes] for each in parse_dates(cells.names).values())
    best, other = sorted(readings, key=lambda each: int(np.isnan(each).sum()))
    if np.isnan(best).sum() < np.isnan(other).sum() or np.array_equal(best, other, equal_nan=True):
        return Column(DATE, best, [])
    # Nothing tells whether the day or the month comes first.
    return Column(DATE, np.where(values.are_dates(name), 0.0, np.nan), [], is_id=True)


def _time_column(columns: Mapping[str, Column]) -> str | None:
    """A date column that is named as the time, or else one that the rows are sorted by."""
    dates = {name: each.values for name, each in columns.items() if each.kind == DATE and not each.is_id}
    for name in (name for name in dates if name_key(name) in _TIME_NAMES):
        return name
    for name, values in dates.items():
        steps = np.diff(values)
        if steps.any() and ((steps >= 0).all() or (steps <= 0).all()):
            return name
    return None


def read_folder(path: str, has_classes: bool) -> Data:
    """One row for each file, oldest first, with its first subfolder, its suffix and its size."""
    files, seen = [], set()
    for parent, folders, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        place = os.path.relpath(parent, path)
        # Folders that are named after a date come and go, so they count as one.
        top = place.split(os.sep)[0] if has_classes else re.sub(r"\d+", "#", place.split(os.sep)[0])
        for name in (name for name in names if name[0] != "."):
            with suppress(OSError):
                facts = os.stat(f"{parent}/{name}")
                suffix = re.sub(r"\d{2,}", "#", os.path.splitext(name)[1].lower()) or "none"
                files.append((facts.st_mtime_ns, ascii(f"{place}/{name}"), top, suffix, facts.st_size))
    files.sort()

    def text(position: int) -> Column:
        cells = [str(file[position]).encode(errors="replace").decode() for file in files]
        codes, names = pd.factorize(np.array(cells, object))
        return Column(TEXT, codes.astype(float), list(names))

    sizes = Column(NUMBER, np.array([file[4] for file in files], float), [])
    columns = {"subfolder": text(2), "file type": text(3), "file size": sizes}
    hashes = _hashes({"path": text(1)}, len(files))
    return Data("files", columns, hashes, target="subfolder" if has_classes else None)


def _hashes(columns: Mapping[str, Column], rows: int) -> NDArray[np.uint64]:
    total = np.zeros(rows, np.uint64)
    for name in sorted(columns):
        column = columns[name]
        if column.kind == TEXT:
            of_names = pd.util.hash_array(np.array([*column.names, ""], object), categorize=False)
            cells = of_names[np.nan_to_num(column.values, nan=-1).astype(int)]
        else:
            cells = pd.util.hash_array(np.nan_to_num(column.values, nan=np.inf))
        total = total * np.uint64(1_000_003) + cells
    return total
