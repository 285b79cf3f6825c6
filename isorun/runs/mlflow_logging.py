"""Keeps MLflow up to date for as long as a run is open."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from isorun.core.records import RunStatus
from isorun.export.mlflow.sender import Sender
from isorun.results.rerun_command import quoted
from isorun.store.folders import Store
from isorun.supervisor.run_state import RunState

# How long the command waits, after the last job, for MLflow to take the rest.
_WAIT = 30.0
_WAIT_IF_INTERRUPTED = 8.0


@contextmanager
def logging_to_mlflow(run: RunState, uri: str) -> Iterator[None]:
    sender = Sender(run.folder, uri, lambda text: run.observer.warn(f"{text}."))
    try:
        yield
    finally:
        ended = run.header.status in (RunStatus.COMPLETE, RunStatus.STOPPED)
        if not sender.finish(_WAIT if ended else _WAIT_IF_INTERRUPTED):
            store = run.folder.path.parent
            words = ["isorun", "show", run.folder.name, "--mlflow", sender.shown_uri]
            words += [] if store == Store().path else ["--store", str(store)]
            run.observer.warn(
                f"MLflow lacks part of this run. To send the rest: {' '.join(map(quoted, words))}"
            )
