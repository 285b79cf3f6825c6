"""Saves the state of EarlyStopping and Keras's other callbacks, so that a resumed fit ends the same way."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from isorun.job.frameworks.keras.checkpoint_file import ArrayFile
from isorun.job.metrics import number

_FIELDS = {
    keras.callbacks.EarlyStopping: ("wait", "stopped_epoch", "best", "best_epoch"),
    keras.callbacks.ReduceLROnPlateau: ("wait", "cooldown_counter", "best"),
    keras.callbacks.ModelCheckpoint: ("best",),
    keras.callbacks.LearningRateScheduler: (),
    keras.callbacks.CSVLogger: (),
}


def move_after_others(callback: Any, container: Any) -> list[Any]:
    """Return the callbacks whose state is saved, and move `callback` after them to see their updates."""
    callbacks = list(container.callbacks)
    others = [other for other in callbacks if isinstance(other, tuple(_FIELDS))]
    if others and callback in callbacks[: callbacks.index(others[-1])]:
        callbacks.remove(callback)
        callbacks.insert(callbacks.index(others[-1]) + 1, callback)
        container.callbacks = callbacks
    return others


class OtherCallbacks:
    def __init__(self, callbacks: list[Any], job_dir: Path) -> None:
        # CSVLoggers come last, so that the others have the names that older checkpoints gave them.
        ordered = sorted(callbacks, key=lambda each: isinstance(each, keras.callbacks.CSVLogger))
        self._callbacks = {f"{type(each).__name__}-{position}": each for position, each in enumerate(ordered)}
        self._reopened: list[Any] = []
        self._job_dir = job_dir

    def describe(self) -> dict[str, Any]:
        return {
            name: {
                "fields": {field: _plain(getattr(callback, field, None)) for field in _fields(callback)},
                "best_weights": len(getattr(callback, "best_weights", None) or ()),
                "file": self._saved_model(callback) or self._saved_rows(callback),
            }
            for name, callback in self._callbacks.items()
        }

    def arrays(self, description: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, saved in description.items():
            for position in range(saved["best_weights"]):
                yield f"{name}/{position}", np.asarray(self._callbacks[name].best_weights[position])
            if saved["file"]:
                yield f"{name}/file", np.memmap(self._job_dir / saved["file"], mode="r")

    def restore(self, description: dict[str, Any], file: ArrayFile) -> None:
        for name in description.keys() & self._callbacks.keys():
            callback, saved = self._callbacks[name], description[name]
            for field, value in saved["fields"].items():
                if value is not None:
                    setattr(callback, field, value)
            if saved["best_weights"]:
                callback.best_weights = [file[f"{name}/{n}"] for n in range(saved["best_weights"])]
            if saved["file"]:
                path = self._job_dir / saved["file"]
                path.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(callback, keras.callbacks.CSVLogger):
                    self._continue_rows(callback, path, file[f"{name}/file"])
                else:
                    path.write_bytes(file[f"{name}/file"])

    def finish(self) -> None:
        """Let a resumed CSVLogger that overwrites its file write a header again in its next fit."""
        for logger in self._reopened:
            logger.append_header = True

    def _continue_rows(self, logger: Any, path: Path, rows: Any) -> None:
        """Put back the rows of the earlier attempts, and have the logger append to them."""
        logger.on_train_end()
        path.write_bytes(rows)
        appends, logger.append = logger.append, True
        logger.on_train_begin()
        logger.append = appends
        if not appends:
            self._reopened.append(logger)

    def _saved_rows(self, callback: Any) -> str | None:
        """Return a CSVLogger's file, unless it appends outside `job.dir`, where other jobs may write."""
        if not isinstance(callback, keras.callbacks.CSVLogger):
            return None
        path = Path(callback.filename).absolute()
        if not (path.is_file() and path.stat().st_size):
            return None
        if path.is_relative_to(self._job_dir):
            return str(path.relative_to(self._job_dir))
        return None if callback.append else str(path)

    def _saved_model(self, callback: Any) -> str | None:
        """ModelCheckpoint's newest file, if it lies in `job.dir`, which each attempt gets empty."""
        if not isinstance(callback, keras.callbacks.ModelCheckpoint):
            return None
        parts = re.split(r"\{[^{}]*\}", os.path.abspath(callback.filepath))
        paths = [Path(path) for path in glob.glob("*".join(map(glob.escape, parts)))]
        ours = [p for p in paths if p.is_relative_to(self._job_dir) and p.is_file() and p.stat().st_size]
        return str(max(ours, key=os.path.getmtime).relative_to(self._job_dir)) if ours else None


def _fields(callback: Any) -> tuple[str, ...]:
    return next(fields for kind, fields in _FIELDS.items() if isinstance(callback, kind))


def _plain(value: Any) -> float | None:
    return value if isinstance(value, int) else number(value)
