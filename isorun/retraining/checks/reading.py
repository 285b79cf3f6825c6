"""Reads a table, or lists a folder, as columns of numbers that the checks can measure."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from isorun_workers.table_reader import TableError, Values, name_key
from isorun_workers.table_reader.columns import kinds
from isorun_workers.table_reader.columns.dates import parse_dates
from numpy.typing import NDArray

from isorun.errors import UsageError
from isorun.inputs import walk
from isorun.retraining.checks.settings import Checks
from isorun.retraining.table import partitions, pieces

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
    # For uncompressed text: whether the last line of each file has a line end.
    ends_line: bool | None = None
    # For a sample: it has about one row in `step` of the `total`.
    step: int = 1
    total: int = 0
    # For a folder of files: the time and the path of each image, oldest first.
    images: Sequence[tuple[int, str]] = ()
    # For a folder of partitions: one whose last line has no line end.
    open_partition: str | None = None

    @property
    def rows(self) -> int:
        return len(self.hashes)

    def take(self, rows: Any) -> Data:
        columns = {name: column._replace(values=column.values[rows]) for name, column in self.columns.items()}
        return self._replace(columns=columns, hashes=self.hashes[rows])

    def without_newest(self, gap: float) -> Data:
        """The rows whose labels have had time to arrive."""
        if not (gap and self.time):
            return self
        times = self.columns[self.time].values
        return self.take(~(times > np.nanmax(times) - gap))._replace(ends_line=None)


def read_table(path: str, checks: Checks, params: Mapping[str, Any], known: Mapping[str, str]) -> Data:
    """`known` gives the kinds that the columns had before, which they keep unless most cells disagree."""
    values, step, total = pieces.sample(path, [name for name in (checks.time, checks.target) if name], params)
    table = values.table
    dropped = params.get("drop") or []
    ignored = {
        table.find(str(name))
        for name in (*checks.ignore, *([dropped] if isinstance(dropped, str) else dropped))
    }
    time = table.find(str(named)) if (named := checks.time or params.get("time")) else None
    # Partitions may spell their dates in different ways.
    expected = {time or "": DATE, **known}
    columns = {
        name: _column(values, name, expected.get(name)) for name in table.columns if name not in ignored
    }
    time = time if named else _time_column(columns)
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
    is_plain = table.format.kind == "text" and not table.format.compression and step == 1
    unended = next((file for file in partitions.files(path) if is_plain and not _ends_line(file)), None)
    ends_line = not unended if is_plain else None
    partition = os.path.relpath(unended, path) if unended and unended != path else None
    target = target if target in columns else None
    return Data(
        "rows", columns, hashes(columns, len(table)), time, target, ends_line, step, total, (), partition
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
    files, images = [], []
    for file, facts in walk.files(path):
        place, name = os.path.split(file[len(os.path.join(path, "")) :])
        top = (place := place or ".").split(os.sep)[0]
        # Folders that are named after a date come and go, so they count as one.
        top = top if has_classes else re.sub(r"\d+", "#", top)
        suffix = re.sub(r"\d{2,}", "#", os.path.splitext(name)[1].lower()) or "none"
        files.append((facts.st_mtime_ns, ascii(f"{place}/{name}"), top, suffix, facts.st_size))
        images += [(facts.st_mtime_ns, file)] if suffix in partitions.IMAGES else []
    files.sort()

    def text(position: int) -> Column:
        cells = [str(file[position]).encode(errors="replace").decode() for file in files]
        codes, names = pd.factorize(np.array(cells, object))
        return Column(TEXT, codes.astype(float), list(names))

    sizes = Column(NUMBER, np.array([file[4] for file in files], float), [])
    columns = {"subfolder": text(2), "file type": text(3), "file size": sizes}
    paths = hashes({"path": text(1)}, len(files))
    return Data("files", columns, paths, target="subfolder" if has_classes else None, images=sorted(images))


def hashes(columns: Mapping[str, Column], rows: int) -> NDArray[np.uint64]:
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
