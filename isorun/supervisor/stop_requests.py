"""How `isorun stop` reaches a run from another process: by a file, which only the run itself acts on."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from isorun.core.notes import STOPPED_BY_USER
from isorun.core.records import FINAL, Status
from isorun.store.folders import RunFolder

if TYPE_CHECKING:
    from isorun.supervisor.run_state import RunState

_FOLDER = "stop"
_WHOLE_RUN = "run"


def path_of(folder: RunFolder, trial: int | None) -> Path:
    return folder.path / _FOLDER / (_WHOLE_RUN if trial is None else str(trial))


def waiting(folder: RunFolder) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder.path / _FOLDER)
    return []


def clear(folder: RunFolder) -> None:
    """Forget the requests that were meant for an earlier command."""
    for name in waiting(folder):
        (folder.path / _FOLDER / name).unlink(missing_ok=True)


def obey(run: RunState) -> None:
    for name in waiting(run.folder):
        (run.folder.path / _FOLDER / name).unlink(missing_ok=True)
        if name == _WHOLE_RUN:
            run.halt(STOPPED_BY_USER, interrupt=True)
        elif name.isdecimal() and int(name) < len(run.trials) and run.trials[int(name)].status not in FINAL:
            run.close_trial(int(name), Status.PRUNED, STOPPED_BY_USER)
            run.plan.closed(run.trials[int(name)])
