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
from types import FunctionType
from typing import Any

from isorun.core.text import one_line
from isorun.pickling import dump
from isorun.pickling.live.arrays import Reduced, is_array
from isorun.pickling.live.stand_ins import Deferred, Missing, loaded

# Pairs of loaded layers that were one layer of two models. They have the same weights, and nothing else.
_copies: list[tuple[Any, Any]] = []


def parted_layers() -> list[Any]:
    """The layers of two models that were frozen or adapted in only one, and so gave other results."""

    def state(layer: Any) -> tuple[bool, str]:
        return layer.trainable, str(getattr(layer, "mean", None))

    return [layer for layer, copy in _copies if state(layer) != state(copy)]


def is_keras(thing: Any) -> bool:
    return type(thing) is not Deferred and dump.is_keras_object(thing)


def _layers(thing: Any) -> list[Any]:
    return list(thing._flatten_layers()) if hasattr(thing, "_flatten_layers") else []


def _own_variables(thing: Any) -> list[Any]:
    """Without the optimizer's, and with the states of random layers."""
    seeds = [seed.state for layer in _layers(thing) for seed in layer._seed_generators]
    return [*getattr(thing, "weights", getattr(thing, "variables", ())), *seeds]


def _optimizer_variables(thing: Any) -> list[Any]:
    return list(getattr(getattr(thing, "optimizer", None), "variables", ()))


def _parts(thing: Any) -> list[Any]:
    return [getattr(thing, "optimizer", None), *_layers(thing)[1:], *_own_variables(thing)]


def part(owner: Any, number: int) -> Any:
    return owner if type(owner) is Missing else _parts(owner)[number]


def parts_of(things: Iterable[Any]) -> dict[int, Reduced]:
    """How to pickle the layers, weights and optimizers of `things` as theirs, by the id of their `vars`."""
    found: dict[int, Reduced] = {}
    for thing in sorted(filter(is_keras, things), key=lambda thing: len(_layers(thing))):
        parts = enumerate(_parts(thing))
        found |= {id(vars(each)): (part, (thing, n)) for n, each in parts if hasattr(each, "__dict__")}
    return found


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
        return ({**dump.custom_objects(thing), **names}, *thing.__reduce__())
    finally:
        for each, name in unclear:
            each.__name__ = name


def reduce(thing: Any, saved: Reduced, ties: dict[int, list[Any]]) -> Reduced:
    """`ties` has a list for each weight and layer of this pickle, by which models that share it meet."""
    variables = _own_variables(thing)
    backend = sys.modules["keras"].backend.backend()
    keys = [id(variable.value if backend == "tensorflow" else variable) for variable in variables]
    if backend != "tensorflow" and len(_layers(thing)) > 1 and ties.keys() & keys:
        raise pickle.PicklingError("it shares layers with another model")
    # Keras saves a layer's weights, and neither its seeds nor the state of a metric or optimizer by itself.
    unsaved = [variable.numpy() for variable in variables[len(thing.weights) if _layers(thing) else 0 :]]
    shared = [ties.setdefault(key, []) for key in (*keys, *(id(vars(layer)) for layer in _layers(thing)))]
    return (
        load,
        (type(thing).__name__, *saved, unsaved, shared, trained_by(thing)),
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
    try:
        with keras.saving.custom_object_scope(custom), warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "Skipping variable loading for optimizer"
            )  # It had not been used.
            thing = rebuild(*arguments)
    except Exception as error:
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        return Missing(f"Keras cannot load this {kind} in another process: {one_line(repr(cause), 600)}")
    _build(thing, trained)
    variables = _own_variables(thing)
    if len(variables) + len(_layers(thing)) == len(ties):
        for layer, copies in zip(_layers(thing), ties[len(variables) :], strict=True):
            _copies.extend((layer, copy) for copy in copies[:1] if layer.weights)
            copies.append(layer)
        for variable, state in zip(variables[len(variables) - len(unsaved) :], unsaved, strict=True):
            variable.assign(state)
        if keras.backend.backend() == "tensorflow":
            _tie(thing, variables, ties[: len(variables)])
    return thing


def _tie(thing: Any, variables: list[Any], ties: list[list[Any]]) -> None:
    for variable, tie in zip(variables, ties, strict=True):
        tie.append(variable.value)
        variable._value = tie[0]
    for optimizer in _optimizers(thing):
        known = enumerate(optimizer._trainable_variables)
        optimizer._trainable_variables_indices = {optimizer._var_key(each): n for n, each in known}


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
        object.__setattr__(thing, "__dict__", vars(new))
        return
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


def _unbuilt(optimizer: Any) -> Any:
    return optimizer and type(optimizer).from_config(optimizer.get_config())
