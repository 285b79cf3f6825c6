"""Reads every run in a store."""

from __future__ import annotations

from isorun.errors import IsorunError
from isorun.results.result import RunResult, read
from isorun.store.folders import Store


def read_all(store: Store) -> tuple[list[RunResult], dict[str, str]]:
    """The runs, oldest first, and by name the reason why each of the others cannot be read."""
    results, problems = [], {}
    for name in store.names():
        try:
            results.append(read(store.folder(name)))
        except IsorunError as error:
            problems[name] = str(error)
    return sorted(results, key=lambda result: result.created), problems
