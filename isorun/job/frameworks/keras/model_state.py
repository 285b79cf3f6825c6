"""A Keras model's weights, seed generators and optimizers, as named arrays and back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np

from isorun.job.frameworks.keras.checkpoint_file import ArrayFile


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
        self._first_rates = {name: _rate(part) for name, part in self._parts().items()}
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
            array = _fetch(variable)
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
        built = {name: optimizer for name, optimizer in self._optimizers.items() if optimizer.built}
        parts = self._parts(built)
        self._variables = dict(own)
        for name, part in parts.items():
            self._variables |= _own_variables(name, part, accumulators=True)
        self._size = sum(4 * math.prod(variable.shape) for variable in self._variables.values())
        self._description = {
            "build": _build_config(self._model),
            "trainable": [bool(variable.trainable) for variable in own.values()],
            "trains": {
                name: [positions.get(id(variable)) for variable in _trained_by(optimizer)]
                for name, optimizer in built.items()
            },
            "optimizers": {
                name: {
                    "kind": type(part).__name__,
                    "accumulation": _accumulation(part),
                    "first_rate": self._first_rates.get(name),
                }
                for name, part in parts.items()
            },
        }

    def _parts(self, optimizers: dict[str, Any] | None = None) -> dict[str, Any]:
        """The optimizers, and those that a LossScaleOptimizer or a MultiOptimizer wraps."""
        parts: dict[str, Any] = {}
        for name, optimizer in (self._optimizers if optimizers is None else optimizers).items():
            inner = getattr(optimizer, "inner_optimizer", None)
            wrapped = getattr(optimizer, "optimizers", ()) if inner is None else [inner]
            parts |= {name: optimizer, **self._parts({f"{name}.{n}": each for n, each in enumerate(wrapped)})}
        return parts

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
            self._build_optimizers(description["trains"], list(variables.values()))
        parts = self._parts()
        for name, saved in description["optimizers"].items():
            if type(parts.get(name)).__name__ != saved["kind"]:
                raise ValueError(f"its optimizer was {saved['kind']}")
            variables |= _own_variables(
                name, parts[name], _accumulation(parts[name]) == saved["accumulation"]
            )
        _check_shapes(variables, file)
        for name, variable in variables.items():
            variable.assign(file[name])
        for name, saved in description["optimizers"].items():
            _adapt(parts[name], saved, self._first_rates.get(name))

    def _build_model(self, description: dict[str, Any]) -> None:
        if len(self._model_variables()) == len(description["trainable"]):
            return
        try:
            if description["build"] and not all(layer.built for layer in self._model._flatten_layers()):
                self._model.build_from_config(keras.saving.deserialize_keras_object(description["build"]))
        except Exception as error:
            raise ValueError(f"the model cannot be built before its first batch ({error})") from None

    def _build_optimizers(self, trains: dict[str, list[Any]], own: list[Any]) -> None:
        for name, optimizer in self._optimizers.items():
            if name in trains and not optimizer.built:
                if None in trains[name]:
                    raise ValueError("its optimizer trains variables that are not the model's")
                optimizer.build([own[position] for position in trains[name]])


def _adapt(optimizer: Any, saved: dict[str, Any], first_rate: float | None) -> None:
    """After a back-off the worker may accumulate gradients, or scale its learning rate."""
    if (steps := _accumulation(optimizer)) != saved["accumulation"]:
        # Keras counts batches, and divides by the accumulation steps to get updates.
        batches = optimizer._iterations if hasattr(optimizer, "_iterations") else optimizer.iterations
        batches.assign(int(batches.numpy()) // saved["accumulation"] * steps)
        for accumulator in _accumulators(optimizer):
            accumulator.assign(np.zeros(accumulator.shape, accumulator.dtype))
    rate = _rate(optimizer)
    if first_rate and rate and saved["first_rate"] and first_rate != saved["first_rate"]:
        optimizer.learning_rate = rate * first_rate / saved["first_rate"]


def _fetch(variable: Any) -> Any:
    """A TensorFlow variable's own `numpy()` runs two ops where one will do, and that is most of a save."""
    inner = variable.value
    return np.asarray((inner.value() if type(inner).__name__ == "ResourceVariable" else variable).numpy())


def _learns(name: str, variable: Any) -> bool:
    return name.startswith("model/") and bool(variable.trainable)


def _trained_by(optimizer: Any) -> list[Any]:
    """Up to Keras 3.10, a LossScaleOptimizer leaves this list to the optimizer that it wraps."""
    inner = getattr(optimizer, "inner_optimizer", None)
    return list(optimizer._trainable_variables) or (_trained_by(inner) if inner else [])


def _accumulators(optimizer: Any) -> list[Any]:
    return list(optimizer._accumulated_gradients) if _accumulation(optimizer) > 1 else []


def _accumulation(optimizer: Any) -> int:
    return int(optimizer.gradient_accumulation_steps or 1)


def _rate(optimizer: Any) -> float | None:
    """The learning rate, unless it follows a schedule."""
    rate: Any = optimizer._learning_rate
    return float(rate.numpy()) if hasattr(rate, "assign") else None


def _own_variables(name: str, optimizer: Any, accumulators: bool) -> dict[str, Any]:
    """Accumulators are numbered apart, so that the others keep their names with and without them."""
    buffers = _accumulators(optimizer)
    apart = set(map(id, buffers))
    others = [variable for variable in optimizer._variables if id(variable) not in apart]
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
