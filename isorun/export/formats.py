"""Writes a run out in another format. The file appears whole, or not at all."""

from __future__ import annotations

import importlib
from pathlib import Path

from isorun.errors import UsageError
from isorun.results import outputs
from isorun.results.result import RunResult
from isorun.system import atomic

# Each module has `write(result, path, trial)`.
_WRITERS = {
    "csv": "isorun.export.tables",
    "oof": "isorun.results.oof",
    "html": "isorun.web.report.page",
    "study": "isorun.export.optuna",
}


def export(result: RunResult, kind: str, destination: str, trial: int | None = None) -> None:
    path = Path(destination).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"Cannot write {destination!r}. Name a file in a folder that exists.")
    outputs.of_run(path, result)
    result = result.masked()
    write = importlib.import_module(_WRITERS[kind]).write
    if path.is_relative_to("/dev"):
        write(result, path, trial)
        return
    with atomic.replacing(path.resolve()) as draft:
        write(result, draft, trial)
