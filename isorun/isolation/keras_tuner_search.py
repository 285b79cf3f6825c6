"""`isorun.isolate(tuner)`: KerasTuner's search loop, with each trial in a fresh process."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
import traceback
from collections.abc import Mapping
from types import FunctionType, MethodType
from typing import Any

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import TrialStatus

from isorun.errors import CallError, UsageError
from isorun.isolation import in_child
from isorun.isolation.calls import Call, Inbox
from isorun.isolation.effects import LostChangeError
from isorun.isolation.forwarding import Forwarding
from isorun.isolation.output import tell
from isorun.isolation.payloads import Changes, Task
from isorun.isolation.pool import Pool
from isorun.pickling.inspect import codes, named_values

_DATA_KEYWORDS = ("x", "validation_data")
# In another argument, a function is called on trial only if its code has such a name in it.
_ABOUT_DATA = re.compile(r"data|tfds|(?:^|_)ds$|batch", re.IGNORECASE)


class IsolatedTuner(Forwarding):
    def __init__(self, tuner: Any, options: Mapping[str, Any]) -> None:
        if options.get("ray", "off") != "off" or "KERASTUNER_ORACLE_IP" in os.environ:
            raise UsageError(
                "isorun.isolate(tuner) runs on one machine, where the trials write into the tuner's "
                "directory. Drop ray= and KERASTUNER_ORACLE_IP, or use isorun.search with job.hp."
            )
        super().__init__(tuner, options)

    def search(self, *args: Any, **kwargs: Any) -> Any:
        """As `Tuner.search`. In place of a `tf.data.Dataset`, pass a function that returns it."""
        tuner, options, own_class = self._wrapped, self._options, type(self._wrapped)

        class Loop(BaseTuner):
            """Takes the place of `BaseTuner.search` alone, so that a subclass's `search` still runs."""

            def search(self, *arguments: Any, **keywords: Any) -> None:
                with_loop, tuner.__class__ = type(tuner), own_class
                try:
                    _Search(tuner, arguments, keywords).run(options)
                finally:
                    tuner.__class__ = with_loop

        tuner.__class__ = type(own_class.__name__, (own_class, Loop), {})
        try:
            return tuner.search(*args, **kwargs)
        finally:
            tuner.__class__ = own_class


