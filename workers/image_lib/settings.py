"""The worker's parameters, checked before any image is read."""

from __future__ import annotations

import difflib
import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras

from .decoding import RESIZES
from .messages import ImageError, quote
from .shared import Parameters

CNN = "cnn"
HUB = "hf:"
IMAGENET = "imagenet"
PRECISIONS = ("auto", "float32", "mixed_float16", "mixed_bfloat16")
PARAMETERS = (
    *("backbone", "model", "weights", "freeze", "size", "image_size", "resize", "flip", "shift", "group"),
    *(
        "width",
        "dropout",
        "lr",
        "learning_rate",
        "epochs",
        "batch_size",
        "precision",
        "l2",
        "unreadable",
        "cache_mb",
    ),
)
# A hub backbone has its own preprocessing, and its head is fitted exactly.
NOT_FOR_HUB = (
    "size",
    "image_size",
    "resize",
    "width",
    "dropout",
    "lr",
    "learning_rate",
    "epochs",
    "precision",
)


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
    l2: float
    chosen: bool
    """Whether the user named the backbone."""

    @property
    def hub(self) -> str | None:
        return self.backbone.removeprefix(HUB) if self.backbone.startswith(HUB) else None

    @classmethod
    def read(cls, params: Mapping[str, Any], digits: bool = False) -> Settings:
        given = Parameters(params, ImageError)
        given.whole("batch_size", 32, 1, 10**9)  # Only checked: the job applies it, less any back-off.
        backbone = _backbone(given)
        if backbone.startswith(HUB) and (given.given("weights") or not given.flag("freeze", True)):
            raise ImageError(
                "A backbone from the hub brings its own weights, and stays frozen. Remove -p weights and "
                "-p freeze, or fine-tune a model of keras.applications."
            )
        weights = _weights(params, backbone)
        freeze = given.flag("freeze", True) and weights is not None
        size = (8 if digits else 64) if backbone == CNN else (96 if digits else 224)
        return cls(
            backbone=backbone,
            weights=weights,
            freeze=freeze,
            size=given.whole(given.spelling("size", "image_size"), size, 4, 2048),
            resize=given.choice("resize", RESIZES),
            width=given.whole("width", 32, 1, 1024),
            dropout=given.fraction("dropout", 0.2),
            lr=given.positive(
                given.spelling("lr", "learning_rate"), 0.0001 if weights and not freeze else 0.001
            ),
            epochs=given.whole("epochs", 10, 1, 1_000_000),
            precision=given.choice("precision", PRECISIONS),
            flip=given.flag("flip", False),
            shift=given.fraction("shift", 0),
            group=given.flag("group", False),
            skip_unreadable=given.choice("unreadable", ("stop", "skip")) == "skip",
            cache_bytes=given.whole("cache_mb", 4096, 0, 10**7) << 20,
            l2=given.positive("l2", 1),
            chosen=given.given("backbone") or given.given("model"),
        )


def backbones() -> list[str]:
    return [name for name, member in vars(keras.applications).items() if inspect.isfunction(member)]


def _backbone(given: Parameters) -> str:
    key = given.spelling("backbone", "model")
    value = given.name(key) or CNN
    if value.lower().startswith(HUB) and value[len(HUB) :]:
        return HUB + value[len(HUB) :]
    known = {name.lower(): name for name in (CNN, *backbones())}
    wanted = str(value)[:100].lower().replace("_", "").replace("-", "")
    if wanted not in known:
        close = [known[name] for name in difflib.get_close_matches(wanted, known)] or ["EfficientNetB0"]
        raise given.wrong(
            key, f"cnn, hf:OWNER/NAME or a model of keras.applications, such as {', '.join(close)}"
        )
    return known[wanted]


def _weights(params: Mapping[str, Any], backbone: str) -> str | None:
    value = params.get("weights")
    if value is None or str(value).lower() in ("", "none"):
        return None
    if not isinstance(value, str):
        raise Parameters(params, ImageError).wrong("weights", "none, imagenet or a file of weights")
    if backbone == CNN:
        raise ImageError(
            "The small CNN has no pretrained weights. Add -p backbone=EfficientNetB0, or another."
        )
    if value.lower() == IMAGENET:
        return IMAGENET
    if not os.path.isfile(path := os.path.abspath(os.path.expanduser(value))):
        raise ImageError(f"There is no file of weights {quote(path)}. Give a local file, imagenet or none.")
    return path
