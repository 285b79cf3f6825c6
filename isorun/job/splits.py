"""A fold's rows, exactly as scikit-learn's splitters choose them."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

from isorun.errors import WorkerError

DEFAULT_FOLDS = 5


class Split(NamedTuple):
    fit: Any
    validation: Any
    total: int
    # A hash of every fold's rows: equal in all folds only if they split the same data alike.
    signature: str


def split(
    n: int, fold: int | None, folds: int | None, seed: int, stratify: Any, groups: Any, ordered: bool
) -> Split:
    import numpy as np
    from sklearn import model_selection

    if not isinstance(n, int | np.integer):
        raise WorkerError("job.split takes the number of rows first, as in job.split(len(y), stratify=y).")
    for name, values in (("stratify", stratify), ("groups", groups)):
        if values is not None and len(values) != n:
            raise WorkerError(f"job.split got {n} rows but {len(values)} values of {name}. Give one a row.")
    if ordered and (stratify is not None or groups is not None):
        raise WorkerError("job.split cannot keep rows ordered and also stratify or group them. Choose one.")
    count = folds or DEFAULT_FOLDS
    if ordered:
        splitter = model_selection.TimeSeriesSplit(count)
    else:
        kind = ("Stratified" if stratify is not None else "") + ("Group" if groups is not None else "")
        splitter = getattr(model_selection, kind + "KFold")(count, shuffle=True, random_state=seed)
    signature = hashlib.sha256()
    try:
        for number, rows in enumerate(splitter.split(np.empty((n, 0)), stratify, groups)):
            signature.update(rows[1].astype("<i8").tobytes() + b"/")
            if number == (fold or 0):
                fit, validation = rows
    except ValueError as error:
        raise WorkerError(
            f"job.split cannot make {count} folds of {n} rows: {error} "
            "Use fewer --folds, and stratify only by class labels."
        ) from None
    return Split(fit, validation, int(n), signature.hexdigest()[:16])
