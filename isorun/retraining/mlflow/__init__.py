"""Keeps MLflow's model registry in step with the live version."""

from __future__ import annotations

import hashlib
import importlib.util
import re
import time

from isorun.config.publishing import Publishing
from isorun.errors import UsageError
from isorun.retraining.history import History
from isorun.retraining.versions import VersionFolder
from isorun.system.interpreter import python_command

# After a failure, the other members of a fleet do not each wait for the same server: seconds, and by address.
_PAUSE = 300
_failures: dict[tuple[str, str], tuple[float, str, str]] = {}


def require(publishing: Publishing) -> None:
    if publishing.mlflow and not importlib.util.find_spec("mlflow"):
        raise UsageError(f"{publishing.file}: publish.mlflow needs MLflow. Run: pip install 'isorun[mlflow]'")


def update(publishing: Publishing, history: History, live: int) -> None:
    """Register the waiting versions and move the alias, if need be. `history` gets the outcome."""
    assert publishing.mlflow
    name = re.sub(r"[/:]", "-", publishing.mlflow_name or publishing.name)
    target = repr((publishing.mlflow, name, publishing.mlflow_alias, live))
    told = hashlib.sha256(target.encode()).hexdigest()[:16]
    if told == history.mlflow_told and not (history.mlflow_waiting or history.mlflow_error):
        return
    from isorun.retraining.hooks import run_hook

    folder = VersionFolder(publishing.live)
    numbers = sorted({*history.mlflow_waiting, live}.intersection(folder.numbers()))
    request = {
        "uri": publishing.mlflow,
        "name": name,
        "alias": publishing.mlflow_alias,
        "versions": [str(folder.version(number)) for number in numbers],
        "live": live,
    }
    key = (publishing.file, publishing.mlflow)
    failed_at, model, error = _failures.get(key, (-_PAUSE, "", ""))
    if model == publishing.name or not model or time.monotonic() - failed_at >= _PAUSE:
        # In a process of its own, MLflow can be given a time limit, and its import costs this one no memory.
        command, limit = python_command("isorun.retraining.mlflow.register"), publishing.mlflow_timeout
        error = run_hook(command, request, publishing.base, limit, "mlflow_timeout", "the client") or ""
        _failures[key] = (time.monotonic(), publishing.name if error else "", error)
    if error:
        history.mlflow_error = f"MLflow is not up to date, and each start tries again: {error}"
    else:
        history.mlflow_waiting, history.mlflow_told, history.mlflow_error = [], told, None