class _Search:
    def __init__(self, tuner: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._tuner, self._oracle = tuner, tuner.oracle
        self._given = [*((f"argument {n}", value) for n, value in enumerate(arguments, 1)), *keywords.items()]
        for name, value in self._given:
            _refuse_dataset(name, value)
        self._arguments = [
            _deferred(value, number == 0 and _has_plain_fit(tuner)) for number, value in enumerate(arguments)
        ]
        self._keywords = {name: _deferred(value, name in _DATA_KEYWORDS) for name, value in keywords.items()}
        self._inbox = Inbox()
        # The trial and call of each slot, by the id under which the oracle knows the slot.
        self._running: dict[str, tuple[Any, Call]] = {}

    def run(self, options: Mapping[str, Any]) -> None:
        tuner, oracle = self._tuner, self._oracle
        with Pool("tuner", options, 1) as pool:
            pool.check(self._task(None, pool))
            if "verbose" in self._keywords:
                oracle.verbose = self._keywords["verbose"]
            tuner.on_search_begin()
            others = [f"{tuner.tuner_id}-{number}" for number in range(1, pool.jobs)]
            try:
                while self._start_trials(pool, [tuner.tuner_id, *others]):
                    self._inbox.work_until(lambda: any(c.future.done() for _, c in self._running.values()))
                    for slot, (trial, call) in list(self._running.items()):
                        if call.future.done():
                            del self._running[slot]
                            self._end(trial, call)
            finally:
                # A later search has other slots, and would wait for these trials for ever.
                for slot in filter(oracle.ongoing_trials.__contains__, others):
                    if (trial_id := oracle.ongoing_trials.pop(slot).trial_id) not in oracle.end_order:
                        oracle._retry_queue.append(trial_id)
        tuner.on_search_end()

    def _start_trials(self, pool: Pool, slots: list[str]) -> bool:
        """Fill the free slots, and return whether any trial runs.

        An oracle that says STOPPED is asked again after each running trial, which may widen its space.
        """
        for slot in (slot for slot in slots if slot not in self._running):
            self._tuner.pre_create_trial()
            trial = self._oracle.create_trial(slot)
            while trial.status == TrialStatus.IDLE and not self._running:
                trial = self._oracle.create_trial(slot)
            if trial.status in (TrialStatus.STOPPED, TrialStatus.IDLE):
                break
            self._tuner.on_trial_begin(trial)
            label = f"trial {trial.trial_id}"
            self._running[slot] = trial, pool.submit(self._task(trial, pool), self._inbox, label)
        return bool(self._running)

    def _task(self, trial: Any, pool: Pool) -> Task:
        tuner = self._tuner
        named = [("the tuner", tuner), *self._given]
        for owner, thing in (("tuner", tuner), ("hypermodel", tuner.hypermodel)):
            parts = {**vars(type(thing)), **getattr(thing, "__dict__", {})}
            named += [
                (f"{owner}.{name}", value)
                for name, value in parts.items()
                if not name.startswith("_") and name != "oracle"
            ]
        # KerasTuner keeps a trial's working state on these, and the oracle hears of what matters.
        own = [
            tuner,
            tuner.hypermodel,
            trial,
            *([trial.hyperparameters, *vars(trial.hyperparameters).values()] if trial else []),
        ]
        return Task(
            in_child.run_tuner_trial,
            (tuner, trial, self._arguments, self._keywords),
            {},
            named,
            Changes.COME_BACK if pool.jobs == 1 else Changes.REFUSED,
            stays=lambda thing: thing is self._oracle,
            scratch=own,
        )

    def _end(self, trial: Any, call: Call) -> None:
        """Give the trial the status that KerasTuner's own loop would."""
        error = call.future.exception()
        if error and (
            call.attempt is None or isinstance(error, keras_tuner.errors.FatalError | LostChangeError)
        ):
            raise error
        if error is None:
            trial.status = TrialStatus.COMPLETED
        else:
            failed = isinstance(error, keras_tuner.errors.FailedTrialError)
            trial.status = TrialStatus.FAILED if failed else TrialStatus.INVALID
            trial.message = "".join(traceback.format_exception(error))
            if isinstance(error, CallError):
                tell(str(error))
            else:
                print(trial.message, end="", file=sys.stderr)
        trial.hyperparameters = self._oracle.get_trial(trial.trial_id).hyperparameters
        self._tuner.on_trial_end(trial)


def _has_plain_fit(tuner: Any) -> bool:
    """Whether the arguments of `search` go straight to Keras's `fit`."""
    steps = (type(tuner).run_trial, getattr(type(tuner.hypermodel), "fit", len))
    return all(step.__module__.startswith("keras_tuner.") for step in steps)


def _deferred(value: Any, is_data: bool) -> Any:
    """Mark a function without arguments for the child to call, if it is or may be a source of data."""
    if not isinstance(value, FunctionType | MethodType | functools.partial):
        return value
    try:
        inspect.signature(value).bind()
    except (TypeError, ValueError):
        return value
    functions = (part for _, part in named_values("", value) if isinstance(part, FunctionType))
    words = (
        name for part in functions for code in codes(part.__code__) for name in (code.co_name, *code.co_names)
    )
    return in_child.DataFunction(value, is_data) if is_data or any(map(_ABOUT_DATA.search, words)) else value


def _refuse_dataset(name: str, value: Any) -> None:
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow and isinstance(value, tensorflow.data.Dataset):
        keyword = "" if name.startswith("argument ") else f"{name}="
        raise UsageError(
            f"{name} is a tf.data.Dataset, which cannot be sent to a child process. "
            "Build it in a function, and pass the function:\n"
            "    def make_data(): return tf.data.Dataset.from_tensor_slices((x, y)).batch(32)\n"
            f"    isorun.isolate(tuner).search({keyword}make_data, ...)"
        )
