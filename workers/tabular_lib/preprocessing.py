"""Everything between a file and a model's inputs, saved beside the model as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from . import fitness, later
from .dataset import Dataset
from .expansion import Expansion
from .features import Column, Feature, Inputs, Rows
from .reader import (
    CATEGORY,
    DATE,
    TIME,
    Conventions,
    Labels,
    Range,
    ReadOptions,
    Table,
    TableError,
    Values,
    check_ranges,
    fold,
    quote,
    read_table,
)
from .shared import StrPath, counted, listed
from .spellings import respelt
from .target import Target
from .written import Written, share_missing

FILE = "preprocessing.json"
VERSION = 3

_FEWEST_EMPTY = 5  # Rows. Fewer may all lack a value by chance.


@dataclass(frozen=True)
class Preprocessing:
    target: Target
    features: Sequence[Feature]
    id: str | None
    conventions: Conventions
    delimiter: str | None
    encoding: str | None
    fold: int | None
    numbered_columns: int | None = None
    model: str = "net"
    expansion: Expansion | None = None
    version: int = VERSION
    written: Mapping[str, Written] = field(default_factory=dict)
    """Versions 1 and 2 did not record it."""

    @classmethod
    def fit(cls, dataset: Dataset, rows: Rows, fold: int | None = None, model: str = "net") -> Preprocessing:
        features = [
            Feature.fit(name, dataset.verdicts[name].kind, column, rows)
            for name, column in dataset.columns.items()
        ]
        return cls(
            dataset.target.fitted(dataset.y[rows]),
            features,
            dataset.id,
            dataset.conventions,
            dataset.delimiter,
            dataset.encoding,
            fold,
            dataset.numbered_columns,
            model,
            written=dataset.written,
        )

    @property
    def label_key(self) -> Callable[[str], str]:
        """What two spellings of one category share. Version 1 told character widths apart."""
        return str.casefold if self.version == 1 else fold

    def encode(self, columns: Mapping[str, Column]) -> Inputs:
        return np.hstack([feature.encode(columns[feature.name], self.label_key) for feature in self.features])

    def sources(self) -> list[int]:
        """For each input that `encode` gives, the number of its feature."""
        return [number for number, feature in enumerate(self.features) for _ in range(feature.width)]

    def save(self, folder: Path) -> None:
        text = json.dumps(asdict(self), indent=1, allow_nan=False)
        (folder / FILE).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: StrPath) -> Preprocessing:
        path = Path(folder) / FILE
        try:
            saved = json.loads(path.read_bytes())
            version = saved["version"]
            if version in (1, 2, VERSION):
                saved["target"] = Target(**saved["target"])
                saved["features"] = [Feature(**feature) for feature in saved["features"]]
                saved["conventions"] = Conventions.load(saved["conventions"])
                saved["written"] = {name: Written(**each) for name, each in saved.get("written", {}).items()}
                saved["expansion"] = saved.get("expansion") and Expansion(**saved["expansion"])
                return cls(**saved)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise TableError(
                f"Cannot read {str(path)!r} ({error}). Give the folder of one fold that this worker trained."
            ) from None
        raise TableError(
            f"{str(path)!r} has format version {version!r}, and this worker reads up to version {VERSION}. "
            "Use the worker that trained the model."
        )

    def open(self, data: Any) -> Values:
        """Another file, or a DataFrame. With another separator it may have another decimal mark."""
        names = [feature.name for feature in self.features]
        # Version 1 read any text that is not Unicode as cp1252, and saved its categories so.
        encoding = self.encoding or ("cp1252" if self.version == 1 else None)
        known, kept = self._vocabulary()
        options = ReadOptions(not self.numbered_columns, encoding, every_row=True, known=known)
        table = read_table(data, [*names, self.target.name], options)
        if self.numbered_columns:
            self._renumber(table, self.numbered_columns)
        alike = table.format.delimiter == self.delimiter
        conventions = self.conventions if alike else replace(self.conventions, decimal=None)
        values = Values(table, conventions, inherited=True)
        for name, each in kept.items():
            values.kept[table.find(name) or name] = each
        return values

    def _vocabulary(self) -> tuple[frozenset[str], dict[str, set[str]]]:
        """The words of the categories, and for each column those of them that only look like "missing"."""
        levels = {feature.name: feature.levels for feature in self.features if feature.kind == CATEGORY}
        levels[self.target.name] = self.target.classes
        # From the whole training file, so that every fold finds the same rows.
        known = frozenset(word for each in self.written.values() for word in each.words)
        known = known or frozenset(level.lower() for each in levels.values() for level in each)
        return known, {name: {"NA", "Na"}.intersection(each) for name, each in levels.items()}

    def way_of_reading(self) -> object:
        """Where this is equal, as it mostly is for a model's folds, `open` and `parse` give the same."""
        kinds = [(feature.name, feature.kind) for feature in self.features]
        form = (self.version, self.encoding, self.delimiter, self.numbered_columns, self.conventions)
        return kinds, self.target.name, form, self.written, self._vocabulary()

    def read(self, values: Values, parsed: Mapping[str, Column] | None = None) -> dict[str, Column]:
        """Each feature as it was read in training. A few odd values go in the table's notes."""
        parsed, columns, categories = parsed or self.parse(values), {}, {}
        for feature, name in zip(self.features, self._locate(values.table), strict=True):
            column, written = parsed[feature.name], self.written.get(feature.name)
            if isinstance(column, Labels) and feature.kind == CATEGORY:
                if self.version > 1 and not (written and written.exact):
                    column = respelt(column, feature.levels)
                categories[name] = (column, feature.levels, written or Written())
            columns[feature.name] = column
        fitness.check_labels(values.table, categories, self.label_key)
        return columns

    def parse(self, values: Values) -> dict[str, Column]:
        """The part of `read` that does not depend on this fold's categories."""
        columns, amounts = {}, {}
        for feature, name in zip(self.features, self._locate(values.table), strict=True):
            written = self.written.get(feature.name)
            column = later.read(values, name, feature.kind, written)
            if written and written.needed and len(column) >= _FEWEST_EMPTY and share_missing(column) == 1:
                raise TableError(
                    f"{values.table.source}: column {quote(name)} is empty in all {len(column):,} rows, but "
                    "in training it nearly always had a value. Export it again, or train with -p drop=NAME "
                    "or -p unchecked=NAME."
                )
            if not isinstance(column, Labels) and written and written.checked and feature.kind != TIME:
                usual = Range(
                    written.low, written.high, written.smallest, feature.kind == DATE, "%" in written.units
                )
                amounts[name] = (column, usual)
            columns[feature.name] = column
        check_ranges(values.table, amounts, fitness.REMEDY)
        return columns

    def _renumber(self, table: Table, count: int) -> None:
        """Without a header, only a column's place tells which it is."""
        names = [str(number + 1) for number in range(count)]
        if len(table.columns) == count - 1:
            names.remove(self.target.name)
        elif len(table.columns) != count:
            raise TableError(
                f"{table.source} has {counted(len(table.columns), 'column')}. The model was trained on a "
                f"file of {count} with no header: give the same, with or without column {self.target.name}."
            )
        table.columns = dict(zip(names, table.columns.values(), strict=True))

    def _locate(self, table: Table) -> list[str]:
        wanted = [feature.name for feature in self.features]
        found = {name: table.find(name) for name in wanted}
        # Two features whose names differ only in letter case must not both read one column.
        absent = [
            name for name, match in found.items() if match is None or (match != name and match in found)
        ]
        if absent:
            raise TableError(
                f"{table.source} lacks {counted(len(absent), 'column')} that the model was trained on: "
                f"{listed(map(quote, absent), 30)}. Add or rename them. "
                f"Its columns are {listed(map(quote, table.columns), 30)}."
            )
        return [found[name] or name for name in wanted]
