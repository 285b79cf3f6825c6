"""A Keras model's weights, seed generators and optimizers, as named arrays and back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np

from isorun.child.arrayfile import ArrayFile


class NotFiniteError(Exception):
    """The weights hold NaN, so they must not replace a good checkpoint."""


class ModelState:
    """Made when a fit begins, at which point neither the model nor its optimizer need be built."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # A GAN keeps further optimizers as attributes.
        self._optimizers = {
            name: value for name, value in vars(model).items() if isinstance(value, keras.Optimizer)
        }
        self._first_rates = {name: _rate(optimizer) for name, optimizer in self._optimizers.items()}
        self._variables: dict[str, Any] = {}
        self._description: dict[str, Any] = {}
        self._size = 0

    def extent(self) -> tuple[int, int]:
        """How many bytes and arrays a save writes."""
        self._survey()
        return self._size, len(self._variables)

    def describe(self) -> dict[str, Any]:
        self._survey()
        return self._description

    def arrays(self) -> Iterator[tuple[str, Any]]:
        self._survey()
        for name, variable in self._variables.items():
            array = np.asarray(variable.numpy())
            # An infinite constant, such as a mask, is legitimate.
            if not np.isfinite(array).all() and (_learns(name, variable) or np.isnan(array).any()):
                raise NotFiniteError
            yield name, array

    def _survey(self) -> None:
        """Once, after the first epoch has built everything."""
        if self._description:
            return
        own = self._model_variables()
        positions = {id(variable): position for position, variable in enumerate(own.values())}
        self._variables, optimizers = dict(own), {}
        for name, optimizer in self._optimizers.items():
            if optimizer.built:
                self._variables |= _optimizer_variables(name, optimizer, accumulators=True)
                optimizers[name] = {
                    "kind": type(_inner(optimizer)).__name__,
                    "trains": [positions.get(id(variable)) for variable in optimizer._trainable_variables],
                    "accumulation": _accumulation(optimizer),
                    "first_rate": self._first_rates[name],
                }
        self._size = sum(4 * math.prod(variable.shape) for variable in self._variables.values())
        self._description = {
            "build": _build_config(self._model),
            "trainable": [bool(variable.trainable) for variable in own.values()],
            "optimizers": optimizers,
        }

    def _model_variables(self) -> dict[str, Any]:
        numeric = (variable for variable in self._model.variables if variable.dtype != "string")
        return {f"model/{position}": variable for position, variable in enumerate(numeric)}

    def restore(self, description: dict[str, Any], file: ArrayFile) -> None:
        """Raises ValueError, before it changes any weight, if the file is of another model."""
        strategy = getattr(self._model, "distribute_strategy", None)
        with strategy.scope() if strategy else nullcontext():
            self._build_model(description)
            variables = self._model_variables()
            if [bool(variable.trainable) for variable in variables.values()] != description["trainable"]:
                raise ValueError("the model has other layers, or other layers are frozen")
            _check_shapes(variables, file)
            own = list(variables.values())
            for name, saved in description["optimizers"].items():
                variables |= self._build_optimizer(name, saved, own)
        _check_shapes(variables, file)
        for name, variable in variables.items():
            variable.assign(file[name])
        for name, saved in description["optimizers"].items():
            self._adapt(name, saved)

    def _build_model(self, description: dict[str, Any]) -> None:
        if len(self._model_variables()) == len(description["trainable"]):
            return
        try:
            if description["build"] and not all(layer.built for layer in self._model._flatten_layers()):
                self._model.build_from_config(keras.saving.deserialize_keras_object(description["build"]))
        except Exception as error:
            raise ValueError(f"the model cannot be built before its first batch ({error})") from None

    def _build_optimizer(self, name: str, saved: dict[str, Any], own: list[Any]) -> dict[str, Any]:
        optimizer = self._optimizers.get(name)
        if optimizer is None or type(_inner(optimizer)).__name__ != saved["kind"]:
            raise ValueError(f"its optimizer was {saved['kind']}")
        if not optimizer.built:
            if None in saved["trains"]:
                raise ValueError("its optimizer trains variables that are not the model's")
            optimizer.build([own[position] for position in saved["trains"]])
        return _optimizer_variables(name, optimizer, _accumulation(optimizer) == saved["accumulation"])

    def _adapt(self, name: str, saved: dict[str, Any]) -> None:
        """After a back-off the worker may accumulate gradients, or scale its learning rate."""
        optimizer = _inner(self._optimizers[name])
        if (steps := _accumulation(optimizer)) != saved["accumulation"]:
            # Keras counts batches, and divides by the accumulation steps to get updates.
            updates = int(optimizer._iterations.numpy()) // saved["accumulation"]
            optimizer._iterations.assign(updates * steps)
            for accumulator in getattr(optimizer, "_accumulated_gradients", ()):
                accumulator.assign(np.zeros(accumulator.shape, accumulator.dtype))
        first, rate = self._first_rates[name], _rate(optimizer)
        if first and rate and saved["first_rate"] and first != saved["first_rate"]:
            optimizer.learning_rate = rate * first / saved["first_rate"]


def _learns(name: str, variable: Any) -> bool:
    return name.startswith("model/") and bool(variable.trainable)


def _inner(optimizer: Any) -> Any:
    """Mixed precision wraps the optimizer in a LossScaleOptimizer."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def _accumulation(optimizer: Any) -> int:
    return int(_inner(optimizer).gradient_accumulation_steps or 1)


def _rate(optimizer: Any) -> float | None:
    """The learning rate, unless it follows a schedule."""
    rate = getattr(_inner(optimizer), "_learning_rate", None)
    return float(rate.numpy()) if hasattr(rate, "assign") and rate is not None else None


def _optimizer_variables(name: str, optimizer: Any, accumulators: bool) -> dict[str, Any]:
    """Accumulators are numbered apart, so that the others keep their names with and without them."""
    buffers = list(getattr(_inner(optimizer), "_accumulated_gradients", ()))
    apart = set(map(id, buffers))
    others = [variable for variable in optimizer.variables if id(variable) not in apart]
    groups = {"state": others, "accumulator": buffers if accumulators else []}
    return {
        f"{name}/{group}/{position}": variable
        for group, variables in groups.items()
        for position, variable in enumerate(variables)
    }


def _check_shapes(variables: dict[str, Any], file: ArrayFile) -> None:
    for name, variable in variables.items():
        if file.shape(name) != tuple(variable.shape):
            raise ValueError(f"{variable.path} has the shape {tuple(variable.shape)}, not {file.shape(name)}")


def _build_config(model: Any) -> Any:
    try:
        return keras.saving.serialize_keras_object(model.get_build_config())
    except Exception:
        return None
