"""Counts the holdout's rows that are also in the training data, whatever form each was saved in."""

from __future__ import annotations

import codecs
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from isorun.inputs import tables, walk


class Overlap(NamedTuple):
    shared: int
    total: int
    unit: str = "rows"


def count(
    holdout: str,
    data: str,
    params: Mapping[str, Any] | None = None,
    warn: Callable[[str], None] | None = None,
) -> Overlap:
    """Tables are read as the tabular worker reads them with `params`. The rest is compared file by file.

    `warn` is told if what seems a table could not be read.
    """
    try:
        if os.path.isfile(holdout) and os.path.isfile(data):
            return _count_rows(holdout, data, params or {})
    except Exception as error:  # A check that fails is no reason to lose a model.
        if warn and (params or tables.named_as(data) in (tables.TABLE, tables.RECORDS)):
            warn(f"could not check whether the holdout's rows are in the training data: {error}")
    ours = {path: facts.st_size for path, facts in walk.files(holdout)}
    sizes = set(ours.values())
    known = {_digest(path) for path, facts in walk.files(data) if facts.st_size in sizes}
    return Overlap(sum(_digest(path) in known for path in ours) if known else 0, len(ours), "files")


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _count_rows(holdout: str, data: str, params: Mapping[str, Any]) -> Overlap:
    import numpy as np

    if all(tables.named_as(path) == tables.RECORDS for path in (holdout, data)):
        waiting = Counter(_records(holdout))
        total = waiting.total()
        for record in _records(data):
            waiting.pop(record, None)
        return Overlap(total - waiting.total(), total)
    from isorun.retraining.gate.matching import row_hashes

    ours, theirs = row_hashes(holdout, data, params)
    return Overlap(int(np.isin(ours, theirs).sum()), len(ours))


def _records(path: str) -> Iterator[bytes]:
    """The rows of an array, or the lines of a JSON Lines file."""
    import numpy as np
    from isorun_workers.table_reader import unpack

    if path.lower().endswith(".npy"):
        yield from (hashlib.sha256(row.tobytes()).digest() for row in np.load(path, mmap_mode="r"))
        return
    with unpack(Path(path)).open() as file:
        yield from filter(None, (line.removeprefix(codecs.BOM_UTF8).strip() for line in file))
