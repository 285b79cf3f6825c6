"""What the built-in workers have in common."""

from .batches import keras_batches
from .classes import PROBABILITY, class_scores, with_likeliest
from .messages import StrPath, counted, listed, say, say_read
from .parameters import Parameters
from .related import joined, linked, split_sets

__all__ = [
    "PROBABILITY",
    "Parameters",
    "StrPath",
    "class_scores",
    "counted",
    "joined",
    "keras_batches",
    "linked",
    "listed",
    "say",
    "say_read",
    "split_sets",
    "with_likeliest",
]
