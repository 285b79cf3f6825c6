"""Pickles Keras's objects in Keras's own format, and adds what that format leaves out."""

from __future__ import annotations

import hashlib
import importlib
import json
import pickle
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from isorun.core.text import one_line
from isorun.pickling import dump
from isorun.pickling.live import shared_layers
from isorun.pickling.live.arrays import Reduced, is_array
from isorun.pickling.live.stand_ins import Deferred, Missing, loaded


def is_keras(thing: Any) -> bool:
    return type(thing) is not Deferred and dump.is_keras_object(thing)


def is_layer(thing: Any) -> bool:
    return issubclass(type(thing), getattr(sys.modules.get("keras"), "Layer", ()))


def attributes(thing: Any) -> dict[str, Any] | None:
    """What identifies a Keras object or variable, which a stand-in that has turned into it shares."""
    return vars(thing) if is_keras(thing) or is_variable(thing) else None


def is_variable(thing: Any) -> bool:
    return issubclass(type(thing), getattr(sys.modules.get("keras"), "Variable", ()))


def _layers(thing: Any) -> list[Any]:
    return list(thing._flatten_layers()) if hasattr(thing, "_flatten_layers") else []


def _own_variables(thing: Any) -> list[Any]:
    """Without the optimizer's, and with the states of random layers."""
    seeds = [seed.state for layer in _layers(thing) for seed in layer._seed_generators]
    return [*getattr(thing, "weights", getattr(thing, "variables", ())), *seeds]


def _optimizer_variables(thing: Any) -> list[Any]:
    return list(getattr(getattr(thing, "optimizer", None), "variables", ()))


def all_parts(thing: Any) -> list[Any]:
    return [getattr(thing, "optimizer", None), *_layers(thing)[1:], *_own_variables(thing)]


def part(owner: Any, number: int) -> Any:
    return owner if type(owner) is Missing else all_parts(owner)[number]


def parts_of(things: Iterable[Any]) -> dict[int, Reduced]:
    """How to pickle the layers, weights and optimizers of `things` as theirs, by the id of their `vars`."""
    found: dict[int, Reduced] = {}
    for thing in sorted(filter(is_keras, things), key=lambda thing: len(_layers(thing))):
        parts = enumerate(all_parts(thing))
        found |= {id(vars(each)): (part, (thing, n)) for n, each in parts if hasattr(each, "__dict__")}
    return found


def layers_in(things: Iterable[Any]) -> dict[int, Any]:
    return {id(vars(layer)): layer for thing in filter(is_keras, things) for layer in _layers(thing)}


class Ties:
    """For one pickle: a list for each layer, through which the models that share it find it."""

    def __init__(self, present: dict[int, Any] | None = None) -> None:
        """`present` are the layers that the other process has already."""
        self._present = present or {}
        self._lists: dict[int, list[Any]] = {}
        self._owners: dict[int, int] = {}

    def of(self, thing: Any) -> list[list[Any]]:
        layers = {id(vars(layer)): layer for layer in _layers(thing)}
        for key, layer in layers.items():
            for weight in (*layer._trainable_variables, *layer._non_trainable_variables):
                if self._owners.setdefault(id(weight), key) not in layers:
                    raise pickle.PicklingError(f"it shares the weight {weight.path} with another model")
        known = self._present
        return [self._lists.setdefault(key, [known[key]] if key in known else []) for key in layers]


@dataclass
class Alone:
    """A layer or model of the caller's, to be saved as it is now, and to share nothing once it is loaded."""

    layer: Any

    def parts(self) -> dict[int, Reduced]:
        """As `parts_of`, with those of the copy, which `update` then makes one with the caller's."""
        return {key: (part, (self, number)) for key, (_, (_, number)) in parts_of([self.layer]).items()}

    def reduce(self) -> Reduced:
        try:
            return reduce(self.layer, save(self.layer), Ties())
        except Exception as error:
            return Missing, (one_line(str(error)),)


