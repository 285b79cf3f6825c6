"""Follows the fits and epochs in the lines that Keras prints."""

from __future__ import annotations

import re
from collections.abc import Iterable

from isorun.core.records import Metrics
from isorun.job.frameworks.keras.renamed import RenamedMetrics
from isorun.job.scores.fits import Epoch, Fit, FitLog

_HEADER = re.compile(r"Epoch (\d{1,9})/(\d{1,18})$")
_FULL_BAR = re.compile(r" *(\d+)/\1 ")
_RESTORED = re.compile(r"Restoring model weights from the end of the best epoch: (\d{1,9})")
_SAVED_BEST = re.compile(r"Epoch \d+: \S+ (?:improved from|did not improve)")


class KerasOutput:
    def __init__(self, objectives: Iterable[str]) -> None:
        self.log = FitLog(RenamedMetrics(objectives).aliases)
        # The epoch that EarlyStopping said it restored in the last fit.
        self.restored: int | None = None
        self.saved_best = False
        self._fit: Fit | None = None
        self._epoch = self._planned = 0
        # The number of batches in this epoch's progress bar, once that is complete.
        self._batches: str | None = None

    @property
    def stopped_early(self) -> bool:
        return self._epoch < self._planned

    def announces(self, line: str) -> bool:
        """Note a line in which Keras says what it does, and return whether this is one."""
        if header := _HEADER.match(line):
            epoch, planned = int(header[1]), int(header[2])
            if self._fit is None or epoch <= self._epoch or planned != self._planned:
                self._fit, self.restored = self.log.begin(self._fit), None
            self._epoch, self._planned, self._batches = epoch, planned, None
        elif restored := _RESTORED.search(line):
            self.restored = int(restored[1])
        elif _SAVED_BEST.match(line):
            self.saved_best = True
        return header is not None

    def epoch_of(self, line: str, found: Metrics) -> Epoch | None:
        """Record `found` and return its epoch, if the line is the progress bar that completes one."""
        if not (bar := _FULL_BAR.match(line)):
            return None
        last = self._fit.epochs[-1] if self._fit and self._batches else None
        if self._fit and not last:
            epoch = self.log.add_epoch(self._fit, self._epoch)
        elif last and bar[1] == self._batches and found.keys() > last.logs.keys():
            # A callback that prints breaks the bar in two, and only the second has the validation metrics.
            epoch = last
        elif any(name.startswith("val_") for name in found) and not (last and last.logs == found):
            # Keras prints no header for a fit of one epoch.
            self._fit, self.restored, self._epoch, self._planned = self.log.begin(self._fit), None, 1, 1
            epoch = self.log.add_epoch(self._fit, 1)
        else:
            return None  # The bar of `evaluate` or `predict`.
        self._batches = bar[1]
        epoch.logs = dict(found)
        self.log.find_aliases(epoch.fit, found)
        return epoch

    def final_epoch(self) -> Epoch | None:
        epochs = self._fit.epochs if self._fit else []
        return next((each for each in epochs if each.number == self.restored), epochs[-1] if epochs else None)
