"""Runs a loop's passes in turn. The caller's own `for` statement then finds no item left."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from types import FrameType
from typing import Any

from isorun.errors import UsageError
from isorun.isolation import in_child
from isorun.isolation.loop import body, exits, statement
from isorun.isolation.loop.journal import Journal
from isorun.isolation.payloads import Changes, Task
from isorun.isolation.pool import Pool


class IsolatedLoop:
    def __init__(self, items: Iterable[Any], options: Mapping[str, Any]) -> None:
        if options.get("jobs", 1) != 1:
            raise UsageError(
                "The passes of a loop run one at a time, as each sees what the last one changed. Drop "
                "jobs, or use isorun.Executor."
            )
        self._items, self._options = items, options

    def __iter__(self) -> Iterator[Any]:
        frame = sys._getframe(1)
        # Not in `__next__`, where a StopIteration that a pass raises would only end the loop.
        return _Passes(frame, statement.find(frame), self._items, {"task": "call", **self._options})


class _Passes:
    """Runs all the passes as it is made. As an iterator, it only leads the frame out of the loop."""

    def __init__(
        self, frame: FrameType, found: statement.Statement, items: Iterable[Any], options: Mapping[str, Any]
    ) -> None:
        self._frame, self._target, self._options = frame, found.loop.target, options
        self._body, landings = body.Body(frame, found), exits.landings(found, frame)
        self._landing = landings.get(self._run(iter(items)))

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if (landing := self._landing) is None:
            raise StopIteration
        exits.jump(self._frame, landing.line)
        if not landing.in_body:
            raise StopIteration
        return self._present(self._target)

    def _run(self, items: Iterator[Any]) -> int:
        """Return how the last pass left the loop, as `run_pass` does, or -1 if the items ran out."""
        with ExitStack() as stack:
            journal = stack.enter_context(Journal(self._options)) if "name" in self._options else None
            pool = stack.enter_context(Pool("loop", self._options, 1))
            for number, item in enumerate(items):
                function, label = self._body.body, f"pass {number}"
                named = [("the loop", function), ("the loop's item", item)]
                task = Task(
                    in_child.run_pass,
                    (function, item),
                    {},
                    named,
                    Changes.COME_BACK,
                    loop=self._body,
                    may_exit=True,
                )
                self._body.fetch()
                try:
                    ending = journal.run(pool, task, number, label) if journal else pool.run(task, label)
                finally:
                    self._body.store()
                if ending is not None:
                    return int(ending)
        return -1

    def _present(self, target: ast.expr) -> Any:
        """An item that gives the loop's variables the values that they have."""
        if not isinstance(target, ast.Tuple | ast.List):
            try:
                return eval(ast.unparse(target), self._frame.f_globals, dict(self._frame.f_locals))
            except NameError:
                return None
        items: list[Any] = []
        for part in target.elts:
            items += (
                self._present(part.value) or () if isinstance(part, ast.Starred) else [self._present(part)]
            )
        return items
