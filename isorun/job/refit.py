"""How long a refit trains. Its validation rows are also training rows, so they cannot tell when to stop."""

from __future__ import annotations

import math

from isorun.core.protocol import Spec
from isorun.errors import WorkerError


def require_room(length: float | None, allowed: float | None) -> None:
    """Fail a refit whose fit is set to end before `length`. A limit that is not positive is none."""
    if length and allowed and 0 < math.ceil(allowed) < length:
        raise WorkerError(
            f"The refit is to train for {length:g} epochs, but the worker's fit ends after {allowed:g}. "
            f"Give --epochs {math.ceil(allowed)}, or let the worker take its length from job.epochs."
        )


class RefitLength:
    """Hands out the lengths that the folds found best. A job's fits are told apart by their order."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.fits_begun = 0
        # Whether the worker has taken the next fit's length into its own hands.
        self._asked = False

    def epochs(self) -> int | None:
        """The length of the next fit, or else of the whole training."""
        self._asked = True
        return math.ceil(self._next_fit() or 0) or self._spec.epochs

    def _next_fit(self) -> float | None:
        return next(iter(self._spec.fit_epochs[self.fits_begun :]), None) or None

    def begin(self) -> tuple[float | None, bool]:
        """Count a fit. Return the length to hold it to, and whether it may stop early by itself."""
        length, asked = self._next_fit(), self._asked
        self.fits_begun, self._asked = self.fits_begun + 1, False
        return None if asked else length, not (length or (asked and self._spec.epochs))
