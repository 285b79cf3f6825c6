"""Finds the `for` statement that a frame is running, and refuses what is not one that can be isolated."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any, NamedTuple

from isorun.errors import UsageError
from isorun.pickling.inspect import codes

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_FUTURES = 0x1FE0000  # The flags of `from __future__ import`.
_NOT_A_LOOP = (
    "isorun.isolate(items) works only as the outermost call of a for statement, and not in a comprehension "
    "or inside another call. Write: for fold, item in isorun.isolate(enumerate(items)):"
)


class Statement(NamedTuple):
    loop: ast.For
    # What it lies in, from the module inwards.
    around: list[ast.AST]
    flags: int


def find(frame: FrameType) -> Statement:
    code = frame.f_code
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    now, *later = (step for step in steps if step.offset >= frame.f_lasti)
    if now.opname != "GET_ITER" or later[0].opname != "FOR_ITER":
        raise UsageError(_NOT_A_LOOP)
    if not code.co_flags & inspect.CO_OPTIMIZED and frame.f_locals is not frame.f_globals:
        raise UsageError(
            "isorun.isolate cannot run a loop in the body of a class, or under exec with locals of its own. "
            "Move the loop into a function."
        )
    inside = [step for step in later if step.offset < later[0].argval]
    found_source = found_comprehension = False
    for text in _sources(frame):
        found_source = True
        with suppress(SyntaxError, ValueError):
            tree = ast.parse(text)
            for node, around in _nodes(tree, []):
                if isinstance(node, ast.For) and now.positions in (_place(node), _place(node.iter)):
                    if _is_running(tree, node, code, inside):
                        return Statement(node, around, code.co_flags & _FUTURES)
                elif isinstance(node, ast.comprehension):
                    found_comprehension |= now.positions in (_place(node.iter), _place(around[-1]))
    if found_comprehension:
        raise UsageError(_NOT_A_LOOP)
    if found_source:
        raise UsageError(f"{code.co_filename} has changed since Python loaded it. Run or import it again.")
    raise UsageError(
        f"isorun.isolate needs the source of its loop, and {code.co_filename} has none. Put the loop in a "
        "file or in a notebook's cell, or make its body a function with @isorun.isolate."
    )


def _sources(frame: FrameType) -> Iterator[str]:
    """The text as Python last read it, and then as it is now."""
    name = frame.f_code.co_filename
    if name.startswith("<timed") and frame.f_back:
        # IPython's %%time keeps the cell's text nowhere else.
        yield from filter(None, [frame.f_back.f_locals.get("expr")])
    for _ in range(2):
        if lines := linecache.getlines(name, frame.f_globals):
            yield "".join(lines)
        linecache.checkcache(name)


def _nodes(node: ast.AST, around: list[ast.AST]) -> Iterator[tuple[ast.AST, list[ast.AST]]]:
    yield node, around
    for child in ast.iter_child_nodes(node):
        yield from _nodes(child, [*around, node])


def _place(node: Any) -> tuple[int, int, int, int]:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


def _is_running(tree: ast.Module, loop: ast.For, running: CodeType, inside: list[dis.Instruction]) -> bool:
    """Whether the text compiles to the names, values and operators of the code that runs."""
    lines = set(range(loop.body[0].lineno, (loop.body[-1].end_lineno or 0) + 1))
    # Code from further on may be in the loop: a copy of a short ending, or lines that were since deleted.
    starts = (step.positions.lineno or 0 for step in _meaningful(inside) if step.positions)
    lines.update(line for line in starts if line > (loop.end_lineno or 0))
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Assert | ast.AnnAssign)):
        lines -= set(range(node.lineno, (node.end_lineno or 0) + 1))  # These may have been rewritten.
    flags = running.co_flags & _FUTURES | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    compiled = compile(tree, running.co_filename, "exec", flags, dont_inherit=True)
    return _outline(compiled, lines) == _outline(running, lines)


def _meaningful(steps: Iterable[dis.Instruction]) -> Iterator[dis.Instruction]:
    for step in steps:
        named = step.opname.startswith(("LOAD_", "STORE_", "DELETE_", "BINARY_OP", "COMPARE_OP"))
        if named and step.argval is not None and not isinstance(step.argval, CodeType):
            yield step


def _outline(code: CodeType, lines: set[int]) -> set[tuple[int, Any]]:
    """The names, values and operators on each of those lines."""
    steps = (step for part in codes(code) for step in _meaningful(dis.get_instructions(part)))
    placed = (
        (step.positions.end_lineno or 0, step)
        for step in steps
        if step.positions and step.positions.lineno in lines
    )
    return {
        (line, value)
        for line, step in placed
        if line in lines
        # One instruction may name two locals, and a closure is put together differently in each scope.
        for value in (step.argval if step.opname.count("FAST") > 1 else [step.argval])
        if step.opname != "LOAD_CLOSURE"
    }


def own_nodes(nodes: Iterable[ast.AST], stop: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """These nodes and all within them, without the insides of those in `stop`."""
    for node in nodes:
        yield node
        if not isinstance(node, stop):
            yield from own_nodes(ast.iter_child_nodes(node), stop)
