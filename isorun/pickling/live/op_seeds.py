"""Stops TensorFlow from repeating random numbers that the plain program would draw only once.

An operation with a `seed=`, or one in a seeded `tf.function`, counts its draws in C++. No process can read
or set that count, and only `tf.random.set_seed` starts it again.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from isorun.errors import UsageError
from isorun.pickling import dump

# Since the last `set_seed`, which makes a new generator: what has drawn here, and in other processes.
_generator: list[Any] = [None]
_here: set[str] = set()
_elsewhere: set[str] = set()
# The `tf.function`s that were made before the call, by their graphs' names. Each process traces them anew.
_functions: dict[str, str] = {}
# The global seed at the first trace of each, which the plain program's graph keeps for good.
_first_seeds: dict[str, int] = {}


def _forget_if_seeded() -> None:
    now = getattr(sys.modules["tensorflow.python.eager.context"].context(), "_rng", None)
    if now is not _generator[0]:
        _generator[0] = now
        _here.clear()
        _elsewhere.clear()


def drawn(_: Any) -> tuple[Any, ...]:
    _watch()
    _forget_if_seeded()
    return sorted(_here | _elsewhere), sorted(_first_seeds.items())


def set_drawn(_: Any, state: tuple[Any, ...]) -> None:
    _forget_if_seeded()
    _here.clear()
    _elsewhere.clear()
    _elsewhere.update(state[0])
    _first_seeds.update(state[1])


def note_functions(shared: Iterable[Any]) -> None:
    for each in filter(dump.is_tf_function, shared):
        code = getattr(each.python_function, "__code__", None)
        place = f" ({code.co_filename}:{code.co_firstlineno})" if code else ""
        _functions[each._name] = f"The tf.function {each._name}{place}"


def _watch() -> None:
    seeds: Any = sys.modules["tensorflow.python.framework.random_seed"]
    if (get_seed := seeds.get_seed).__module__ == __name__:
        return

    def watched(op_seed: Any) -> Any:
        pair, operation = get_seed(op_seed), sys._getframe(1)
        # A dataset has a count of its own, which begins with it.
        if pair[0] is not None and ".data." not in operation.f_globals.get("__name__", ""):
            _note(operation.f_code.co_name, op_seed, pair[0])
        return pair

    seeds.get_seed = watched


def _note(operation: str, op_seed: Any, global_seed: int) -> None:
    tensorflow = sys.modules["tensorflow"]
    if tensorflow.executing_eagerly():
        name = None if op_seed is None else f"{operation} with seed={op_seed}"
    else:
        graph = tensorflow.compat.v1.get_default_graph()
        while getattr(outer := getattr(graph, "outer_graph", None), "building_function", False):
            graph = outer
        name = _functions.get(getattr(graph, "name", ""))
        if name and _first_seeds.setdefault(name, global_seed) != global_seed:
            raise UsageError(
                f"{name} was traced in another process under another seed, and would draw other numbers "
                "here. Define it inside the loop or function."
            )
    _forget_if_seeded()
    if name in _elsewhere:
        raise UsageError(
            f"{name} has drawn in another process, and TensorFlow would give the same random numbers again. "
            "Draw from a tf.random.Generator, or call tf.random.set_seed in each pass or call."
        )
    _here.update(filter(None, [name]))
