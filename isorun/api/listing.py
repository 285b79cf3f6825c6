"""`isorun.list_runs`: what is in a store."""

from __future__ import annotations

import warnings

from isorun.api.keywords import PathLike
from isorun.api.result import Result
from isorun.results.listing import read_all
from isorun.store.folders import Store


def list_runs(*, store: PathLike | None = None) -> list[Result]:
    """Return every run in the store, oldest first. A run that cannot be read is left out, with a warning."""
    results, problems = read_all(Store(store))
    for problem in problems.values():
        warnings.warn(problem, stacklevel=2)
    return [Result._of(result) for result in results]
