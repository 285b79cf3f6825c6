"""Read a training file: the part that each column plays, and its values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .account import describe
from .features import Column, Rows, read_column
from .leaks import HARMLESS, column_warnings, refuse_leaks
from .reader import (
    CATEGORY,
    DATE,
    DECIMALS,
    ID_LIKE,
    MEASURE,
    NUMBER,
    ORDERS,
    TEXT,
    TIME,
    UNICODE,
    UNUSED,
    Conventions,
    Floats,
    Labels,
    Table,
    TableError,
    Values,
    Verdict,
    is_id_name,
    is_mostly,
    judge,
    matching,
    name_key,
    quote,
    read_table,
)
from .related import entity_column, related_rows
from .settings import Settings
from .shared import listed
from .target import Target
from .written import Written

REMEDY = (
    "Correct the cell, name its value in -p missing=VALUE if it means that there is none, or give the "
    "column to -p categorical=NAME or -p drop=NAME."
)


@dataclass(frozen=True)
class Dataset:
    """Each array has every row of the file. Nothing here is fitted, so all folds can share it."""

    source: str
    target: Target
    y: Floats
    columns: dict[str, Column]
    verdicts: dict[str, Verdict]
    id: str | None
    ids: pa.ChunkedArray | None
    groups: Rows | None
    related: Rows | None
    """Without `groups`: a number that copies of a row, and the rows of one id, share."""
    written: dict[str, Written]
    """For each input, and a target of amounts."""
    times: Floats | None
    conventions: Conventions
    delimiter: str | None
    encoding: str | None
    numbered_columns: int | None
    """How many columns a file without a header has."""
    account: str
    """How the file was read, for the user."""
    warnings: dict[str, str]
    """Messages by their kind, about columns that may spoil the model."""

    @property
    def rows(self) -> Rows:
        """Those that have a target."""
        return np.flatnonzero(~np.isnan(self.y))


def read_dataset(path: Path | None, settings: Settings) -> Dataset:
    """With no `path`, it is the example table that scikit-learn ships."""
    table, name = _open(path, settings)
    values = Values(table, settings.options.conventions)
    parts = _parts(table, name, settings)
    target = Target.infer(values, name, settings)
    y = target.read(values, name)
    rows = np.flatnonzero(~np.isnan(y))
    time = table.require(settings.time, "-p time") if settings.time else None
    if time == name:
        raise TableError(f"Column {quote(name)} is given as both target and time. Choose one.")
    verdicts = {column: parts.get(column) or judge(values, column) for column in table.columns}
    evident = (
        column for column, verdict in verdicts.items() if verdict.kind == ID_LIKE and is_id_name(column)
    )
    id = table.find(settings.id) if settings.id else next(evident, None)
    group = table.find(settings.group) if settings.group else None
    columns = _inputs(values, verdicts, settings.keep_case)
    groups = _groups(values, group, rows) if group else None
    times = _times(values, time, verdicts[time].kind, columns, rows) if time else None
    entity = None
    if not (group or time):
        entity = entity_column(values, verdicts, id, y, parts)
        if entity and entity.decides and entity.name in columns and len(columns) > 1:
            verdicts[entity.name], id = Verdict(UNUSED, "id"), id or entity.name
            del columns[entity.name]
    numeric = [column for column in columns if verdicts[column].kind == NUMBER]
    related = None if time else related_rows(values, columns, numeric, y, groups, entity)
    if groups is not None and related is not None:
        groups, related = related, None
    account = describe(values, target, y, verdicts, columns, {"id": id, "group": group, "time": time})
    fair = {table.require(column, "-p fair") for column in settings.fair}
    sets = related if groups is None else groups
    warnings, leaks = column_warnings(columns, verdicts, y, bool(target.classes), {time, *parts}, fair, sets)
    refuse_leaks(table.source, name, [column for column in leaks if column != time])
    unchecked = {table.require(column, "-p unchecked") for column in settings.unchecked}
    written = {
        each: Written.of(values, each, verdicts[each].kind, column, each not in unchecked)
        for each, column in columns.items()
    }
    if not target.classes:
        written[name] = Written.of(values, name, NUMBER, y, False)
    if HARMLESS in warnings:
        account += f"\n  Warning: {warnings.pop(HARMLESS)}."
    given, used = settings.options.conventions, set(values.used.values())
    return Dataset(
        source=table.source,
        target=target,
        y=y,
        columns=columns,
        verdicts=verdicts,
        id=id,
        ids=table.columns[id] if id else None,
        groups=groups,
        related=related,
        written=written,
        times=times,
        conventions=replace(
            given, decimal=given.decimal or _only(used, DECIMALS), dates=given.dates or _only(used, ORDERS)
        ),
        delimiter=table.format.delimiter,
        encoding=settings.options.encoding
        or (None if table.format.encoding in UNICODE else table.format.encoding),
        numbered_columns=len(table.columns) if "1" in table.columns and not settings.options.header else None,
        account=account,
        warnings=warnings,
    )


def _inputs(values: Values, verdicts: dict[str, Verdict], keep_case: bool) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for name in sorted(verdicts, key=lambda name: (name_key(name), name)):
        kind = verdicts[name].kind
        if kind == CATEGORY:
            columns[name] = values.categories(name, keep_case)
        elif kind in (NUMBER, DATE, TIME, MEASURE, TEXT):
            columns[name] = read_column(values, name, kind, REMEDY)
    if not columns:
        why = listed(f"{quote(name)} ({v.reason or v.kind})" for name, v in verdicts.items())
        raise TableError(
            f"{values.table.source} has no column to learn from: {why}. Add one, or keep one with "
            "-p numeric=NAME or -p categorical=NAME."
        )
    return columns


def _groups(values: Values, name: str, rows: Rows) -> Rows:
    """A number for each row's group, in the order of the groups' names."""
    if len(missing := rows[values.missing(name)[rows]]):
        raise TableError(
            f"{values.table.source}: the group column {quote(name)} has no value on "
            f"{values.table.where(missing)}. Give every row a group, so that related rows stay in one fold."
        )
    labels = values.labels(name)
    whole = matching(labels.names, r"^\d+$")[labels.codes[rows]].all()
    ranks = pc.rank(pc.utf8_lpad(labels.names, 40) if whole else labels.names).to_numpy()
    return np.asarray(ranks.astype(np.intp)[labels.codes] - 1)


def _times(values: Values, name: str, kind: str, columns: dict[str, Column], rows: Rows) -> Floats:
    times = columns.get(name)
    if times is None or isinstance(times, Labels):
        remedy = "-p time takes a column of dates or numbers."
        read = (
            values.numbers
            if kind != DATE and is_mostly(values, name, values.are_numbers(name))
            else values.dates
        )
        times = read(name, remedy)
    if len(missing := rows[np.isnan(times[rows])]):
        raise TableError(
            f"{values.table.source}: the time column {quote(name)} has no value on "
            f"{values.table.where(missing)}. Give every row a time, or remove those rows."
        )
    return times


def _only(used: set[str], choices: tuple[str, ...]) -> str | None:
    found = used.intersection(choices)
    return found.pop() if len(found) == 1 else None


def _open(path: Path | None, settings: Settings) -> tuple[Table, str]:
    if path is None:
        table = _embedded()
        return table, table.require(settings.target or "diagnosis", "-p target; no --data was given")
    wanted = [name for name in (settings.target, settings.id, settings.group, settings.time) if name]
    table = read_table(path, wanted or ["target"], settings.options)
    if settings.target is None and table.find("target") is None:
        raise TableError(
            f"Name the column to predict with -p target=NAME. The columns of {table.source} are "
            f"{listed(map(quote, table.columns), 30)}."
        )
    return table, table.require(settings.target or "target", "-p target")


def _embedded() -> Table:
    from sklearn.datasets import load_breast_cancer

    data = load_breast_cancer()
    columns = {str(name): data.data[:, index] for index, name in enumerate(data.feature_names)}
    columns["diagnosis"] = data.target_names[data.target].tolist()
    return replace(read_table(pa.table(columns)), source="the Wisconsin breast cancer data of scikit-learn")


def _parts(table: Table, target: str, settings: Settings) -> dict[str, Verdict]:
    """The columns whose part the parameters settle. One that is left out may be so for several reasons."""
    parts = {target: Verdict(UNUSED, "target")}
    owners = {target: "target"}
    for key, names, verdict in (
        ("drop", settings.drop, Verdict(UNUSED, "dropped")),
        ("id", filter(None, [settings.id]), Verdict(UNUSED, "id")),
        ("group", filter(None, [settings.group]), Verdict(UNUSED, "group")),
        ("numeric", settings.numeric, Verdict(NUMBER)),
        ("categorical", settings.categorical, Verdict(CATEGORY)),
        ("datetime", settings.datetime, Verdict(DATE)),
    ):
        for given in names:
            name = table.require(given, f"-p {key}")
            if name == target or parts.get(name, verdict).kind != verdict.kind:
                raise TableError(
                    f"Column {quote(name)} is given as both {owners[name]} and {key}. Choose one."
                )
            parts[name], owners[name] = verdict, key
    return parts
