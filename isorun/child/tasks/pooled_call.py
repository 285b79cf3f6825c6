"""A call for `isorun.Executor`, `isorun.joblib_backend` or `isorun.isolate`.

It differs from `isorun.call` in that large arrays are mapped from shared files, the function can reach
objects in the caller, and an exception also fails the attempt, so that out-of-memory errors get named.
"""

from __future__ import annotations

import json
import mmap
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isorun.child.tasks import call
from isorun.core.protocol import Spec
from isorun.core.questions import CallerRequest
from isorun.job.early_endings import Pruned
from isorun.pickling import load, process_state
from isorun.pickling.remote import Connection

if TYPE_CHECKING:
    from isorun.job.job import Job


def run(spec: Spec, job: Job) -> None:
    folder, channel, params = Path(spec.folder), job._channel, dict(job.params)
    copies: list[Any] = []
    # So that n_jobs=-1 inside the call means the call's share of the cores.
    os.environ.setdefault("LOKY_MAX_CPU_COUNT", str(spec.threads))
    try:
        # Before and after unpickling, which may build Keras objects and may be what imports Keras.
        process_state.set_keras_settings(params["keras"])
        arrays = map(_mapped, params["array_paths"])
        (function, arguments, keywords), copies = load.load(params["call_path"], arrays)
        process_state.set_keras_settings(params["keras"])
        Connection.current = Connection(lambda text: channel.ask(CallerRequest(text)), channel.warn, copies)
        _seed(params)
        value = function(*arguments, **keywords)
    except Exception as error:
        call.save_error(folder, error, copies)
        if isinstance(error, getattr(sys.modules.get("optuna"), "TrialPruned", ())):
            raise Pruned(str(error)) from None
        raise
    finally:
        if params["random_states"]:
            with suppress(OSError):
                (folder / process_state.RANDOM_FILE).write_text(json.dumps(process_state.random_states()))
    call.save_value(folder, value, copies)


def _mapped(path: str) -> mmap.mmap:
    """Copy-on-write: the function may change its array, and no other call sees that."""
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _seed(params: dict[str, Any]) -> None:
    if params["random_states"]:
        process_state.set_random_states(params["random_states"])
    elif params["numpy_seed"] is not None and (numpy := sys.modules.get("numpy.random")):
        numpy.seed(params["numpy_seed"])
