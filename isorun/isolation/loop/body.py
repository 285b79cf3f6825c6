"""A loop's body as a function, which shares the variables of the frame that the loop is in."""

from __future__ import annotations

import ast
import copy
import ctypes
import dis
import inspect
import sys
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from isorun.errors import UsageError
from isorun.isolation.in_child import ITEMS
from isorun.isolation.loop import reads
from isorun.isolation.loop.statement import Statement, own_nodes
from isorun.pickling.inspect import codes
from isorun.pickling.live import scopes
from isorun.pickling.live.pickler import BY_TEXT
from isorun.pickling.live.stand_ins import Missing

_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith)


class Body:
    """A function's locals are cells here. `fetch` fills them from the frame, and `store` puts them back."""

    def __init__(self, frame: FrameType, statement: Statement) -> None:
        if any(isinstance(node, _SUSPENDS) for node in own_nodes(statement.loop.body)):
            raise UsageError(
                "isorun.isolate cannot run a loop that yields or awaits. If it lies inside another call, "
                "such as tqdm, make it the outermost: for item in isorun.isolate(tqdm(items)):"
            )
        self._frame = frame
        code = _compile(frame.f_code, statement)
        self._cells = {name: CellType() for name in code.co_freevars}
        self.body = FunctionType(code, frame.f_globals, closure=tuple(self._cells.values()))
        self._unread = sorted(reads.set_before_read(statement.loop))
        self._fetched: dict[str, tuple[Any, ...]] = {}

    def fetch(self) -> None:
        variables = self._frame.f_locals if self._cells else {}
        self._fetched = {name: (variables[name],) if name in variables else () for name in self._cells}
        for name, contents in self._fetched.items():
            scopes.fill_cell(self._cells[name], contents)

    def store(self) -> None:
        now = {name: scopes.contents_of(cell) for name, cell in self._cells.items()}
        write(self._frame, {n: now[n] for n in now if [*map(id, now[n])] != [*map(id, self._fetched[n])]})

    def unread(self) -> list[tuple[Any, str, Any]]:
        found: list[tuple[Any, str, Any]] = []
        for name in self._unread:
            if name in self._cells:
                found += ((self._cells[name], name, value) for value in scopes.contents_of(self._cells[name]))
            elif name in self._frame.f_globals:
                found.append((self._frame.f_globals, name, self._frame.f_globals[name]))
        return found

    def cell_for(self, name: str, cell: CellType) -> CellType:
        """Python shows no frame's cells, so this puts a marker in `cell` and looks for it in the frame."""
        code = self._frame.f_code
        if name not in self._cells or name not in (*code.co_cellvars, *code.co_freevars):
            return cell
        contents, marker = scopes.contents_of(cell), object()
        cell.cell_contents = marker
        is_same = self._frame.f_locals.get(name) is marker
        scopes.fill_cell(cell, contents)
        return self._cells[name] if is_same else cell


def write(frame: FrameType, variables: dict[str, tuple[Any, ...]]) -> None:
    """Set a running function's locals. An empty tuple deletes one."""
    if not variables:
        return
    present = frame.f_locals
    for name, contents in variables.items():
        if contents or sys.version_info >= (3, 13):
            present[name] = contents[0] if contents else Missing(f"{name} was deleted")
        else:
            present.pop(name, None)
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(1))


class _ForAFunction(ast.NodeTransformer):
    """Changes what would mean something else in another function."""

    def __init__(self, loop: ast.For, first_argument: str) -> None:
        self._header, self._first = loop.iter, first_argument

    def visit(self, node: ast.AST) -> Any:
        is_scope = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda)
        return node if is_scope else super().visit(node)

    def _parsed(self, text: str) -> ast.expr:
        """At the loop's header, so that the lines of the body still hold only the user's code."""
        parsed = ast.parse(text, mode="eval").body
        for node in ast.walk(parsed):
            ast.copy_location(node, self._header)
        return parsed

    def visit_Return(self, node: ast.Return) -> ast.AST:
        """The caller runs the same statement again, so the child only says which it was."""
        return ast.copy_location(ast.Return(self._parsed(str(node.lineno))), self._header)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], self.visit(node.value)) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self._first:
            node.args = [self._parsed("__class__"), self._parsed(self._first)]
        return self.generic_visit(node)


def _compile(running: CodeType, statement: Statement) -> CodeType:
    """The loop itself, over `ITEMS` and without its `else`, with the user's file name and lines."""
    loop = copy.deepcopy(statement.loop)
    loop.iter, loop.orelse = ast.copy_location(ast.Name(ITEMS, ast.Load()), loop.iter), []
    if not running.co_flags & inspect.CO_OPTIMIZED:
        whole: CodeType = compile(
            ast.Module([loop], []), running.co_filename, "exec", statement.flags, dont_inherit=True
        )
        return whole
    _ForAFunction(loop, running.co_varnames[0] if running.co_argcount else "").visit(loop)
    steps = dis.get_instructions(running)
    declared = {
        step.argval for step in steps if step.opname.endswith("_GLOBAL") and step.argval.isidentifier()
    }
    own = sorted({*running.co_varnames, *running.co_cellvars, *running.co_freevars} - declared)
    mentioned = {
        value for node in ast.walk(loop) for _, value in ast.iter_fields(node) if isinstance(value, str)
    } | {node.name.partition(".")[0] for node in ast.walk(loop) if isinstance(node, ast.alias)}
    everything = bool(mentioned & {*BY_TEXT, "query"})
    own = [name for name in own if name.isidentifier() and name != ITEMS]
    used = [name for name in own if everything or name in mentioned or name[name.find("__") :] in mentioned]
    # The class only gives private names their prefix.
    owner = next((node.name for node in reversed(statement.around) if isinstance(node, ast.ClassDef)), "_")
    lines = [
        f"class {owner}:",
        " def outer():",
        *(f"  {name} = None" for name in own),
        f"  def body({ITEMS}):",
    ]
    lines += [f"   nonlocal {name}" for name in used] + [f"   global {name}" for name in sorted(declared)]
    tree: Any = ast.parse("\n".join([*lines, "   pass"]))
    for node in ast.walk(tree):
        ast.copy_location(node, loop.iter)
    tree.body[0].body[0].body[-1].body.append(loop)
    compiled = compile(tree, running.co_filename, "exec", statement.flags, dont_inherit=True)
    body = next(code for code in codes(compiled) if code.co_name == "body")
    return _renamed(body, body.co_qualname, running.co_qualname).replace(co_name=running.co_name)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    """Give the functions and classes that the body defines the full names that they have in the loop."""

    def renamed(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _renamed(value, old, new)
        return new + value[len(old) :] if isinstance(value, str) and value.startswith(old) else value

    return code.replace(co_qualname=renamed(code.co_qualname), co_consts=tuple(map(renamed, code.co_consts)))
