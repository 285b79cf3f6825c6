"""Tells whether the project's code has only grown since a run stored it, as by a new `predict`."""

from __future__ import annotations

import ast
import symtable
from collections.abc import Iterator

from isorun.inputs.scan import imports
from isorun.inputs.snapshot import Snapshot
from isorun.system.stored_code import read

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def altered(code: Snapshot) -> list[str]:
    """The stored files in which something that they had is different now. Comments do not count."""
    return [
        known.path for known in code.kept().values() if not _only_grew(code.tree + known.path, known.path)
    ]


def _only_grew(stored: str, path: str) -> bool:
    if read(stored) == (text := read(path)):
        return True
    if text is None or not path.endswith(".py"):
        return False
    before, after = (_statements(each) for each in (stored, path))
    waiting = list(map(ast.dump, before))[::-1]
    # A new name that the old code mentions, such as `round`, would change what that code does.
    used, old = _globals(before), set(waiting)
    for node in after:
        if waiting and ast.dump(node) == waiting[-1]:
            waiting.pop()
        elif not (isinstance(node, ast.Import | ast.ImportFrom) and ast.dump(node) in old):
            names = set(_bound(node))
            if not names or names & used or "*" in names:
                return False
    return not waiting


def _globals(body: list[ast.stmt]) -> set[str]:
    """The names that a module defines, or that any of its code looks up among its globals."""
    tables = [top := symtable.symtable(ast.unparse(ast.Module(body, [])), "", "exec")]
    for table in tables:
        tables += table.get_children()
    found = {each.get_name() for table in tables for each in table.get_symbols() if each.is_global()}
    return found | set(top.get_identifiers())


def _statements(path: str) -> list[ast.stmt]:
    """The top-level statements, with one import for each name, and no docstring."""
    found: list[ast.stmt] = []
    for node in imports.parse(path, strict=False).tree.body:
        if isinstance(node, ast.Import):
            found += [ast.Import([alias]) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [ast.ImportFrom(node.module, [alias], node.level) for alias in node.names]
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            found.append(node)
    return found


def _bound(node: ast.stmt) -> Iterator[str]:
    """The names that a plain definition, import or assignment gives a value."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.Import | ast.ImportFrom):
        yield from (alias.asname or alias.name for alias in node.names)
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [each for target in targets for each in getattr(target, "elts", [target])]
        if all(isinstance(each, ast.Name) for each in names):
            yield from (each.id for each in names)
