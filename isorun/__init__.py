"""Train each model or fold in a fresh process, so that its memory comes back."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from isorun import errors
from isorun.errors import (
    BusyError,
    CallError,
    ChangedInputsError,
    IsorunError,
    StoreError,
    UsageError,
    WorkerError,
)

if TYPE_CHECKING:
    from isorun.api.control import queue, stop, tag, wait
    from isorun.api.final_model import compare, ensemble, publish, refit
    from isorun.api.functions import diff, load, resume, run, search
    from isorun.api.listing import list_runs
    from isorun.api.predict import evaluate, load_model, predict
    from isorun.api.result import Result
    from isorun.api.retraining import accept, models, pin, promote, retrain, rollback
    from isorun.api.ui import ui
    from isorun.isolation.call import call
    from isorun.isolation.executor import Executor
    from isorun.isolation.functions import isolate, joblib_backend
    from isorun.job.current import current_job
    from isorun.job.fit import Fit
    from isorun.job.job import Job
    from isorun.results.result import JobResult, TrialResult

__version__ = "0.2.0"
__all__ = [
    "BusyError",
    "CallError",
    "ChangedInputsError",
    "Executor",
    "Fit",
    "IsorunError",
    "Job",
    "JobResult",
    "Result",
    "StoreError",
    "TrialResult",
    "UsageError",
    "WorkerError",
    "accept",
    "call",
    "compare",
    "current_job",
    "diff",
    "ensemble",
    "evaluate",
    "isolate",
    "joblib_backend",
    "list_runs",
    "load",
    "load_model",
    "models",
    "pin",
    "predict",
    "promote",
    "publish",
    "queue",
    "refit",
    "resume",
    "retrain",
    "rollback",
    "run",
    "search",
    "stop",
    "tag",
    "ui",
    "wait",
]

# Imported on first use, since every child and every `isorun --help` imports this module.
_HOMES = {
    "Executor": "isorun.isolation.executor",
    **dict.fromkeys(("isolate", "joblib_backend"), "isorun.isolation.functions"),
    "Job": "isorun.job.job",
    "Fit": "isorun.job.fit",
    "current_job": "isorun.job.current",
    "call": "isorun.isolation.call",
    "Result": "isorun.api.result",
    **dict.fromkeys(("compare", "ensemble", "publish", "refit"), "isorun.api.final_model"),
    **dict.fromkeys(("JobResult", "TrialResult"), "isorun.results.result"),
    **dict.fromkeys(("diff", "load", "resume", "run", "search"), "isorun.api.functions"),
    **dict.fromkeys(("evaluate", "load_model", "predict"), "isorun.api.predict"),
    **dict.fromkeys(("accept", "models", "pin", "promote", "retrain", "rollback"), "isorun.api.retraining"),
    **dict.fromkeys(("queue", "stop", "tag", "wait"), "isorun.api.control"),
    "list_runs": "isorun.api.listing",
    "ui": "isorun.api.ui",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'isorun' has no attribute {name!r}")
    errors.check_platform()
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
