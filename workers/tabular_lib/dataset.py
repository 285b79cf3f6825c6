"""A training file, read: which column plays which part, and an account of it for the user."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from tabular_features import MAX_LEVELS, Column, Rows, read_column
from tabular_kinds import CATEGORY, DATE, ID_LIKE, NUMBER, TEXT, UNUSED, Verdict, is_id_name, judge
from tabular_reader import from_arrow, read_table
from tabular_settings import Settings
from tabular_table import Table, TableError, counted, listed, name_key, quote
from tabular_target import Target
from tabular_values import Values

_CONVENTIONS = {"comma": "decimal comma", "dmy": "day first", "mdy": "month first"}
_REMEDY = (
    "Correct the cell, name its value in -p missing=VALUE if it means that there is none, or give the "
    "column to -p categorical=NAME or -p drop=NAME."
)


class Dataset:
    """`y` and `columns` have every row of the file; `rows` lists those that have a target."""

    def __init__(self, path: Path | None, settings: Settings) -> None:
        self.settings = settings
        self.table, target = _open(path, settings)
        self.values = Values(self.table, settings.conventions)
        parts = _parts(self.table, target, settings)
        self.target = Target.infer(self.values, target, settings.task)
        self.y = self.target.read(self.values, target)
        self.rows: Rows = np.flatnonzero(~np.isnan(self.y))
        self.group = self.table.find(settings.group) if settings.group else None
        self.verdicts = {name: parts.get(name) or judge(self.values, name) for name in self.table.columns}
        self.id = self.table.find(settings.id) if settings.id else self._evident_id()
        self.columns: dict[str, Column] = {
            name: read_column(self.values, name, self.verdicts[name].kind, _REMEDY)
            for name in sorted(self.verdicts, key=lambda name: (name_key(name), name))
            if self.verdicts[name].kind in (NUMBER, DATE, CATEGORY, TEXT)
        }
        if not self.columns:
            why = listed(f"{quote(name)} ({v.reason or v.kind})" for name, v in self.verdicts.items())
            raise TableError(
                f"{self.table.source} has no column to learn from: {why}. Add one, or keep one with "
                "-p numeric=NAME or -p categorical=NAME."
            )

    def ids(self, rows: Rows) -> list[str] | None:
        return None if self.id is None else list(self.table.columns[self.id].take(rows).to_pylist())

    def groups(self) -> Rows | None:
        """A number for the group of each row that has a target, in the order of the groups' names."""
        if self.group is None:
            return None
        missing = self.rows[self.values.missing(self.group)[self.rows]]
        if len(missing):
            raise TableError(
                f"{self.table.source}: the group column {quote(self.group)} has no value on "
                f"{self.table.where(missing)}. Give every row a group, so that related rows stay in one fold."
            )
        labels = np.array(self.values.labels(self.group), dtype=object)[self.rows]
        if self.values.are_numbers(self.group)[self.rows].all() and all(map(str.isdecimal, labels)):
            labels = np.array([label.rjust(40) for label in labels], dtype=object)
        return np.unique(labels, return_inverse=True)[1]

    def describe(self) -> str:
        table, target = self.table, self.target
        task = f"classification of {listed(map(quote, target.classes))}" if target.classes else "regression"
        lines = [f"target: {quote(target.name)}{self._details(target.name)}, {task}"]
        lines += [f"{part}: {quote(name)}" for part, name in (("id", self.id), ("group", self.group)) if name]
        kinds = defaultdict(list)
        for name, verdict in self.verdicts.items():
            if name in self.columns:
                kinds[verdict.kind].append(quote(name) + self._details(name))
            elif name not in (target.name, self.id, self.group):
                kinds["not used"].append(f"{quote(name)} ({verdict.reason or verdict.kind})")
        for kind, entries in kinds.items():
            lines += _wrapped(kind, entries)
        title = f"Read {table.source} ({table.form}): {counted(len(table), 'row')}"
        return "\n  ".join([title, *lines, *table.notes, *self._warnings()])

    def _evident_id(self) -> str | None:
        named = (
            name for name, verdict in self.verdicts.items() if verdict.kind == ID_LIKE and is_id_name(name)
        )
        return next(named, None)

    def _details(self, name: str) -> str:
        column, verdict = self.columns.get(name), self.verdicts[name]
        details = [_CONVENTIONS.get(self.values.used.get(name, ""), "")]
        if column is not None:
            if verdict.kind == CATEGORY:
                count = len(set(column) - {""})
                details.append(
                    counted(count, "value") + f", the commonest {MAX_LEVELS} used" * (count > MAX_LEVELS)
                )
            missing = column.count("") if isinstance(column, list) else int(np.isnan(column).sum())
            details += [verdict.reason, f"{missing:,} missing" if missing else ""]
        return f" ({', '.join(filter(None, details))})" if any(details) else ""

    def _warnings(self) -> Iterator[str]:
        if len(unlabelled := np.flatnonzero(np.isnan(self.y))):
            yield (
                f"Neither trained on nor validated, with no target: {counted(len(unlabelled), 'row')} "
                f"({self.table.where(unlabelled)})."
            )
        categories = {name: self.columns[name] for name, v in self.verdicts.items() if v.kind == CATEGORY}
        for name, labels in {self.target.name: self.target.classes, **categories}.items():
            distinct = sorted(map(str, set(labels)))
            counts = Counter(label.casefold() for label in distinct)
            if alike := [quote(label) for label in distinct if counts[label.casefold()] > 1]:
                yield f"In {quote(name)}, these differ only in letter case, and stay apart: {listed(alike)}."


def _open(path: Path | None, settings: Settings) -> tuple[Table, str]:
    if path is None:
        table = _embedded()
        return table, table.require(settings.target or "diagnosis", "-p target; no --data was given")
    wanted = [name for name in (settings.target, settings.id, settings.group) if name]
    table = read_table(path, wanted or ["target"], encoding=settings.encoding, sheet=settings.sheet)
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
    return from_arrow(pa.table(columns), "the Wisconsin breast cancer data", "shipped with scikit-learn")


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
    ):
        for given in names:
            name = table.require(given, f"-p {key}")
            if name == target or parts.get(name, verdict).kind != verdict.kind:
                raise TableError(
                    f"Column {quote(name)} is given as both {owners[name]} and {key}. Choose one."
                )
            parts[name], owners[name] = verdict, key
    return parts


def _wrapped(kind: str, entries: list[str]) -> list[str]:
    lines = [f"{kind}:"]
    for index, entry in enumerate(entries):
        if index and len(lines[-1]) + len(entry) > 90:
            lines.append(" ")
        lines[-1] += f" {entry}{',' * (index < len(entries) - 1)}"
    return lines
