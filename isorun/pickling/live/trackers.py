"""What experiment trackers and frameworks have open. MLflow's goes along, and the rest is refused."""

from __future__ import annotations

import atexit
import importlib
import sys
from operator import attrgetter
from typing import Any

from isorun.errors import UsageError

# The libraries that an open thing affects, the module and attribute that show it, and its name.
_OPEN = (
    ("wandb", "wandb", "run", "Weights & Biases run"),
    (
        "tensorflow",
        "tensorflow.python.ops.summary_ops_v2",
        "_summary_state.writer",
        "default tf.summary writer",
    ),
    (
        "tensorflow keras",
        "tensorflow.python.distribute.distribute_lib",
        "has_strategy",
        "tf.distribute scope",
    ),
    ("tensorflow keras", "tensorflow.python.eager.record", "could_possibly_record", "tf.GradientTape"),
)


def refuse_open(libraries: set[str]) -> None:
    """A call that uses one of these libraries would run as if nothing were open."""
    for affected, module, attribute, what in _OPEN:
        if libraries.intersection(affected.split()) and module in sys.modules:
            try:
                value = attrgetter(attribute)(sys.modules[module])
            except AttributeError:
                continue
            if value() if callable(value) else value is not None:
                raise UsageError(
                    f"The open {what} cannot go into a child process. Open it inside the loop or function."
                )


def _fluent() -> Any:
    return importlib.import_module("mlflow.tracking.fluent")


def runs(_: Any) -> list[Any]:
    return list(_fluent()._active_run_stack.get())


def set_runs(_: Any, active: list[Any]) -> None:
    stack = _fluent()._active_run_stack.get()
    own = {run.info.run_id: run for run in stack}
    stack[:] = [own.get(run.info.run_id, run) for run in active]


def leave_runs_open() -> None:
    """MLflow would end them as the child exits, and they are the caller's now."""
    if "mlflow.tracking.fluent" in sys.modules:
        atexit.unregister(_fluent()._safe_end_run)


def autologging(_: Any) -> dict[str, dict[str, Any]]:
    """The arguments of each `autolog` that the user has called."""
    known = importlib.import_module("mlflow.utils.autologging_utils").AUTOLOGGING_INTEGRATIONS
    return {name: given for name, given in known.items() if given and not given.get("globally_configured")}


def set_autologging(mlflow: Any, name: str, given: dict[str, Any]) -> None:
    (mlflow if name == "mlflow" else importlib.import_module(f"mlflow.{name}")).autolog(**given)
