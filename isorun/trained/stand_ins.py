"""`--worker`: one worker for a model, or one for each of the runs that an ensemble's members came from."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from isorun.core.input_roles import is_code
from isorun.errors import UsageError
from isorun.results.result import RunResult

Workers = str | Mapping[str, str] | None


def parse(values: Sequence[str] | None) -> Workers:
    """From a command line's FILE, or its RUN=FILE for each run."""
    if not values or (len(values) == 1 and ("=" not in values[0] or os.path.exists(values[0]))):
        return values[0] if values else None
    if not all("=" in value for value in values):
        raise UsageError("Give --worker once as FILE, or once for each run as RUN=FILE.")
    return {run: file for run, _, file in (value.partition("=") for value in values)}


def trainer_of(result: RunResult) -> str:
    """Equal for runs that the same code trained."""
    settings, prints = result.settings, result.fingerprints
    code = sorted(known.digest for role, known in prints.items() if is_code(role) or role.startswith("held "))
    function = (
        (settings.worker or "").rpartition(":")[2]
        if not (settings.worker or "").startswith("pickle:")
        else ""
    )
    return hashlib.sha256(repr((code or settings.command, function)).encode()).hexdigest()[:16]


def by_member(worker: Workers, plans: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """The worker for each member that gets one. `plans` have each member's `name`, and its `trainer`."""
    runs = {plan["name"]: plan["name"].rpartition(":")[0] for plan in plans}
    if not isinstance(worker, str):
        given = worker or {}
        return {name: own for name, run in runs.items() if (own := given.get(name) or given.get(run))}
    if len({plan.get("trainer") for plan in plans}) > 1:
        names = list(dict.fromkeys(runs.values()))
        raise UsageError(
            f"The runs {', '.join(names)} were trained by different code, so one predict may not fit all "
            f"their models. Name one for each, even if it is the same: "
            f"{' '.join(f'--worker {name}=FILE' for name in names)}, or in Python "
            f"worker={{{', '.join(f'{name!r}: ...' for name in names)}}}."
        )
    return dict.fromkeys(runs, worker)
