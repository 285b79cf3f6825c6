"""Takes the caller's frame out of its loop the way that a pass left it: past the `else`, or by `return`.

An iterator can only end a loop normally. For the rest, a trace function moves the frame to a line, as a
debugger's `jump` does. A loop that has no line to move to is refused before it starts.
"""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from isorun.errors import UsageError
from isorun.isolation.loop.statement import SCOPES, Statement, own_nodes

_LOOPS = (ast.For, ast.While)
_HARMLESS = frozenset(
    {"abs", "all", "any", "float", "int", "isinstance", "len", "max", "min", "round", "sum"}
)


class Landing(NamedTuple):
    line: int
    # Whether it lies in the body, which the frame must then enter with an item.
    in_body: bool


def landings(statement: Statement, frame: FrameType) -> dict[int, Landing]:
    """Where the frame goes after a pass that ended with `break`, under 0, or with the `return` of a line."""
    loop, found = statement.loop, {}
    # Whether each exit that the frame can be moved to begins its line.
    reachable = dict(_reachable(loop.body, loop.lineno))
    for node in (node for node in own_nodes(loop.body) if isinstance(node, ast.Return)):
        if node not in reachable or not _can_run_twice(node):
            raise UsageError(
                f"isorun.isolate cannot repeat the return on line {node.lineno} in this process. Assign the "
                "value to a variable, leave the loop with break, and return after it."
            )
        found[node.lineno] = Landing(node.lineno, True)
    if not (loop.orelse and (breaks := _breaks(loop.body))):
        return found
    # Any `break` will do, but one behind a condition only if that is the one that was true.
    usable = [node for node in breaks if node in reachable and (reachable[node] or len(breaks) == 1)]
    if line := _line_after(statement, frame):
        found[0] = Landing(line, False)
    elif usable:
        found[0] = Landing(usable[0].lineno, True)
    else:
        raise UsageError(
            f"isorun.isolate cannot skip the else of this loop after the break on line {breaks[0].lineno}. "
            "Give that break a line of its own, outside any with, except or finally."
        )
    return found


def _breaks(statements: list[ast.stmt]) -> list[ast.Break]:
    nodes = list(own_nodes(statements, SCOPES + _LOOPS))
    after_inner = (each for node in nodes if isinstance(node, _LOOPS) for each in _breaks(node.orelse))
    return [*(node for node in nodes if isinstance(node, ast.Break)), *after_inner]


def _reachable(statements: list[ast.stmt], line: int) -> Iterator[tuple[ast.AST, bool]]:
    """`line` is the last that something before these statements has used."""
    for node in statements:
        begins_line, line = node.lineno > line, node.end_lineno or 0
        if not begins_line:
            continue
        if isinstance(node, ast.Break | ast.Return):
            yield node, True
        elif isinstance(node, ast.If):
            if node.body[0].lineno == node.lineno and _can_run_twice(node.test):
                yield node.body[0], False
            yield from _reachable(node.body, node.test.end_lineno or 0)
            yield from _reachable(node.orelse, node.body[-1].end_lineno or 0)
        elif isinstance(node, ast.Try) and not node.finalbody:
            yield from _reachable(node.body, node.lineno)


def _can_run_twice(node: ast.AST) -> bool:
    calls = (part.func for part in ast.walk(node) if isinstance(part, ast.Call))
    assigns = any(isinstance(part, ast.NamedExpr) for part in ast.walk(node))
    return not assigns and all(isinstance(called, ast.Name) and called.id in _HARMLESS for called in calls)


def _line_after(statement: Statement, frame: FrameType) -> int | None:
    """The next statement's line, if that is part of the same code. A notebook compiles each by itself."""
    lists = (value for _, value in ast.iter_fields(statement.around[-1]) if isinstance(value, list))
    block = next(value for value in lists if statement.loop in value)
    following = block[block.index(statement.loop) + 1 :][:1]
    lines = (line for *_, line in frame.f_code.co_lines() if line)
    # Its first instruction may be on a later line than its first word.
    return next((n for n in lines for node in following if node.lineno <= n <= node.end_lineno), None)


def jump(frame: FrameType, line: int) -> None:
    """At the frame's next line, go on from `line`."""
    global_tracer, own_tracer = sys.gettrace(), frame.f_trace

    def tracer(_: FrameType, event: str, argument: Any) -> Any:
        if event != "line":
            return tracer
        with warnings.catch_warnings(action="ignore"):  # Python warns that unbound locals become None.
            frame.f_lineno = line  # type: ignore[misc]
        sys.settrace(global_tracer)
        frame.f_trace = own_tracer
        return own_tracer

    frame.f_trace = tracer
    sys.settrace(global_tracer or (lambda *_: None))
