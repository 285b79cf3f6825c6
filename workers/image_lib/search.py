"""What `isorun search image` varies when it is given no ranges. The first trial has the defaults."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .settings import CNN, Settings

if TYPE_CHECKING:
    from isorun import Job


def suggest(job: Job) -> None:
    """Add this trial's values to `job.params`. Without augmentation, trials share a backbone's features."""
    usual = Settings.read(job.params)
    if usual.hub:
        job.suggest_float("l2", 0.01, 100, log=True, default=1)
        return
    if "learning_rate" not in job.params:
        low, high, default = (1e-5, 1e-3, 1e-4) if usual.weights and not usual.freeze else (3e-4, 1e-2, 1e-3)
        job.suggest_float("lr", low, high, log=True, default=default)
    job.suggest_float("dropout", 0, 0.5, step=0.1, default=0.2)
    if usual.backbone == CNN:
        job.suggest_int("width", 16, 64, step=16, default=32)
    if not usual.freeze:
        job.suggest_categorical("flip", (False, True), default=False)
        job.suggest_float("shift", 0, 0.2, step=0.05, default=0)
