"""`isorun.call` and `@isorun.isolate`: one function call in a fresh process."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from isorun.isolation.payloads import Changes, Task
from isorun.isolation.pool import Pool
from isorun.pickling import send

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")
_ONE_CALL = {"task": "call", "no_backoff": True, "no_xla_cache": True}


def call(
    function: Callable[_Arguments, _Value], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> _Value:
    """Call `function(*args, **kwargs)` in a fresh process, and return its value.

    The process then exits, which frees all the memory that the call used. What the function changed, in
    its arguments or in other variables, is changed here too. If it raises, the same exception is raised
    here, with the child's traceback as its cause. If the process crashes, is killed or exits, `CallError`
    is raised. The function is never retried.
    """
    task = Task(function, args, kwargs, send.named_parts(function, args, kwargs), Changes.COME_BACK)
    with Pool("call", _ONE_CALL, 1) as pool:
        value: _Value = pool.run(task)
    return value


def decorate(function: Callable[..., Any], options: Mapping[str, Any]) -> Callable[..., Any]:
    send.named_parts(function, (), {})
    # While it runs in this process, which only a child does, it is isolated already.
    depth = [0]

    def inside(*args: Any, **kwargs: Any) -> Any:
        depth[0] += 1
        try:
            return function(*args, **kwargs)
        finally:
            depth[0] -= 1

    @functools.wraps(function)
    def isolated(*args: Any, **kwargs: Any) -> Any:
        if depth[0]:
            return function(*args, **kwargs)
        task = Task(
            inside, args, kwargs, send.named_parts(function, args, kwargs), Changes.COME_BACK, may_exit=True
        )
        with Pool("call", {**_ONE_CALL, **options}, 1) as pool:
            return pool.run(task)

    return isolated
