"""Learning curves, put together from the reports in a ledger."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

from isorun.core.records import Report
from isorun.export.steps import Steps
from isorun.results.result import RunResult
from isorun.store.ledger import Ledger

# Steps, and the values at them.
Curve = tuple[list[float], list[float]]


class Curves(dict[int, dict[str, dict[int, Curve]]]):
    """By trial, metric and fold. A retry replaces its job's curves from the first step that it reports."""

    def __init__(self, reports: Iterable[Report] = ()) -> None:
        self._steps: dict[tuple[int, int | None, int], Steps] = {}
        self.add(reports)

    def add(self, reports: Iterable[Report]) -> None:
        for report in reports:
            if (placer := self._steps.get(report[:3])) is None:
                placer = self._steps[report[:3]] = Steps()
            trial, fold = self.setdefault(report.trial, {}), report.fold or 0
            for name, value in report.metrics.items():
                steps, values = trial.setdefault(name, {}).setdefault(fold, ([], []))
                step = placer.place(name, report.step)
                if steps and step <= steps[-1]:
                    cut = bisect_left(steps, step)
                    del steps[cut:], values[cut:]
                steps.append(step)
                values.append(value)

    def copy_of(self, trials: Iterable[int]) -> Curves:
        copy = Curves()
        for number in filter(self.__contains__, trials):
            copy[number] = {
                name: {fold: (steps[:], values[:]) for fold, (steps, values) in folds.items()}
                for name, folds in self[number].items()
            }
        return copy


def curves_frame(result: RunResult, trial: int | None) -> Any:
    """A DataFrame with a row for each trial, fold and step, and a column for each metric."""
    import pandas

    with Ledger(result.folder.ledger) as ledger:
        curves = Curves(ledger.reports(None if trial is None else [result.trial(trial).number]))
    index = ["trial", "fold", "step"]
    rows: dict[tuple[int, int, float], dict[str, float]] = {}
    for number, metrics in curves.items():
        for name, folds in metrics.items():
            column = f"metric_{name}" if name in index else name
            for fold, curve in folds.items():
                for step, value in zip(*curve, strict=True):
                    rows.setdefault((number, fold, step), {})[column] = value
    records = [dict(zip(index, key, strict=True)) | rows[key] for key in sorted(rows)]
    return pandas.DataFrame(records, columns=None if records else index)
