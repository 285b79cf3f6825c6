"""Layers for several networks side by side. A tensor's axes are row, member and unit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

_SHARED, _SEPARATE = "ri,imu->rmu", "rmi,miu->rmu"
_LATER_PENALTY = 0.2  # The first layer has most of the weights, and is where a network overfits.
_SCALE_SPEED = 5.0  # Adam moves a scale this much faster than a weight, so useless columns fade early.


def dense(x: Any, members: int, units: int, activation: str | None = None) -> Any:
    """A dense layer in which each member has its own weights. All members can share a flat `x`."""
    return keras.layers.EinsumDense(**_options(x, members, units, activation))(x)


def scaled_dense(x: Any, members: int, units: int, activation: str | None, sources: Sequence[int]) -> Any:
    """The first layer, with a learned scale for each of the table's columns. `sources` has each input's."""
    return ScaledDense(sources, **_options(x, members, units, activation))(x)


def without_scales(network: keras.Model) -> keras.Model:
    """The same function in Keras's own layers, so that the saved file loads without this code."""

    def plain(layer: Any) -> Any:
        return (
            keras.layers.EinsumDense.from_config(layer.get_config())
            if isinstance(layer, ScaledDense)
            else layer
        )

    copy = keras.models.clone_model(network, clone_function=plain)
    for layer in network.layers:
        if isinstance(layer, ScaledDense):
            weights = map(keras.ops.convert_to_numpy, (layer.scaled_kernel(), layer.bias))
            copy.get_layer(layer.name).set_weights(list(weights))
    return copy


def penalty(network: keras.Model, l1: float, l2: float) -> Any:
    """L1 on the scales and L2 on the weights. Together they switch off the columns that do not help."""
    ops, total = keras.ops, 0.0
    for layer in network.layers:
        if isinstance(layer, ScaledDense):
            total += l1 * _SCALE_SPEED * ops.sum(ops.abs(layer.scale))
        if isinstance(layer, keras.layers.EinsumDense):
            share = 1 if layer.equation == _SHARED else _LATER_PENALTY
            total += l2 * share / 2 * ops.sum(ops.square(layer.kernel))
    return total


def _options(x: Any, members: int, units: int, activation: str | None) -> dict[str, Any]:
    limit = x.shape[-1] ** -0.5
    return {
        "equation": _SHARED if len(x.shape) == 2 else _SEPARATE,
        "output_shape": (members, units),
        "bias_axes": "mu",
        "activation": activation,
        "kernel_initializer": keras.initializers.RandomUniform(-limit, limit),
    }


class ScaledDense(keras.layers.EinsumDense):
    def __init__(self, sources: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        self._sources, self._members = np.asarray(sources, np.int32), options["output_shape"][0]

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape, start = (int(self._sources.max()) + 1, self._members), 1 / _SCALE_SPEED
        self.scale = self.add_weight(
            shape=shape, initializer=keras.initializers.Constant(start), name="column_scale"
        )
        super().build(input_shape)

    def scaled_kernel(self) -> Any:
        """Scaling the kernel costs less than scaling every row."""
        scales = keras.ops.take(self.scale * _SCALE_SPEED, self._sources, axis=0)
        return self.kernel * keras.ops.expand_dims(scales, -1)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self.activation(keras.ops.einsum(_SHARED, inputs, self.scaled_kernel()) + self.bias)