def _custom_objects(thing: Any) -> list[Any]:
    """The classes and functions within `thing` that are not Keras's, wherever they were defined."""
    found, seen, waiting = dict[int, Any](), set(), [thing]
    for value in waiting:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict | list | tuple):
            waiting.extend(value.values() if isinstance(value, dict) else value)
        elif type(value) is FunctionType:
            found[id(value)] = value
        elif hasattr(type(value), "get_config") or type(value).__name__ == "SerializableDict":
            found[id(type(value))] = type(value)
            waiting += (item for name, item in vars(value).items() if name not in ("build", "quantize"))
    libraries = ("keras.", "tensorflow.", "jax.", "torch.")
    return [each for each in found.values() if not str(each.__module__).startswith(libraries)]


def save(thing: Any) -> Reduced:
    """Return the custom objects by name, and what Keras rebuilds `thing` from."""
    custom = _custom_objects(thing)
    counts = Counter(each.__name__ for each in custom)
    # Keras saves a lambda without its globals, and cannot tell two functions of one name apart.
    unclear = [
        (each, each.__name__)
        for each in custom
        if type(each) is FunctionType and (each.__name__ == "<lambda>" or counts[each.__name__] > 1)
    ]
    try:
        for number, (each, name) in enumerate(unclear):
            each.__name__ = f"{name.strip('<>')}_{number}"
        registered = sys.modules["keras"].saving.get_registered_name
        names = {name: each for each in custom for name in (each.__name__, registered(each))}
        with shared_layers.numbered(_layers(thing)):
            return ({**dump.custom_objects(thing), **names}, *thing.__reduce__())
    finally:
        for each, name in unclear:
            each.__name__ = name


def reduce(thing: Any, saved: Reduced, ties: Ties) -> Reduced:
    variables = _own_variables(thing)
    # Keras saves a layer's weights, and neither its seeds nor the state of a metric or optimizer by itself.
    unsaved = [variable.numpy() for variable in variables[len(thing.weights) if _layers(thing) else 0 :]]
    return (
        load,
        (type(thing).__name__, *saved, unsaved, ties.of(thing), trained_by(thing)),
        _notes(thing),
        None,
        None,
        _add_notes,
    )


def trained_by(thing: Any) -> list[Any]:
    """The weights that an optimizer was built for."""
    return list(thing._trainable_variables) if hasattr(thing, "apply_gradients") and thing.built else []


def _build(optimizer: Any, trained: list[Any]) -> None:
    if trained and not optimizer.built:
        optimizer.build(list(map(loaded, trained)))


def _notes(thing: Any) -> dict[str, Any]:
    """The history of the last fit, and plain values that the user has put on the object."""
    return {
        name: value
        for name, value in vars(thing).items()
        if not name.startswith(("_", "stop_", "built", "compiled"))
        and (name == "history" or type(value) in (bool, int, float, str) or is_array(value))
    }


def _add_notes(thing: Any, notes: dict[str, Any]) -> None:
    if type(thing) is not Missing:
        vars(thing).update(notes)


def load(
    kind: str,
    custom: Any,
    rebuild: Any,
    arguments: Any,
    unsaved: list[Any],
    ties: list[list[Any]],
    trained: list[Any],
) -> Any:
    keras = importlib.import_module("keras")
    present = {number: tie[0] for number, tie in enumerate(ties) if number and tie and is_layer(tie[0])}
    try:
        with (
            shared_layers.reusing(arguments[0], present) as reused,
            keras.saving.custom_object_scope({**custom, **reused}),
            warnings.catch_warnings(),
        ):
            # It had not been used.
            warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")
            thing = rebuild(*arguments)
        layers = _layers(thing)
        held = {id(vars(layer)) for layer in layers}
        for layer in (layer for layer in present.values() if layer.weights and id(vars(layer)) not in held):
            raise ValueError(
                f"it shares the layer {layer.name} with another model, and its config omits that"
            )
    except Exception as error:
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        return Missing(f"Keras cannot load this {kind} in another process: {one_line(repr(cause), 600)}")
    _build(thing, trained)
    variables = _own_variables(thing)
    others = {id(variable) for layer in present.values() for variable in _own_variables(layer)}
    if len(layers) == len(ties):
        for layer, tie in zip(layers, ties, strict=True):
            tie.append(layer)
        for variable, state in zip(variables[len(variables) - len(unsaved) :], unsaved, strict=True):
            if id(variable) not in others:
                variable.assign(state)
    return thing


