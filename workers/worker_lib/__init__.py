"""What the built-in workers have in common."""

from .classes import PROBABILITY, class_scores, with_likeliest
from .messages import StrPath, counted, listed, say
from .parameters import Parameters

__all__ = [
    "PROBABILITY",
    "Parameters",
    "StrPath",
    "class_scores",
    "counted",
    "listed",
    "say",
    "with_likeliest",
]
