"""Chooses a fold's training and validation rows, exactly as scikit-learn's splitters do."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from isorun.errors import WorkerError

DEFAULT_FOLDS = 5
_ISO_DATE = re.compile(r"\d{4}-\d\d(?:$|-\d\d)")


class Split(NamedTuple):
    fit: Any
    validation: Any
    total: int
    # A hash of every fold's rows. Two jobs have the same one only if they split the same data alike.
    signature: str
    ordered: bool = False
    # Each row's class, as its position among the sorted classes, if the split is stratified.
    strata: Any = None

    @property
    def classes(self) -> tuple[int, list[int]]:
        """How many classes there are, and which of them have no training row."""
        if self.strata is None:
            return 0, []
        count = int(self.strata.max()) + 1
        return count, sorted(set(range(count)) - set(self.strata[self.fit].tolist()))

    @property
    def newest_rows_unseen(self) -> int:
        """How many rows are newer than all the training rows. It is 0 unless the split is ordered."""
        return self.total - len(self.fit) if self.ordered else 0


def split(
    n: int,
    fold: int | None,
    folds: int | None,
    seed: int,
    stratify: Any,
    groups: Any,
    ordered: bool,
    gap: int = 0,
) -> Split:
    import numpy as np
    from sklearn import model_selection

    if not isinstance(n, int | np.integer):
        raise WorkerError("job.split takes the number of rows first, as in job.split(len(y), stratify=y).")
    for name, values in (("stratify", stratify), ("groups", groups)):
        if values is not None and len(values) != n:
            raise WorkerError(f"job.split got {n} rows but {len(values)} values of {name}. Give one a row.")
    if ordered and stratify is not None:
        raise WorkerError("job.split cannot keep rows ordered and also stratify them. Choose one.")
    if not isinstance(gap, int | np.integer) or gap < 0 or (gap and not ordered):
        raise WorkerError("job.split takes a gap only with ordered=True, as a whole number from 0 up.")
    count = folds or DEFAULT_FOLDS
    if ordered:
        parts = _in_time(n, count, groups, gap)
    else:
        kind = ("Stratified" if stratify is not None else "") + ("Group" if groups is not None else "")
        splitter = getattr(model_selection, kind + "KFold")(count, shuffle=True, random_state=seed)
        parts = splitter.split(np.empty((n, 0)), stratify, groups)
    # A single model of a time series should train on as much as it can, and be validated on the newest rows.
    wanted = fold if fold is not None else count - 1 if ordered else 0
    signature = hashlib.sha256()
    try:
        for number, rows in enumerate(parts):
            signature.update(rows[1].astype("<i8").tobytes() + b"/")
            if number == wanted:
                fit, validation = rows
    except ValueError as error:
        remedy = "a smaller gap, or more rows or groups" if ordered else "and stratify only by class labels"
        raise WorkerError(
            f"job.split cannot make {count} folds of {n} rows: {error} Use fewer --folds, {remedy}."
        ) from None
    strata = None if stratify is None else np.unique(np.ravel(stratify), return_inverse=True)[1]
    return Split(fit, validation, int(n), signature.hexdigest()[:16], ordered, strata)


def _in_time(n: int, count: int, groups: Any, gap: int) -> Iterator[tuple[Any, Any]]:
    """Apply TimeSeriesSplit to the rows or, if there are groups, to whole groups."""
    import numpy as np
    from sklearn.model_selection import TimeSeriesSplit

    times = np.arange(n) if groups is None else _times_of(groups)
    for fit, validation in TimeSeriesSplit(count, gap=gap).split(np.empty((times.max(initial=-1) + 1, 0))):
        yield (
            np.flatnonzero(times <= fit[-1]),
            np.flatnonzero((times >= validation[0]) & (times <= validation[-1])),
        )


def _times_of(groups: Any) -> Any:
    """Number each row's group from 0, oldest first.

    Dates are ordered by value. Other groups are taken in the order of the rows if each group's rows
    are adjacent, and else by value if they are numbers.
    """
    import numpy as np
    import pandas as pd

    times, names = pd.factorize(pd.Series(np.asarray(groups)))
    if (times < 0).any():
        raise WorkerError(
            "job.split cannot order rows whose group is missing. Drop those rows, or fill them in."
        )
    are_dates = all(hasattr(each, "year") or _ISO_DATE.match(str(each)) for each in names)
    if not are_dates and (np.diff(times) >= 0).all():
        return times
    if not are_dates and not pd.api.types.is_numeric_dtype(names.infer_objects()):
        raise WorkerError(
            "job.split cannot tell which group is oldest, as the groups are text and their rows are mixed. "
            "Sort the rows by time, or give dates or numbers as the groups."
        )
    return np.argsort(names.argsort())[times]
