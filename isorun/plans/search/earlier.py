"""The trials of an earlier search, which `--from` hands to this search's sampler without training them."""

from __future__ import annotations

import json
from contextlib import suppress

from isorun.core.records import JobRecord, Status, TrialRecord
from isorun.store.folders import RunFolder
from isorun.system import atomic

_FILE = "earlier-trials.json"


def save(folder: RunFolder, trials: list[TrialRecord]) -> None:
    """The run keeps its own copy, so that it resumes alike after the other run has gone."""
    rows = [
        [
            trial.params,
            trial.distributions,
            trial.status,
            [[job.fold, job.status, job.metrics] for job in trial.jobs],
        ]
        for trial in trials
    ]
    atomic.write_text(folder.path / _FILE, json.dumps(rows))


def load(folder: RunFolder) -> list[TrialRecord]:
    """They have negative numbers, as they are no trials of this run."""
    with suppress(FileNotFoundError):
        rows = json.loads((folder.path / _FILE).read_bytes())
        return [
            TrialRecord(
                number - len(rows),
                params,
                Status(status),
                jobs=[JobRecord(fold, Status(ended), metrics) for fold, ended, metrics in jobs],
                distributions=distributions,
            )
            for number, (params, distributions, status, jobs) in enumerate(rows)
        ]
    return []
