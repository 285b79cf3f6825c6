"""Predict other images with a trained fold, and score predictions against their folders."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from . import hub
from .decoding import Decoder, report
from .folder import Folder, class_of
from .labels import PATH, Preprocessing, classes_of, columns, numbered, probabilities
from .messages import ImageError, Progress, as_text, quote
from .shared import StrPath, class_scores, counted, listed, say, say_read

MODEL = "model.keras"


def predict(model_dir: StrPath, data: StrPath) -> pd.DataFrame:
    saved, folder = Preprocessing.load(model_dir), Folder.read(data)
    step = min(saved.batch_size, len(folder.images))
    run = hub.predictor(Path(model_dir), saved) if saved.hub else _predictor(Path(model_dir), saved, step)
    parts, faults, progress = [], dict[str, str](), Progress("Predicted", len(folder.images))
    for start in range(0, len(folder.images), step):
        names = folder.images[start : start + step]
        values, reasons = run([folder.root / name for name in names])
        faults.update((name, reason) for name, reason in zip(names, reasons, strict=True) if reason)
        parts.append(values[np.flatnonzero(np.array(reasons) == "")])
        progress.reached(start + len(names))
    files = [as_text(name) for name in folder.images if name not in faults]
    notes = [report(folder.root, faults, saved.skip_unreadable and bool(files))] if faults else []
    if folder.others:
        notes.append(f"left out, files that are not images: {listed(map(quote, folder.others))}")
    if not saved.fold:
        say_read(f"{quote(data)}: {counted(len(files), 'image')}", notes)
    frame = pd.DataFrame(np.concatenate(parts, dtype=float), columns=columns(saved.classes))
    frame.insert(0, PATH, files)
    return frame


def _predictor(folder: Path, saved: Preprocessing, step: int) -> hub.Predictor:
    decoder = Decoder(saved.size, saved.resize, saved.tones)
    model = keras.saving.load_model(folder / MODEL, compile=False)

    def run(paths: Sequence[Path]) -> tuple[Any, list[str]]:
        pixels, reasons = decoder.read(paths)
        return model.predict_on_batch(np.resize(pixels, (step, *decoder.shape)).astype(np.float32)), reasons

    return run


def evaluate(predictions: pd.DataFrame, data: StrPath, model_dir: StrPath | None = None) -> dict[str, float]:
    classes = Preprocessing.load(model_dir).classes if model_dir else classes_of(predictions)
    values = probabilities(predictions, classes)
    present = [as_text(name) for name in Folder.read(data).images]
    files = list(predictions[PATH]) if PATH in predictions else present
    if len(files) != len(values) or not set(files) <= set(present):
        raise ImageError(
            f"The predictions are not for the images in {quote(data)}. "
            "Score them against the folder that they were made for."
        )
    named = {row: label for row, name in enumerate(files) if (label := class_of(name))}
    y = numbered(list(named.values()), classes)
    if not (y >= 0).any():
        raise ImageError(
            f"{quote(data)} has no images in a subfolder named after one of the model's classes: "
            f"{listed(map(repr, classes))}. Scoring needs a folder that is arranged as for training."
        )
    if absent := sorted(set(present) - set(files)):
        say(f"Not scored, for want of a prediction: {listed(map(quote, absent))}.")
    if loose := [name for row, name in enumerate(files) if row not in named]:
        say(f"Not scored, for want of a class folder: {listed(map(quote, loose))}.")
    if unseen := {label for label, number in zip(named.values(), y, strict=True) if number < 0}:
        say(f"Scored as wrong, for a class unseen in training: {listed(map(repr, sorted(unseen)))}.")
    return class_scores(values[list(named)], y)
