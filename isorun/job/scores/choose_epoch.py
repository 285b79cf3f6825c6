"""Chooses the epoch that a job is scored by, and words the warning if another could be meant."""

from __future__ import annotations

import os

from isorun.job.scores.fits import Epoch, FitLog, SavedModel

OWN_SCORES = "evaluate it and return or print the result"


def label(log: FitLog, epoch: Epoch) -> str:
    return f"epoch {epoch.number}" + (f" of fit {epoch.fit.number}" if len(log.fits) > 1 else "")


def saved_models(log: FitLog) -> list[SavedModel]:
    """Return the files that count, oldest first. A backup that its callback has deleted again does not."""
    return [
        each for each in log.saved.values() if each.best or not each.during_fit or os.path.exists(each.path)
    ]


def choose(log: FitLog, model: int | None = None) -> tuple[Epoch, str | None] | None:
    """Return the epoch to score and any doubt about it. `model` is the one whose History was returned."""
    files = saved_models(log)
    own = [each for each in files if model in (None, each.epoch.fit.model)]
    held = next((epoch for epoch in log.epochs() if model in (None, epoch.fit.model)), None)
    if held is None:
        return None
    if not own:
        return held, _other_model(log, held, files[-1]) if files else None
    chosen = _main_file([each for each in own if each.epoch.fit.model == own[-1].epoch.fit.model], held)
    return chosen.epoch, _doubt(log, chosen, own, held)


def _main_file(files: list[SavedModel], held: Epoch) -> SavedModel:
    """A save after the fit comes first, then a checkpoint of the best epoch, then any other checkpoint."""
    last = files[-1]
    if not last.during_fit:
        return last
    best = [each for each in files if each.best and each.epoch.fit is last.epoch.fit]
    return (best or [each for each in files if each.epoch is held] or files)[-1]


def _doubt(log: FitLog, chosen: SavedModel, files: list[SavedModel], held: Epoch) -> str | None:
    start = f"the scores are those of {label(log, chosen.epoch)}, which was saved as {_name(chosen)}"
    model = chosen.epoch.fit.model
    rivals = [each for each in files if each.best and each.epoch.fit.model == model][-1:]
    rivals += [each for each in files if each.epoch.fit.model != model][-1:]
    for rival in (each for each in rivals if each.epoch is not chosen.epoch):
        return (
            f"{start}, but {_name(rival)} holds {label(log, rival.epoch)}. "
            f"To score that model, load it and save it last, or {OWN_SCORES}"
        )
    # A model that is saved after all training is the one that the user means.
    if held is chosen.epoch or (not chosen.during_fit and chosen.fit >= held.fit.number):
        return None
    return (
        f"{start}, but training ended with the weights of {label(log, held)}. "
        f"To score that model, save it after the fit, or {OWN_SCORES}"
    )


def _other_model(log: FitLog, held: Epoch, saved: SavedModel) -> str:
    return (
        f"the scores are those of {label(log, held)}, whose model was not seen to be saved; "
        f"{_name(saved)} holds {label(log, saved.epoch)}. To score that model, return its History"
    )


def _name(saved: SavedModel) -> str:
    return os.path.basename(saved.path)
