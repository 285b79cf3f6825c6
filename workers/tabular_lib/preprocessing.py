"""Everything between a file and a model's inputs, saved beside the model as JSON."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from tabular_dataset import Dataset
from tabular_dates import ORDERS
from tabular_features import Column, Feature, Inputs, Rows, positions, read_column
from tabular_kinds import CATEGORY
from tabular_reader import read_table
from tabular_table import Table, TableError, counted, listed, quote
from tabular_target import Target
from tabular_values import DECIMALS, Conventions, Values

FILE = "preprocessing.json"
VERSION = 1

_REMEDY = "The model was trained with that type in this column. Correct the cell, or leave it empty."


@dataclass(frozen=True)
class Preprocessing:
    target: Target
    features: Sequence[Feature]
    id: str | None
    conventions: Conventions
    delimiter: str | None
    encoding: str | None
    fold: int | None

    @classmethod
    def fit(cls, dataset: Dataset, rows: Rows, fold: int | None = None) -> Preprocessing:
        features = [
            Feature.fit(name, dataset.verdicts[name].kind, column, rows)
            for name, column in dataset.columns.items()
        ]
        given, used = dataset.settings.conventions, set(dataset.values.used.values())
        conventions = replace(
            given, decimal=given.decimal or _only(used, DECIMALS), dates=given.dates or _only(used, ORDERS)
        )
        target = dataset.target.fitted(dataset.y[rows])
        return cls(
            target,
            features,
            dataset.id,
            conventions,
            dataset.table.delimiter,
            dataset.settings.encoding,
            fold,
        )

    def encode(self, columns: Mapping[str, Column]) -> Inputs:
        return np.hstack([feature.encode(columns[feature.name]) for feature in self.features])

    def save(self, folder: Path) -> None:
        text = json.dumps({"version": VERSION, **asdict(self)}, indent=1, allow_nan=False)
        (folder / FILE).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Preprocessing:
        path = Path(folder) / FILE
        try:
            saved = json.loads(path.read_bytes())
            version = saved.pop("version")
            if version == VERSION:
                saved["target"] = Target(**saved["target"])
                saved["features"] = [Feature(**feature) for feature in saved["features"]]
                saved["conventions"] = Conventions(**saved["conventions"])
                return cls(**saved)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise TableError(
                f"Cannot read {str(path)!r} ({error}). Give the folder of one fold that this worker trained."
            ) from None
        raise TableError(
            f"{str(path)!r} has format version {version!r}, and this worker reads version {VERSION}. "
            "Use the worker that trained the model."
        )

    def open(self, path: str | os.PathLike[str]) -> Values:
        """Another file. With another separator it has another origin, and may have another decimal mark."""
        names = [feature.name for feature in self.features]
        table = read_table(path, [*names, self.target.name], encoding=self.encoding)
        alike = table.delimiter == self.delimiter
        conventions = self.conventions if alike else replace(self.conventions, decimal=None)
        return Values(table, conventions, inherited=True)

    def read(self, values: Values) -> dict[str, Column]:
        """Each feature as the type that it had in training. Unknown categories go in the table's notes."""
        columns = {}
        for feature, name in zip(self.features, self._locate(values.table), strict=True):
            column = columns[feature.name] = read_column(values, name, feature.kind, _REMEDY)
            if feature.kind == CATEGORY and isinstance(column, list):
                unknown = [column[row] for row in np.flatnonzero(positions(column, feature.levels) < 0)]
                if unknown := list(filter(None, unknown)):
                    values.table.notes.append(
                        f"In {quote(name)}, unknown values are ignored ({counted(len(unknown), 'row')}): "
                        f"{listed(map(quote, sorted(set(unknown))))}."
                    )
        return columns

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
                f"{listed(map(quote, absent), 30)}. Add or rename them; cells may be empty. "
                f"Its columns are {listed(map(quote, table.columns), 30)}."
            )
        return [found[name] or name for name in wanted]


def _only(used: set[str], choices: Sequence[str]) -> str | None:
    found = used.intersection(choices)
    return found.pop() if len(found) == 1 else None
