"""What the built-in workers have in common."""

from .batches import keras_batches
from .classes import PROBABILITY, class_scores, with_likeliest
from .messages import StrPath, counted, listed, say
from .parameters import Parameters

__all__ = [
    "PROBABILITY",
    "Parameters",
    "StrPath",
    "class_scores",
    "counted",
    "keras_batches",
    "listed",
    "say",
    "with_likeliest",
]
