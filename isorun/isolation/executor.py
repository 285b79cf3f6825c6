"""`isorun.Executor`: `concurrent.futures` with a fresh process for each call."""

from __future__ import annotations

import atexit
import concurrent.futures
import contextvars
import operator
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from multiprocessing.context import BaseContext
from typing import Any, ParamSpec, TypeVar, Unpack

from isorun.api import session
from isorun.api.keywords import PoolOptions
from isorun.errors import UsageError
from isorun.isolation import in_child
from isorun.isolation.calls import Inbox
from isorun.isolation.payloads import Task
from isorun.isolation.pool import Pool, check_options
from isorun.pickling import send

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")


class BackgroundPool:
    """A pool with a thread that delivers its results, and that removes its files after the last one."""

    def __init__(self, kind: str, options: Mapping[str, Any]) -> None:
        self.pool, self._inbox = Pool(kind, options), Inbox()
        self._done = threading.Event()
        # The caller's context tells Jupyter which cell the output belongs to.
        deliver = contextvars.copy_context().run
        self._thread = threading.Thread(
            target=deliver, args=[self._deliver], name="isorun-results", daemon=True
        )
        _OPEN.add(self)
        self._thread.start()

    def submit(self, task: Task) -> Future[Any]:
        return self.pool.submit(task, self._inbox).future

    def wait(self) -> None:
        """After `pool.close` or `pool.interrupt`: return once every future is done."""
        if threading.current_thread() is not self._thread:
            session.wait_for(self._done, self.pool.interrupt)

    def _is_over(self) -> bool:
        return self.pool.stopped and not len(self._inbox)

    def _deliver(self) -> None:
        try:
            with self.pool:
                self.pool.when_stopped(self._inbox.wake)
                while not self._is_over():
                    try:
                        self._inbox.work_until(self._is_over)
                    except (
                        BaseException
                    ):  # A future's callback may exit, and the other futures must still end.
                        traceback.print_exc()
        finally:
            _OPEN.discard(self)
            self._done.set()


def initialized(task: Task, initializer: Callable[..., object] | None, arguments: tuple[Any, ...]) -> Task:
    """The same task, in a process that first calls `initializer(*arguments)`."""
    if initializer is None:
        return task
    parts = (initializer, arguments, task.function, task.arguments, task.keywords)
    named = [*task.named, ("initializer", initializer), ("initargs", arguments)]
    return replace(task, function=in_child.initialize_and_call, arguments=parts, keywords={}, named=named)


_OPEN: set[BackgroundPool] = set()
os.register_at_fork(after_in_child=_OPEN.clear)


@atexit.register
def _finish_open_pools() -> None:
    """As with the standard executors, a program waits for its futures, unless Ctrl-C ended it."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for background in list(_OPEN):
        (background.pool.interrupt if interrupted else background.pool.close)()
        background.wait()


class Executor(concurrent.futures.Executor):
    """An executor that runs each call in a fresh process, so that all its memory comes back.

        with isorun.Executor(max_workers=2, max_memory="4G") as pool:
            scores = list(pool.map(fit, folds))

    `max_workers` is how many calls run at once; the default is what the cores, GPUs and memory allow.
    `initializer(*initargs)` runs in each process, before its call. `mp_context` and
    `max_tasks_per_child` are accepted and change nothing, as every process makes one call.
    `options` are those of `isorun.run` that say how jobs run, such as `timeout`, `gpus` and `threads`.

    A future holds the function's value or its exception. If the process crashes, runs out of time or
    goes over `max_memory`, that one future holds a `CallError`, and the executor carries on.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        max_tasks_per_child: int | None = None,
        **options: Unpack[PoolOptions],
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if max_tasks_per_child is not None:
            if operator.index(max_tasks_per_child) <= 0:
                raise ValueError("max_tasks_per_child must be >= 1")
            if mp_context is not None and mp_context.get_start_method(allow_none=False) == "fork":
                raise ValueError("max_tasks_per_child does not go with a 'fork' mp_context. Drop either.")
        self._initializer, self._initargs = initializer, initargs
        if max_workers is not None:
            if max_workers <= 0:
                raise ValueError("max_workers must be greater than 0")
            if options.get("jobs") not in (None, max_workers):
                raise UsageError("max_workers and jobs are the same option. Give only one.")
            options["jobs"] = max_workers
        self._background = BackgroundPool("executor", check_options(options, "Executor"))
        self._max_workers = self._background.pool.jobs
        self._shut_down = False
        weakref.finalize(self, self._background.pool.close).atexit = False

    def submit(
        self, fn: Callable[_Arguments, _Value], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> Future[_Value]:
        """Queue `fn(*args, **kwargs)`, with the arguments as they are now.

        Raises `UsageError`, which names the value at fault, if they cannot be sent to a child.
        """
        if self._shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        task = Task(fn, args, kwargs, send.named_parts(fn, args, kwargs))
        return self._background.submit(initialized(task, self._initializer, self._initargs))

    def map(
        self, fn: Callable[..., _Value], *iterables: Iterable[Any], chunksize: int = 1, **keywords: Any
    ) -> Iterator[_Value]:
        """As the standard `map`. Each call gets its own process, whatever the `chunksize`."""
        if operator.index(chunksize) < 1:
            raise ValueError("chunksize must be >= 1")
        return super().map(fn, *iterables, **keywords)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. Ctrl-C during the wait stops the running ones."""
        self._shut_down = True
        for call in self._background.pool.close():
            if cancel_futures:
                call.future.cancel()
        if wait:
            self._background.wait()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # The children have sessions of their own, so a terminal's Ctrl-C does not reach them.
        interrupted = kind is not None and issubclass(kind, KeyboardInterrupt)
        if interrupted:
            self.shutdown(wait=False, cancel_futures=True)
            self._background.pool.interrupt()
        self.shutdown()
