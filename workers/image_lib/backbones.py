"""Any model of keras.applications as a feature extractor, with the input scaling that it expects."""

from __future__ import annotations

import fcntl
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import keras
import numpy as np

from .messages import ImageError, quote
from .settings import IMAGENET, Settings

_FEATURES = "backbone_features"
_IMAGENET_DEVIATIONS = np.array([0.229, 0.224, 0.225], np.float32)


def features(pixels: Any, settings: Settings) -> Any:
    """One vector for each image, from RGB values of 0 to 255."""
    backbone = _load(settings)
    backbone.trainable = not settings.freeze
    for layer in backbone.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            if settings.weights:
                layer.trainable = False  # Fine-tuning must not replace the statistics that were learnt.
            else:
                layer.momentum = 0.9  # The usual 0.99 or 0.999 takes more steps than a small folder gives.
    return keras.layers.Identity(name=_FEATURES)(backbone(scaled(pixels, settings.backbone)))


def halves(model: keras.Model) -> tuple[keras.Model, keras.Model] | None:
    """The frozen backbone and the head after it, if nothing up to the features is trained or random."""
    found = [layer for layer in model.layers if layer.name == _FEATURES]
    if not found:
        return None
    trunk = keras.Model(model.input, found[0].output)
    fixed = (
        keras.Model,
        keras.layers.InputLayer,
        keras.layers.Rescaling,
        keras.layers.Dense,
        keras.layers.Identity,
    )
    plain = all(
        isinstance(layer, fixed) and not isinstance(layer, keras.Sequential) for layer in trunk.layers
    )
    return (
        (trunk, keras.Model(found[0].output, model.output)) if plain and not trunk.trainable_weights else None
    )


def scaled(pixels: Any, name: str) -> Any:
    """What the backbone's `preprocess_input` does, as plain layers that load without any code.

    Every such function is affine in a pixel's three values, so four pixels tell all that it does.
    """
    preprocess = sys.modules[getattr(keras.applications, name).__module__].preprocess_input
    probes = np.vstack([np.zeros(3), 255 * np.eye(3)]).astype(np.float32)
    black, *primaries = np.asarray(preprocess(probes.reshape(1, 1, 4, 3)), float).reshape(4, 3)
    matrix = (np.array(primaries) - black) / 255
    order, scale = (matrix != 0).astype(np.float32), matrix.sum(axis=0)
    if not np.array_equal(order, np.eye(3)):
        reorder = keras.layers.Dense(3, use_bias=False, trainable=False, dtype="float32", name="to_bgr")
        reorder.build(pixels.shape)
        reorder.set_weights([order])
        pixels = reorder(pixels)
    if black.any() or not np.allclose(scale, 1):
        pixels = keras.layers.Rescaling(scale.tolist(), black.tolist(), dtype="float32")(pixels)
    return pixels


def _load(settings: Settings) -> keras.Model:
    name, size, weights = settings.backbone, settings.size, settings.weights
    options = {"include_top": False, "pooling": "avg", "input_shape": (size, size, 3)}
    try:
        if weights == IMAGENET:
            with _downloading(name):
                return getattr(keras.applications, name)(weights=IMAGENET, **options)
        backbone = getattr(keras.applications, name)(weights=None, **options)
    except ValueError as error:
        if "must be at least" not in str(error):
            raise
        raise ImageError(f"{name} cannot take -p size={size}. {str(error).partition(';')[0]}.") from None
    if weights:
        _load_file(backbone, name, weights)
    return backbone


def _load_file(backbone: keras.Model, name: str, path: str) -> None:
    try:
        backbone.load_weights(path)
    except (OSError, ValueError, LookupError) as error:
        raise ImageError(
            f"{quote(path)} does not hold weights for {name} ({' '.join(str(error).split())[:200]}). Give a "
            f".weights.h5, .h5 or .keras file saved from keras.applications.{name}(include_top=False)."
        ) from None
    # EfficientNet's published files hold deviations where variances belong. Keras makes up for that
    # with an extra layer, but only under weights="imagenet".
    for layer in backbone.layers:
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            mean, variance, *rest = layer.get_weights()
            if np.allclose(variance, _IMAGENET_DEVIATIONS):
                layer.set_weights([mean, variance**2, *rest])
            layer.finalize_state()


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    """One job at a time, or one could read the file that another is still fetching."""
    with open(__file__) as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        except Exception as error:
            if "URL fetch failure" not in str(error):  # Keras raises a bare Exception.
                raise
            raise ImageError(
                f"Keras cannot download the weights of {name}. {error}. "
                "Fetch that file elsewhere, and give it as -p weights=FILE."
            ) from None
