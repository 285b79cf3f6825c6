"""What is saved beside a model, and how its probabilities become labels and scores."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .decoding import Tones
from .messages import ImageError, quote
from .shared import PROBABILITY, StrPath, with_likeliest

FILE = "preprocessing.json"
VERSION = 2
PATH = "file"
PREDICTED = "predicted_class"

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Preprocessing:
    classes: Sequence[str]
    size: int
    resize: str
    skip_unreadable: bool
    batch_size: int
    fold: int | None
    tones: Tones = field(default_factory=Tones)
    hub: str | None = None
    """The backbone's name, if it is from the Hugging Face hub."""

    def save(self, folder: Path) -> None:
        text = json.dumps({"version": VERSION, **asdict(self)}, indent=1, ensure_ascii=False)
        (folder / FILE).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: StrPath) -> Preprocessing:
        path = Path(folder) / FILE
        try:
            saved = json.loads(path.read_bytes())
            if (version := saved.pop("version")) in (1, VERSION):
                return cls(**{**saved, "tones": Tones(**saved.get("tones", {"ranges": {"I": [0, 65535]}}))})
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ImageError(
                f"Cannot read {quote(path)} ({error}). Give the folder of one fold that this worker trained."
            ) from None
        raise ImageError(
            f"{quote(path)} has format version {version!r}, and this worker reads up to version {VERSION}. "
            "Use the worker that trained the model."
        )


def columns(classes: Sequence[str]) -> list[str]:
    return [PROBABILITY + label for label in classes]


def classes_of(predictions: pd.DataFrame) -> list[str]:
    names = map(str, predictions.columns)
    return [name.removeprefix(PROBABILITY) for name in names if name.startswith(PROBABILITY)]


def probabilities(predictions: pd.DataFrame, classes: Sequence[str]) -> Floats:
    if not classes or not set(columns(classes)) <= set(predictions.columns):
        raise ImageError(
            f"The predictions lack a {PROBABILITY}CLASS column for each class. Give what predict() returned."
        )
    return np.asarray(predictions[columns(classes)], float)


def labelled(predictions: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Put the likeliest class before the probabilities."""
    probabilities(predictions, classes)
    return with_likeliest(predictions, classes, PREDICTED)


def numbered(labels: Sequence[str], classes: Sequence[str]) -> NDArray[np.int64]:
    """Each label's class number, or -1. Letter case matters only where it tells two classes apart."""
    loose = {label.casefold(): number for number, label in enumerate(classes)}
    exact = {label: number for number, label in enumerate(classes)}
    return np.array([exact.get(label, loose.get(label.casefold(), -1)) for label in labels], np.int64)
