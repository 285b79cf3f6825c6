"""Finds the holdout's rows that are also in the training data, and makes a holdout without them."""

from __future__ import annotations

import codecs
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from isorun.inputs import tables, walk
from isorun.retraining.table import partitions
from isorun.store import files
from isorun.system import held_files

_WITHOUT_LINES = (".parquet", ".pq", ".xlsx", ".xls")


class Shared(NamedTuple):
    # For each of the holdout's rows or files, whether the training data has it too.
    marks: Sequence[bool]
    unit: str = "rows"
    # Why the two could not be compared.
    problem: str | None = None


def find(holdout: str, data: str, params: Mapping[str, Any] | None = None) -> Shared:
    """Tables are read as the tabular worker reads them with `params`. The rest is compared file by file."""
    our_files, their_files = partitions.files(holdout), partitions.files(data)
    try:
        if our_files and their_files:
            if all(os.path.isfile(p) and tables.named_as(p) == tables.RECORDS for p in (holdout, data)):
                return Shared(_shared_records(our_files, their_files))
            from isorun.retraining.gate.matching import shared_rows

            if (marks := shared_rows(holdout, data, params or {})) is not None:
                return Shared(marks.tolist())
    except Exception as error:
        if params or os.path.isdir(data) or tables.named_as(data) in (tables.TABLE, tables.RECORDS):
            # The worker may well read what is no table, such as rows of different lengths.
            suffixes = {Path(file).suffix.lower() for file in (*our_files, *their_files)}
            if len(suffixes) == 1 and suffixes.isdisjoint(_WITHOUT_LINES):
                with suppress(Exception):
                    return Shared(_shared_records(our_files, their_files, skip=1), "lines")
            return Shared([], problem=str(error))
    ours = {path: facts.st_size for path, facts in walk.files(holdout)}
    sizes = set(ours.values())
    digest = partial(_digest, open_here=held_files.held())
    known = {digest(path) for path, facts in walk.files(data) if facts.st_size in sizes}
    return Shared([bool(known) and digest(path) in known for path in ours], "files")


def without(holdout: str, shared: Shared, params: Mapping[str, Any], folder: Path) -> str | None:
    """A copy of the holdout in `folder`, without what is shared. None if no such copy can be made."""
    import numpy as np
    from isorun_workers.table_reader import TableError

    from isorun.retraining.gate.holdout import select
    from isorun.retraining.table.divide import link

    files.remove(folder)
    if shared.unit == "rows":
        fresh = ~np.array(shared.marks)
        try:
            return select(holdout, params, folder, lambda values, start: fresh[start:][: len(values.table)])[
                0
            ]
        except (TableError, IndexError):
            return None
    paths = [path for path, _ in walk.files(holdout)]
    # Among files of several kinds, one may list the others.
    if all(shared.marks) or not all(path.lower().endswith(partitions.IMAGES) for path in paths):
        return None
    target = folder / os.path.basename(holdout)
    for path in (path for path, is_shared in zip(paths, shared.marks, strict=True) if not is_shared):
        link(path, target / os.path.relpath(path, holdout))
    return str(target)


def _digest(path: str, open_here: set[tuple[int, int]]) -> bytes:
    with held_files.reading(path, open_here) as file:
        return hashlib.file_digest(file, "sha256").digest()


def _shared_records(holdout: list[str], data: list[str], skip: int = 0) -> list[bool]:
    """`skip` leaves out the holdout's headers."""
    ours = [record for file in holdout for record in islice(_records(file), skip, None)]
    waiting = set(ours)
    for file in data:
        waiting.difference_update(_records(file))
    return [record not in waiting for record in ours]


def _records(path: str) -> Iterator[bytes]:
    """The rows of an array, or the lines of a text file."""
    import numpy as np
    from isorun_workers.table_reader import unpack

    if path.lower().endswith(".npy"):
        yield from (hashlib.sha256(row.tobytes()).digest() for row in np.load(path, mmap_mode="r"))
        return
    with unpack(Path(path)).open() as file:
        yield from filter(None, (line.removeprefix(codecs.BOM_UTF8).strip() for line in file))
