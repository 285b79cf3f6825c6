"""The worker's parameters, checked before any image is read."""

from __future__ import annotations

import difflib
import inspect
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import keras
from image_decoding import RESIZES
from image_messages import ImageError, quote

CNN = "cnn"
IMAGENET = "imagenet"
PRECISIONS = ("auto", "float32", "mixed_float16", "mixed_bfloat16")


@dataclass(frozen=True)
class Settings:
    backbone: str
    weights: str | None
    freeze: bool
    size: int
    resize: str
    width: int
    dropout: float
    lr: float
    epochs: int
    precision: str
    flip: bool
    shift: float
    group: bool
    skip_unreadable: bool
    cache_bytes: int

    @classmethod
    def read(cls, params: Mapping[str, Any], digits: bool = False) -> Settings:
        _whole(params, "batch_size", 32, 1, 10**9)  # Only checked: the job applies it, less any back-off.
        backbone = _backbone(params)
        weights = _weights(params, backbone)
        freeze = _flag(params, "freeze", True) and weights is not None
        size = (8 if digits else 64) if backbone == CNN else (96 if digits else 224)
        rate = _spelling(params, "lr", "learning_rate")
        lr = params.get(rate, 0.0001 if weights and not freeze else 0.001)
        if not (_is_number(lr) and lr > 0):
            raise _wrong(rate, lr, "a number above 0, such as 0.001")
        return cls(
            backbone=backbone,
            weights=weights,
            freeze=freeze,
            size=_whole(params, _spelling(params, "size", "image_size"), size, 4, 2048),
            resize=_choice(params, "resize", RESIZES),
            width=_whole(params, "width", 32, 1, 1024),
            dropout=_fraction(params, "dropout", 0.2),
            lr=float(lr),
            epochs=_whole(params, "epochs", 10, 1, 1_000_000),
            precision=_choice(params, "precision", PRECISIONS),
            flip=_flag(params, "flip", False),
            shift=_fraction(params, "shift", 0),
            group=_flag(params, "group", False),
            skip_unreadable=_choice(params, "unreadable", ("stop", "skip")) == "skip",
            cache_bytes=_whole(params, "cache_mb", 4096, 0, 10**7) << 20,
        )


def backbones() -> list[str]:
    return [name for name, member in vars(keras.applications).items() if inspect.isfunction(member)]


def _backbone(params: Mapping[str, Any]) -> str:
    key = _spelling(params, "backbone", "model")
    value = params.get(key, CNN)
    known = {name.lower(): name for name in (CNN, *backbones())}
    wanted = str(value)[:100].lower().replace("_", "").replace("-", "")
    if wanted not in known:
        close = [known[name] for name in difflib.get_close_matches(wanted, known)] or ["EfficientNetB0"]
        raise _wrong(key, value, f"cnn or a model of keras.applications, such as {', '.join(close)}")
    return known[wanted]


def _weights(params: Mapping[str, Any], backbone: str) -> str | None:
    value = params.get("weights")
    if value is None or str(value).lower() in ("", "none"):
        return None
    if not isinstance(value, str):
        raise _wrong("weights", value, "none, imagenet or a file of weights")
    if backbone == CNN:
        raise ImageError(
            "The small CNN has no pretrained weights. Add -p backbone=EfficientNetB0, or another."
        )
    if value.lower() == IMAGENET:
        return IMAGENET
    if not os.path.isfile(path := os.path.abspath(os.path.expanduser(value))):
        raise ImageError(f"There is no file of weights {quote(path)}. Give a local file, imagenet or none.")
    return path


def _wrong(key: str, value: object, expected: str) -> ImageError:
    return ImageError(f"The parameter {key} is {repr(value)[:200]}. It must be {expected}.")


def _spelling(params: Mapping[str, Any], key: str, other: str) -> str:
    if params.get(other) is None:
        return key
    if params.get(key) is not None:
        raise ImageError(f"The parameters {key} and {other} mean the same. Give only one of them.")
    return other


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and -math.inf < float(value) < math.inf


def _whole(params: Mapping[str, Any], key: str, default: int, low: int, high: int) -> int:
    value = params.get(key, default)
    if not (_is_number(value) and value == int(value) and low <= value <= high):
        example = f" (in a search, a range such as {key}=int:{low}..{default * 2})" * isinstance(value, float)
        raise _wrong(key, value, f"a whole number from {low} to {high:,}{example}")
    return int(value)


def _fraction(params: Mapping[str, Any], key: str, default: float) -> float:
    value = params.get(key, default)
    if not (_is_number(value) and 0 <= value < 1):
        raise _wrong(key, value, "a number from 0 up to, but not including, 1")
    return float(value)


def _flag(params: Mapping[str, Any], key: str, default: bool) -> bool:
    value = params.get(key, default)
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise _wrong(key, value, "true or false")
    return str(value).lower() in ("true", "1")


def _choice(params: Mapping[str, Any], key: str, choices: Sequence[str]) -> str:
    """The first choice is the default."""
    value = params.get(key, choices[0])
    if str(value).lower() not in choices:
        raise _wrong(key, value, f"{', '.join(choices[:-1])} or {choices[-1]}")
    return str(value).lower()
