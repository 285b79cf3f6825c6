"""How many trials of another library's search run at once, when the user has not said."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from isorun.isolation.output import tell
from isorun.isolation.pool import Pool

# A sampler learns only from finished trials, so a search keeps at least this many rounds.
_ROUNDS = 8
_WITHOUT_A_COUNT = 8


def most_at_once(trials: int | None) -> int:
    return _WITHOUT_A_COUNT if trials is None else max(1, min(trials, max(2, trials // _ROUNDS)))


def announce(pool: Pool, options: Mapping[str, Any]) -> None:
    if pool.jobs > 1 and "jobs" not in options and not options.get("quiet"):
        tell(f"{pool.jobs} trials run at once. jobs=1 runs them in turn, so that a seeded search repeats.")
