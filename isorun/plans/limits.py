"""`--keep` and `--time-budget`, which bound a grid and a search alike."""

from __future__ import annotations

import math
import os
import time

from isorun.core.notes import NoteKind
from isorun.core.records import Status, TrialRecord
from isorun.core.units import format_duration
from isorun.plans.base import PlanContext
from isorun.policy import ranking
from isorun.store import files


def is_cut_short(trial: TrialRecord) -> bool:
    """Whether --time-budget ended the trial, in which case a resume finishes it."""
    return trial.status is Status.PRUNED and trial.reason_kind is NoteKind.OUT_OF_TIME


class Budget:
    """The time left of --time-budget. It counts from the start of each command, a resume included."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds or math.inf
        self._deadline = time.monotonic() + self._seconds

    def __str__(self) -> str:
        return f"--time-budget {format_duration(self._seconds)}"

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()


class Keep:
    """Discards each trial's models as soon as it is out of the best N."""

    def __init__(self, run: PlanContext) -> None:
        self._run = run
        self._seen = ranking.metrics_seen(run.trials)
        self._held = {trial.number: trial for trial in run.trials if not trial.discarded}
        for trial in run.trials:
            # A kill may have come between the ledger's record and the deletion.
            if trial.discarded and os.path.exists(run.folder.trial(trial.number)):
                run.discard(trial.number)
        self._trim()

    def ended(self, trial: TrialRecord) -> None:
        if self._run.settings.keep and ranking.is_over(trial) and not trial.discarded:
            self._seen |= ranking.metrics_seen([trial])
            self._held[trial.number] = trial
            self._trim()

    def _trim(self) -> None:
        settings = self._run.settings
        if not settings.keep:
            return
        self._held = {n: t for n, t in self._held.items() if ranking.is_over(t) and not is_cut_short(t)}
        objectives = ranking.objectives_among(settings, self._seen)
        if settings.mode == "run" and self._seen and not objectives.first:
            self._run.warn(
                "--keep deletes nothing, as the trials cannot be ranked. "
                f"Give --maximize or --minimize one of: {', '.join(sorted(self._seen)[:20])}."
            )
        for trial in objectives.surplus(list(self._held.values()), settings.keep):
            if files.has_targets(self._run.folder, trial):
                self._run.warn(
                    f"--keep {settings.keep} deletes models that `isorun ensemble` could choose. Their "
                    "out-of-fold rows stay, and its --train-missing trains them again."
                )
            self._run.discard(trial.number)
            del self._held[trial.number]
