"""Train each model or fold in a fresh process, so that its memory comes back."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from isorun.errors import (
    BusyError,
    ChangedInputsError,
    IsorunError,
    StoreError,
    UsageError,
    WorkerError,
)

if TYPE_CHECKING:
    from isorun.child.job import Job

__version__ = "0.1.0"
__all__ = [
    "BusyError",
    "ChangedInputsError",
    "IsorunError",
    "Job",
    "StoreError",
    "UsageError",
    "WorkerError",
]

# Imported on first use, since every child and every `isorun --help` imports this module.
_HOMES = {"Job": "isorun.child.job"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'isorun' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
