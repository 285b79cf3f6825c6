"""The checkpoint of one `fit`. A job's fits are told apart by their order."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from isorun.job.keras import checkpoint_file, random_streams
from isorun.job.keras.callback_state import Companions
from isorun.job.keras.checkpoint_interval import Pace
from isorun.job.keras.model_state import ModelState, NotFiniteError
from isorun.system.process_memory import resident

# A job that has trained for less than this loses little to a power cut, and is spared the wait for the disk.
_SYNC_AFTER = 30.0
_KEPT_FITS = 4
_KEPT_BYTES = 1 << 30


@dataclass
class Position:
    """How far a fit has come."""

    epochs: list[int] = field(default_factory=list)
    logs: list[dict[str, Any]] = field(default_factory=list)
    # What to add to an epoch to get the job's step.
    offset: int = 0
    # Whether a callback ended the fit early.
    stopped: bool = False
    # What `FitLog.describe` says of the fit, so that a resumed job can score an epoch from before.
    scoring: dict[str, Any] = field(default_factory=dict)


class Series:
    """What a job's fits share: the folder, the budget of time, and the count of fits and steps."""

    def __init__(self, folder: Path, cap: int | None, warn: Callable[[str, str], None]) -> None:
        self.folder, self.warn = folder, warn
        self.pace = Pace(time.monotonic(), resident(os.getpid()).own, cap)
        self.sync_from = time.monotonic() + _SYNC_AFTER
        self.next_step = 0
        self._fits = 0
        self._sizes: dict[Path, int] = {}

    def next_path(self) -> Path:
        self._fits += 1
        return self.folder / f"keras-fit-{self._fits}.ckpt"

    def holds(self, path: Path) -> None:
        """Note a file, and bound the disk that many fits take. A fit whose file is gone trains again."""
        self._sizes[path] = path.stat().st_size
        while len(self._sizes) > _KEPT_FITS and sum(self._sizes.values()) > _KEPT_BYTES:
            oldest = next(iter(self._sizes))
            del self._sizes[oldest]
            oldest.unlink(missing_ok=True)


class Checkpoint:
    def __init__(self, series: Series, state: ModelState, companions: Companions) -> None:
        self._series, self._state, self._companions = series, state, companions
        self._path = series.next_path()
        self.exists = False

    def restore(self) -> Position | None:
        """Load what an earlier attempt saved, if there is any and it fits."""
        try:
            file = checkpoint_file.ArrayFile(self._path)
            self._state.restore(file.document["model"], file)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            message = f"the checkpoint cannot be used, so the fit starts over: {error}"
            self._series.warn("checkpoint_ignored", message)
            return None
        self._companions.restore(file.document["callbacks"], file)
        random_streams.restore(file.document.get("random", {}))
        self._series.sync_from = 0.0
        self._series.holds(self._path)
        self.exists = True
        return Position(**file.document["position"])

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def due(self) -> bool:
        try:
            extent = self._state.extent()
        except Exception as error:
            self._series.warn("checkpoint_skipped", f"this model cannot be checkpointed: {error}")
            return False
        return self._series.pace.due(time.monotonic(), resident(os.getpid()).own, *extent)

    def save(self, position: Position) -> None:
        """Training goes on if this fails, and the last good checkpoint stays."""
        series, began = self._series, time.monotonic()
        try:
            callbacks = self._companions.describe()
            document = {"position": vars(position), "model": self._state.describe(), "callbacks": callbacks}
            document["random"] = random_streams.capture()
            arrays = chain(self._state.arrays(), self._companions.arrays(callbacks))
            series.folder.mkdir(parents=True, exist_ok=True)
            checkpoint_file.write(self._path, document, arrays, sync=began >= series.sync_from)
            series.holds(self._path)
            self.exists = True
        except NotFiniteError:
            series.warn("checkpoint_skipped", "the weights hold NaN or infinity, so they were not saved")
        except Exception as error:
            reason = getattr(error, "strerror", None) or error
            series.warn("checkpoint_skipped", f"a checkpoint could not be saved: {reason}")
        series.pace.saved(time.monotonic() - began, resident(os.getpid()).own, *self._state.extent())


class NoCheckpoint(Checkpoint):
    """For a model whose state cannot be saved. Its fit starts over in each attempt."""

    def __init__(self) -> None:
        self.exists = False

    def restore(self) -> None:
        return None

    def due(self) -> bool:
        return False
