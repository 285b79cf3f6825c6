"""`RUN` and `RUN:N` on a command line: a run, or one of its trials."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from isorun.results.result import RunResult, TrialResult, read
from isorun.store.folders import Store


class RunTrial(NamedTuple):
    result: RunResult
    trial: TrialResult

    @property
    def name(self) -> str:
        return f"{self.result.name}:{self.trial.number}"


def resolve(references: Iterable[str], store: Store) -> Iterator[tuple[RunResult, int | None]]:
    """Each reference's run, and its trial's number if it gives one. A run is read only once."""
    runs: dict[str, RunResult] = {}
    for reference in references:
        name, colon, digits = reference.rpartition(":")
        numbered = colon and digits.isascii() and digits.isdecimal() and len(digits) < 10
        name, number = (
            (name, int(digits)) if numbered and reference not in store.names() else (reference, None)
        )
        if name not in runs:
            runs[name] = read(store.existing(name))
        yield runs[name], number
