"""`Fit`: what a framework's callback needs in order to tell isorun of one call that trains a model."""

from __future__ import annotations

import math
import os
import shutil
import sys
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isorun.core.messages import Reporting
from isorun.core.protocol import CARRIED_FOLDER
from isorun.job import carried
from isorun.job.metrics import number, numbers
from isorun.job.refit import require_room
from isorun.job.scores import marks

if TYPE_CHECKING:
    from isorun.job.job import Job

# Checkpoints may take this many seconds, and then this share of the fit's time.
_FREE_SECONDS = 2.0
_SHARE_OF_TIME = 0.05
_KEPT_FITS = 4
_ALIVE_INTERVAL = 0.1


class Fit:
    """One training by a framework. Get it from `with job.fit() as fit`.

    Attributes:
        length: In a refit, the epochs or rounds after which to stop. Else None, also if the job's own
            code has asked `job.epochs`.
        early_stopping: False in a refit, whose validation rows are training rows too. Then train to the
            end, and keep the last model.
    """

    def __init__(self, job: Job, identity: object) -> None:
        self._job = job
        # A fit inside another, or in a pool's process, is a part of something else and is not recorded.
        self._counts = job._fit is None and job._pid == os.getpid()
        self.length, self.early_stopping = job._refit_length.begin() if self._counts else (None, True)
        self._number = job._refit_length.fits_begun
        self._offset = job._next_step
        program = os.path.basename(sys.argv[0])  # A shell script may start several in turn.
        self._name = f"fit-{self._number}-{zlib.crc32(repr((program, identity)).encode()):x}"
        self._resumable = (
            self._counts and not job.probe and threading.current_thread() is threading.main_thread()
        )
        self._began, self._saving, self._alive_at = time.monotonic(), 0.0, 0.0
        # What the job's own callbacks have reported since the framework last did.
        self._own: dict[str, float] = {}
        self._own_steps: list[float] = []

    def __enter__(self) -> Fit:
        if self._counts:
            self._job._fit = self
            self._job._tell(Reporting(True))
        return self

    def __exit__(self, *_: object) -> None:
        if self._counts:
            job, self._job._fit = self._job, None
            job._record(fit=self._number, files=job._journal.changed_files())
            job._tell(Reporting(False))

    def limit(self, epochs: float | None) -> None:
        """Say how many epochs the fit is set to train at most. A refit that needs more then fails."""
        require_room(self.length, epochs)

    def report(
        self,
        step: float,
        metrics: Mapping[str, Any],
        *,
        epochs: float | None = None,
        model: Any = None,
        show: bool = True,
    ) -> None:
        """Record a step. It is left to the job to show those metrics that it reports itself.

        Args:
            step: The framework's own number for it. Several calls for one step add up.
            metrics: Anything but single numbers is left out.
            epochs: How many epochs or rounds are trained by now. The saved step's is a refit's length.
            model: A PyTorch module or arrays, by which this step is recognised in the job's files.
            show: False leaves the step out of the curves.
        """
        job = self._job
        if not self._counts or job.probe or job.rank:
            return
        single = {name: value for name, value in metrics.items() if number(value) is not None}
        values = numbers(single, job._channel.warn, job._spec.objectives)
        job._journal.remember(single, values)
        entry: dict[str, Any] = {"fit": self._number, "step": step + self._offset, "epochs": epochs}
        if model is not None:
            entry["marks"] = marks.of([("model", model)])
        job._record(**entry, values=self._own | values, own=self._own_steps)
        self._own, self._own_steps = {}, []
        job._next_step = math.floor(step + self._offset) + 1
        if show:
            job._show_unasked(step + self._offset, values)

    def keep(self, step: float, *, saved: bool = False) -> None:
        """Name the step that the framework keeps. Weights that are found in the job's files overrule it.

        `saved` says that this model is being saved now. Of several fits, the one saved last is scored.
        """
        if self._counts:
            self._job._record(fit=self._number, best=step + self._offset, saved=saved)

    def alive(self) -> None:
        """Show --stall-timeout that training goes on. It is cheap enough to call for each batch."""
        if (now := time.monotonic()) >= self._alive_at:
            self._alive_at = now + _ALIVE_INTERVAL
            self._job._channel.alive()

    @property
    def _folder(self) -> Path:
        return Path(self._job._spec.checkpoint_dir, CARRIED_FOLDER, self._name)

    def _saved(self) -> list[Path]:
        """The whole checkpoints, oldest first."""
        return sorted(self._folder.glob("[0-9]*-[0-9]*"))

    def resume(self) -> Path | None:
        """Return the folder of an earlier attempt's last checkpoint, and give `job.dir` its files back."""
        earlier = [path for path in self._saved() if int(path.name.split("-")[0]) < self._job.attempt]
        if not (self._resumable and earlier):
            return None
        carried.restore_files(self._job._spec)
        return earlier[-1]

    def checkpoint_due(self) -> bool:
        """Whether a checkpoint now would keep them all to a small share of the time."""
        return self._saving <= _FREE_SECONDS + _SHARE_OF_TIME * (time.monotonic() - self._began)

    def checkpoint(self, count: int, save: Callable[[Path], object]) -> None:
        """Have `save` fill a folder for `resume`. `count` grows with each call, as a number of batches does.

        Every rank calls this, and `save` must not return in rank 0 before the others have written.
        """
        if not self._resumable:
            return
        began, draft = time.monotonic(), self._folder / f"draft-{count}"
        try:
            draft.mkdir(parents=True, exist_ok=True)
            save(draft)
            if not self._job.rank:
                whole = draft.rename(self._folder / f"{self._job.attempt:06}-{count:012}")
                older = self._folder.parent.glob(f"fit-{self._number - _KEPT_FITS}-*")
                for path in (*(each for each in self._saved() if each != whole), *older):
                    shutil.rmtree(path, ignore_errors=True)
        except Exception as error:
            shutil.rmtree(draft, ignore_errors=True)
            self._job.warn(f"a checkpoint could not be saved: {error}", "checkpoint_skipped")
        self._saving += time.monotonic() - began