def _optimizers(thing: Any) -> list[Any]:
    outer = getattr(thing, "optimizer", None)
    return [each for each in (outer, getattr(outer, "inner_optimizer", None)) if each and each.built]


def _design(thing: Any) -> str:
    """What must be equal for one object to take the values of another."""
    shapes = [tuple(variable.shape) for variable in _own_variables(thing)]
    if not _layers(thing):
        return str(shapes)
    text = json.dumps([shapes, thing.get_config()], default=lambda _: "", sort_keys=True)
    return re.sub(r'"(trainable|shared_object_id)": \w+,? ?', "", text)


def mark(thing: Any) -> tuple[Any, ...]:
    """Differs after any change to `thing`. Its first item differs after `compile`."""
    digest = hashlib.sha256()
    for variable in (*_own_variables(thing), *_optimizer_variables(thing)):
        digest.update(variable.numpy().tobytes())
    notes = {name: v if type(v) in (int, float, str) else id(v) for name, v in _notes(thing).items()}
    frozen = [layer.trainable for layer in _layers(thing)]
    return id(vars(thing).get("_compile_config")), digest.digest(), _design(thing), frozen, notes


def update(thing: Any, new: Any, recompiled: bool, trained: list[Any]) -> None:
    """Make the caller's object equal to the child's. Its layers stay, as other models may share them."""
    if type(new := loaded(new)) is Missing:
        new._refuse()
    _build(thing, trained)
    if _design(thing) != _design(new):
        _take_over(thing, new)
    else:
        _take_values(thing, new, recompiled)
    for copy, own in zip(all_parts(new), all_parts(thing), strict=False):
        if type(copy) is type(own) and attributes(own):
            object.__setattr__(copy, "__dict__", vars(own))


def _take_values(thing: Any, new: Any, recompiled: bool = False) -> None:
    for variable, value in zip(_own_variables(thing), _own_variables(new), strict=True):
        variable.assign(value.numpy())
    for layer, other in zip(_layers(thing), _layers(new), strict=True):
        layer.trainable = other.trainable
        if hasattr(layer, "finalize_state") and layer.weights:
            layer.finalize_state()
    if recompiled:
        thing.compile(**{**new._compile_config.config, "optimizer": _unbuilt(new.optimizer)})
    if _optimizers(new) and not _optimizers(thing):
        thing.optimizer.build(thing.trainable_variables)
    for variable, value in zip(_optimizer_variables(thing), _optimizer_variables(new), strict=False):
        variable.assign(value.numpy())
    _add_notes(thing, _notes(new))


def _take_over(thing: Any, new: Any) -> None:
    """For an object that was built, or has other layers now. Those that it had already stay its own."""
    if is_layer(thing):
        own = {(type(each), each.name): each for each in thing._flatten_layers(False, recursive=False)}
        kept = {}
        for copy in new._flatten_layers(False, recursive=False):
            if (layer := own.get((type(copy), copy.name))) is not None:
                (_take_values if _design(layer) == _design(copy) else _take_over)(layer, copy)
                kept[id(vars(copy))] = layer
        if kept:
            notes, new = _notes(new), load(*reduce(new, save(new), Ties(kept))[1])
            _add_notes(new, notes)
        if type(new) is Missing:
            new._refuse()
        vars(new).update(_inbound_nodes=thing._inbound_nodes, _outbound_nodes=thing._outbound_nodes)
    object.__setattr__(thing, "__dict__", vars(new))


def _unbuilt(optimizer: Any) -> Any:
    return optimizer and type(optimizer).from_config(optimizer.get_config())
