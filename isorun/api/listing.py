"""`isorun.list_runs`: what is in a store."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from isorun.api.keywords import PathLike
from isorun.api.result import Result
from isorun.results.listing import matching, read_all
from isorun.store.folders import Store


def list_runs(
    *,
    tag: str | Sequence[str] = (),
    worker: str | None = None,
    note: str | None = None,
    params: Mapping[str, Any] | None = None,
    store: PathLike | None = None,
) -> list[Result]:
    """Return the runs in the store, oldest first. A run that cannot be read is left out, with a warning.

    The filters are those of `isorun list`: tags, text in the worker's name or the note, and parameters.
    """
    results, problems = read_all(Store(store))
    for problem in problems.values():
        warnings.warn(problem, stacklevel=2)
    values = {name: [value] for name, value in (params or {}).items()}
    return list(
        map(Result._of, matching(results, [tag] if isinstance(tag, str) else tag, worker, note, values))
    )
