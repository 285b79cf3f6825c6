"""Reads several trials' out-of-fold rows into one array, and refuses trials that do not match."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from isorun.errors import UsageError
from isorun.loader import outputs as blending
from isorun.loader.outputs import NotProbabilitiesError
from isorun.loader.predictions import PredictionError, Predictions
from isorun.predictions.oof import OutOfFold
from isorun.results.oof import read_trial
from isorun.results.trial_refs import RunTrial
from isorun.trained.ensemble.targets import Targets, class_order, interpret

# A larger array is kept in a temporary file.
_MAX_IN_MEMORY = 1 << 30


class Candidate(NamedTuple):
    """A trial, and how its own columns map onto the table's."""

    source: RunTrial
    classes: list[str]
    order: list[int]
    # False if it predicts hard labels, 0 or 1.
    probabilities: bool
    # Whether its columns have names of the worker's choice, as a DataFrame's do.
    named: bool


@dataclass
class Table:
    """Rows are in the order of the folds, and within a fold in the data's order."""

    # The first trial's folds, for their rows and ids.
    folds: list[OutOfFold]
    targets: Targets
    # Indexed by candidate, row, and class or amount.
    values: Any
    candidates: list[Candidate] = field(default_factory=list)
    # The names of the trials that were left out, as some of their predictions are not finite.
    broken: list[str] = field(default_factory=list)

    @property
    def slices(self) -> list[slice]:
        """Each fold's rows."""
        ends = np.cumsum([0, *(len(fold.rows) for fold in self.folds)]).tolist()
        return [slice(start, stop) for start, stop in pairwise(ends)]


def load(trials: list[RunTrial]) -> Table:
    try:
        return _load(trials, as_amounts=False)
    except NotProbabilitiesError:
        # Targets of 0 and 1 with scores outside that range can still be blended, as amounts.
        return _load(trials, as_amounts=True)


def _load(trials: list[RunTrial], as_amounts: bool) -> Table:
    table: Table | None = None
    # Trials of one worker have the same targets and columns, which are then interpreted only once.
    last: tuple[Any, list[str], Targets, list[int]] | None = None
    for source in trials:
        try:
            folds = read_folds(source)
            y, made = _joined(folds)
            names = made.names
            if table:
                check_same_rows(folds, table.folds, trials[0].name)
            if last is None or names != last[1] or not np.array_equal(y, last[0]):
                own = interpret(y, made, as_amounts)
                table = table or Table(folds, own, _allocate(len(trials), own))
                last = y, names, own, class_order(own, table.targets, trials[0].name)
            assert table
            _add(table, source, made, *last[2:])
        except (PredictionError, UsageError) as error:
            if isinstance(error, NotProbabilitiesError) and not as_amounts and _is_one_score(y, made):
                raise
            reason = str(error).rstrip(".")
            raise UsageError(f"{source.name} cannot be used: {reason[0].lower()}{reason[1:]}.") from None
    assert table
    table.values = table.values[: len(table.candidates)]
    return table


def read_folds(source: RunTrial) -> list[OutOfFold]:
    """A trial's folds, each sorted by row."""
    return [_sorted(fold) for fold in read_trial(source.result, source.trial)]


def _sorted(fold: OutOfFold) -> OutOfFold:
    if (np.diff(fold.rows) > 0).all():
        return fold
    order = np.argsort(fold.rows)
    predictions = fold.predictions.take(order)
    ids, y = (None if values is None else values[order] for values in (fold.ids, fold.y))
    return fold._replace(rows=fold.rows[order], predictions=predictions, ids=ids, y=y)


def _joined(folds: list[OutOfFold]) -> tuple[Any, Predictions]:
    if any(fold.y is None for fold in folds):
        raise PredictionError(
            "it saved no targets with its out-of-fold rows. Call job.save_oof(predictions, y=y[val]) in "
            "the worker, and train again"
        )
    by_column = zip(*(fold.columns for fold in folds), strict=True)
    columns = [(parts[0][0], np.concatenate([values for _, values in parts])) for parts in by_column]
    made = Predictions("frame", [n for n, _ in columns], [v for _, v in columns], folds[0].predictions.ids)
    return np.concatenate([fold.y for fold in folds]), made


def check_same_rows(folds: list[OutOfFold], reference: list[OutOfFold], other: str) -> None:
    if len(folds) != len(reference):
        raise PredictionError(
            f"it has {len(folds)} folds, and {other} has {len(reference)}. Use the same --folds and --repeats"
        )
    counts = [max(each[0].total, 0) or sum(len(fold.rows) for fold in each) for each in (folds, reference)]
    if counts[0] != counts[1] and (folds[0].total < 0) == (reference[0].total < 0):
        raise PredictionError(
            f"its data has {counts[0]:,} rows, and that of {other} {counts[1]:,}. Use the same data"
        )
    for own, theirs in zip(folds, reference, strict=True):
        if not np.array_equal(own.rows, theirs.rows):
            raise PredictionError(
                f"its fold {own.number} validated other rows than that of {other}. Use the same --folds and "
                "--seed, and give job.split the same arguments"
            )


def _allocate(count: int, targets: Targets) -> Any:
    shape, dtype = (
        (count, len(targets.y), targets.width),
        np.dtype("f4" if len(targets.classes) > 2 else "f8"),
    )
    if np.prod(shape) * dtype.itemsize <= _MAX_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(prefix="isorun-ensemble-") as file:
        # Reserved now, as a full disk would otherwise end the process with a signal.
        for _ in range(count):
            file.write(bytes(shape[1] * shape[2] * dtype.itemsize))
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def _add(table: Table, source: RunTrial, made: Predictions, own: Targets, order: list[int]) -> None:
    values = blending.outputs(made, own.classes, own.width)
    if not np.isfinite(values).all():
        table.broken.append(source.name)
        return
    table.values[len(table.candidates)] = values[:, order[-own.width :]]
    name, first = made.columns()[blending.output_positions(made, own.classes, own.width)[0]]
    table.candidates.append(
        Candidate(source, own.classes, order, first.dtype.kind == "f", not name.startswith("prediction"))
    )


def _is_one_score(y: Any, made: Predictions) -> bool:
    return y.dtype.kind != "U" and len(blending.candidate_positions(made)[0]) == 1
