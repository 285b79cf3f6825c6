"""The functions that a child runs for `isolate` and `Executor`. They import nothing of the parent's."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from isorun.pickling.live.remote import Connection, plain

# The name under which the code of a loop finds its `OneItem`.
ITEMS = "__isorun_items__"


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
        keywords = {name: built(value) for name, value in keywords.items()}
        tuner._run_and_update_trial(trial, *map(built, arguments), **keywords)
    finally:
        # `fit` and `run_trial` may declare hyperparameters that the oracle has yet to hear of.
        Connection.current.request(_keep_hyperparameters, tuner.oracle, trial.trial_id, trial.hyperparameters)


def _keep_hyperparameters(oracle: Any, trial_id: str, hyperparameters: Any) -> None:
    """Runs in the caller."""
    oracle.get_trial(trial_id).hyperparameters = hyperparameters


class OneItem:
    """What a loop's body iterates over in its child. It is asked for a second item unless the body breaks."""

    def __init__(self, item: Any) -> None:
        self._items, self.exhausted = [item], False

    def __iter__(self) -> OneItem:
        return self

    def __next__(self) -> Any:
        if self._items:
            return self._items.pop()
        self.exhausted = True
        raise StopIteration


def run_pass(body: Any, item: Any) -> int | None:
    """Run one pass. Return None to go on, 0 after `break`, and the line of a `return`."""
    items = OneItem(item)
    if body.__code__.co_argcount:
        line = body(items)
    else:
        body.__globals__[ITEMS] = items
        line = body()
    return None if items.exhausted else line or 0
