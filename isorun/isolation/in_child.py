"""The functions that a child runs for `isolate` and `Executor`. They import nothing of the parent's."""

from __future__ import annotations

import pickle
import random
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from types import FunctionType
from typing import Any

from isorun.pickling import inspect, load
from isorun.pickling.remote import Connection, plain

_MAX_COMPARED = 1000
_MAX_COMPARED_BYTES = 16 << 20


def initialize_and_call(
    initializer: Callable[..., object],
    initial: tuple[Any, ...],
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    initializer(*initial)
    return function(*arguments, **keywords)


def run_objective(objective: Callable[[Any], Any], trial: Any) -> Any:
    """Run an Optuna objective. `trial` is a proxy for the caller's."""
    with _warning_of_changes({inspect.name_of(objective): objective}, "trial.set_user_attr or a file"):
        value = objective(trial)
    return list(map(plain, value)) if isinstance(value, list | tuple) else plain(value)


class DataFunction:
    """An argument of `search` that may stand for the data that `function` returns."""

    def __init__(self, function: Callable[[], Any], is_data: bool) -> None:
        """Without `is_data`, only a `tf.data.Dataset` takes the function's place."""
        self._function, self._is_data = function, is_data

    def resolve(self) -> Any:
        function, tensorflow = self._function, sys.modules.get("tensorflow")
        data = function()
        if not (tensorflow and isinstance(data, tensorflow.data.Dataset)):
            return data if self._is_data else function
        # The user's own `fit` or `run_trial` may expect the function, and call it.
        data.__class__ = type(type(data).__name__, (type(data),), {"__call__": lambda _: function()})
        return data


def run_tuner_trial(tuner: Any, trial: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
    """Run one KerasTuner trial. `tuner.oracle` is a proxy for the caller's, and gets the metrics."""

    def built(value: Any) -> Any:
        return value.resolve() if isinstance(value, DataFunction) else value

    try:
        with _warning_of_changes({"tuner": tuner, "hypermodel": tuner.hypermodel}, "a file"):
            keywords = {name: built(value) for name, value in keywords.items()}
            tuner._run_and_update_trial(trial, *map(built, arguments), **keywords)
    finally:
        # `fit` and `run_trial` may declare hyperparameters that the oracle has yet to hear of.
        Connection.current.request(_keep_hyperparameters, tuner.oracle, trial.trial_id, trial.hyperparameters)


def _keep_hyperparameters(oracle: Any, trial_id: str, hyperparameters: Any) -> None:
    """Runs in the caller."""
    oracle.get_trial(trial_id).hyperparameters = hyperparameters


@contextmanager
def _warning_of_changes(roots: dict[str, Any], remedy: str) -> Iterator[None]:
    """Warn if the code changes a variable of the caller's, such as a list of results. Only a copy changes."""
    before = _variables(roots)
    yield
    after = _variables(roots)
    if changed := [name for name, marks in after.items() if not _same(before.get(name, []), marks)]:
        message = (
            f"a trial changed {', '.join(sorted(changed)[:5])} in its own process, which neither the caller "
            f"nor later trials will see. To keep something, use {remedy}"
        )
        Connection.current.warn("change_not_shared", message)


def _variables(roots: dict[str, Any]) -> dict[str, list[Any]]:
    """The roots' attributes and the variables that their code names: each value, and what it holds."""
    found: dict[str, Any] = {}
    for owner, root in roots.items():
        attributes = {} if isinstance(root, FunctionType) else getattr(root, "__dict__", {})
        # A hypermodel often keeps things on itself for use within the trial. Only collections tell of more.
        kept = {n: v for n, v in attributes.items() if callable(root) or isinstance(v, list | dict | set)}
        found |= {f"{owner}.{name}": value for name, value in kept.items()}
        for start in (root, *attributes.values(), *vars(type(root)).values()):
            for name, value in inspect.named_values("", start):
                if isinstance(value, FunctionType) and inspect.is_copied(value):
                    found |= {key: one for key, one in value.__globals__.items() if not key.startswith("__")}
                elif name.isidentifier():
                    found[name] = value
    return {name: [value, *_items(value)] for name, value in found.items()}


def _items(value: Any) -> list[Any]:
    if issubclass(type(value), dict):
        value = value.values()
    elif type(value) not in (list, set):
        return _state(value)
    return [str(len(value)), *islice(value, _MAX_COMPARED)]


def _state(value: Any) -> list[str]:
    """The state of a random generator of the user's own, or a checksum of an array."""
    kind, numpy, generators = type(value), sys.modules.get("numpy"), sys.modules.get("numpy.random")
    if kind is random.Random and value is not load.global_generator("random"):
        return [repr(value.getstate())]
    if generators and kind in (generators.Generator, generators.RandomState):
        is_global = value is load.global_generator("numpy.random")
        return [] if is_global else [str(zlib.crc32(pickle.dumps(value)))]
    if numpy and kind is numpy.ndarray and value.nbytes <= _MAX_COMPARED_BYTES:
        whole = value
        while type(whole) is numpy.ndarray:
            whole = whole.base
        # Writes to a view of a memmap do reach its file.
        return [] if isinstance(whole, numpy.memmap) else [str(zlib.crc32(value.tobytes()))]
    return []


def _same(before: list[Any], after: list[Any]) -> bool:
    return len(before) == len(after) and all(
        old is new or (type(old) is type(new) is str and old == new)
        for old, new in zip(before, after, strict=True)
    )
