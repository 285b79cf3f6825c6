"""Copies a table's rows into smaller tables of the same form: a file for a file, a folder for a folder."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from isorun_workers.table_reader import TableError, Values

from isorun.retraining.table import partitions, pieces
from isorun.retraining.table.rows import Positions, Rows

# Given a partition and the number of rows before it, returns the positions that go to each table.
Choice = Callable[[Values, int], Mapping[Path, Positions]]


def divide(path: str, wanted: Sequence[str], params: pieces.Params, choose: Choice) -> Counter[Path]:
    """Return the number of rows in each table. One partition is in memory at a time. Raises TableError."""
    counts, written, offset = Counter[Path](), set[str](), 0
    is_folder = os.path.isdir(path)
    for file in pieces.filled(path, params):
        try:
            rows = Rows(file, wanted, params)
            choice = choose(pieces.placed(rows.values, file, path), offset)
        except TableError as error:
            raise pieces.located(error, file, path) from None
        offset += len(rows.table)
        for target, positions in choice.items():
            counts[target] += len(positions)
            if len(positions):
                place = target / os.path.relpath(file, path) if is_folder else target
                written.add(str(place))
                if is_folder and len(positions) == len(rows.table):
                    link(file, place)
                else:
                    rows.write(positions, place)
    notes = partitions.notes(path) if is_folder else []
    for target in counts:
        for file in notes if counts[target] else ():
            link(file, place := target / os.path.relpath(file, path))
            written.add(str(place))
        _remove_others(target, written)
    return counts


def link(file: str, place: Path) -> None:
    """A whole partition takes no space."""
    with suppress(OSError):
        if os.readlink(place) == file:
            return
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)
    place.symlink_to(file)


def _remove_others(target: Path, written: set[str]) -> None:
    """What an earlier night left there, with the links to partitions that have gone."""
    if target.is_file() and str(target) not in written:
        target.unlink()
    for parent, _, names in os.walk(target, topdown=False):
        for stale in {os.path.join(parent, name) for name in names} - written:
            os.unlink(stale)
        if not os.listdir(parent):
            os.rmdir(parent)
