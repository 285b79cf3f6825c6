"""The checkpoint of one `fit`. A job's fits are told apart by their order."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from isorun.job.frameworks.keras import checkpoint_file, random_streams
from isorun.job.frameworks.keras.callback_state import OtherCallbacks
from isorun.job.frameworks.keras.checkpoint_interval import CheckpointInterval
from isorun.job.frameworks.keras.model_state import ModelState, NotFiniteError
from isorun.system.process_memory import resident

# A job that has trained for less than this loses little to a power cut, so it does not wait for the disk.
_SYNC_AFTER = 30.0
_KEPT_FITS = 4
_KEPT_BYTES = 1 << 30


@dataclass
class FitProgress:
    """How far a fit has come."""

    epochs: list[int] = field(default_factory=list)
    logs: list[dict[str, Any]] = field(default_factory=list)
    # What to add to an epoch to get the job's step.
    offset: int = 0
    # Whether a callback ended the fit early.
    stopped: bool = False
    # What `FitLog.describe` says of the fit, so that a resumed job can score an epoch from before.
    scoring: dict[str, Any] = field(default_factory=dict)


class JobCheckpoints:
    """What the checkpoints of a job's fits share: the folder, the interval, and the count of steps."""

    def __init__(self, folder: Path, cap: int | None, warn: Callable[[str, str], None]) -> None:
        self.folder, self.warn = folder, warn
        self.interval = CheckpointInterval(time.monotonic(), resident(os.getpid()).own, cap)
        self.sync_from = time.monotonic() + _SYNC_AFTER
        self.next_step = 0
        self._fits = 0
        self._sizes: dict[Path, int] = {}

    def next_path(self) -> Path:
        self._fits += 1
        return self.folder / f"keras-fit-{self._fits}.ckpt"

    def add_file(self, path: Path) -> None:
        """Record a file, and delete the oldest if they take too much disk. Their fits then train again."""
        self._sizes[path] = path.stat().st_size
        while len(self._sizes) > _KEPT_FITS and sum(self._sizes.values()) > _KEPT_BYTES:
            oldest = next(iter(self._sizes))
            del self._sizes[oldest]
            oldest.unlink(missing_ok=True)


class Checkpoint:
    def __init__(self, shared: JobCheckpoints, state: ModelState, others: OtherCallbacks) -> None:
        self._shared, self._state, self._other_callbacks = shared, state, others
        self._path = shared.next_path()
        self._shuffles = random_streams.ShuffleCount()
        self.exists = False

    def restore(self) -> FitProgress | None:
        """Load what an earlier attempt saved, if there is any and it fits."""
        try:
            file = checkpoint_file.ArrayFile(self._path)
            self._state.restore(file.document["model"], file)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            message = f"the checkpoint cannot be used, so the fit starts over: {error}"
            self._shared.warn("checkpoint_ignored", message)
            return None
        self._other_callbacks.restore(file.document["callbacks"], file)
        random_streams.restore(states := file.document.get("random", {}))
        if not self._shuffles.set(states.get("data_epoch")):
            message = "the order of the batches cannot be restored, so this fit differs from an unbroken one"
            self._shared.warn("checkpoint_skipped", message)
        self._shared.sync_from = 0.0
        self._shared.add_file(self._path)
        self.exists = True
        return FitProgress(**file.document["position"])

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def due(self) -> bool:
        try:
            extent = self._state.extent()
        except Exception as error:
            self._shared.warn("checkpoint_skipped", f"this model cannot be checkpointed: {error}")
            return False
        return self._shared.interval.due(time.monotonic(), resident(os.getpid()).own, *extent)

    def save(self, position: FitProgress) -> None:
        """Save a checkpoint. If that fails, warn: training goes on, and the last good checkpoint stays."""
        shared, began = self._shared, time.monotonic()
        try:
            callbacks = self._other_callbacks.describe()
            document = {"position": vars(position), "model": self._state.describe(), "callbacks": callbacks}
            document["random"] = {**random_streams.capture(), "data_epoch": self._shuffles.get()}
            arrays = chain(self._state.arrays(), self._other_callbacks.arrays(callbacks))
            shared.folder.mkdir(parents=True, exist_ok=True)
            checkpoint_file.write(self._path, document, arrays, sync=began >= shared.sync_from)
            shared.add_file(self._path)
            self.exists = True
        except NotFiniteError:
            shared.warn("checkpoint_skipped", "the weights hold NaN or infinity, so they were not saved")
        except Exception as error:
            reason = getattr(error, "strerror", None) or error
            shared.warn("checkpoint_skipped", f"a checkpoint could not be saved: {reason}")
        shared.interval.saved(time.monotonic() - began, resident(os.getpid()).own, *self._state.extent())


class NoCheckpoint(Checkpoint):
    """For a model whose state cannot be saved. Its fit starts over in each attempt."""

    def __init__(self) -> None:
        self.exists = False

    def restore(self) -> None:
        return None

    def due(self) -> bool:
        return False
