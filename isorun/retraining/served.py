"""Watches the model that really serves, on the rows that have arrived since it was trained."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from isorun.core.text import format_number, plural
from isorun.retraining.checks.settings import Checks
from isorun.retraining.gate import trend
from isorun.retraining.gate.settings import Gate
from isorun.retraining.gate.trend import Reading
from isorun.retraining.history import Entry

_RECENT = 14


def unseen_rows(
    data: str, profile: Mapping[str, Any], checks: Checks, params: Mapping[str, Any], folder: Path
) -> tuple[str | None, int]:
    """Copy the rows that came after the served version's `profile`, if they can be told from the others."""
    if profile.get("unit") != "rows":
        return None, 0
    import numpy as np
    from isorun_workers.table_reader import TableError

    from isorun.retraining.checks import batches, reading
    from isorun.retraining.gate.holdout import select

    try:
        if (time := profile["time"]) and profile["newest"] is not None:
            return select(
                data,
                params,
                folder,
                lambda values, _: (
                    reading.times(values, values.table.require(time, "the time")).values > profile["newest"]
                ),
            )
        kinds = {name: column["kind"] for name, column in profile["columns"].items()}
        found = reading.read_table(data, checks, params, kinds)
        if found.step > 1 or (new := batches.new_rows(found, dict(profile))) is None or not len(new):
            return None, 0
        return select(
            data, params, folder, lambda values, start: np.isin(start + np.arange(len(values.table)), new)
        )
    except TableError:
        return None, 0


def degradation(
    gate: Gate, tonight: Entry, earlier: Sequence[Entry], on_holdout: Sequence[Reading]
) -> str | None:
    """What has happened to the served model's score, if that needs a person."""

    def reading(entry: Entry) -> Reading:
        assert entry.served_score is not None
        return Reading(gate.loss(entry.served_score), rows=entry.served_rows)

    if tonight.served_score is None or (tonight.served_rows or 0) < gate.min_rows:
        return None
    series = [entry for entry in earlier if entry.served_score is not None]
    # An old shock that has passed, such as a holiday, shows what this model's bad days look like.
    old = len(series) - _RECENT
    sound = [
        reading(entry)
        for place, entry in enumerate(series)
        if not entry.degraded or (place < old and entry.served_version != tonight.served_version)
    ]
    now = reading(tonight)
    if not trend.has_degraded(now, sound, on_holdout):
        return None
    same = (entry for entry in series if entry.degraded and entry.served_version == tonight.served_version)
    if any(trend.is_fading(now, reading(entry), on_holdout) for entry in same):
        return None
    return (
        f"version {tonight.served_version} has {gate.metric} {format_number(tonight.served_score)} on the "
        f"{plural(now.rows or 0, 'row')} since it was trained, against "
        f"{format_number(gate.loss(trend.usual(on_holdout).loss))} on earlier holdouts"
    )
