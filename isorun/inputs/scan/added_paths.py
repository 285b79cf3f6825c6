"""Works out which folders a file adds to `sys.path`, where the source alone says so."""

from __future__ import annotations

import ast
import os
import pathlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from isorun.inputs.scan.imports import statements

_NODES = (
    *(ast.Attribute, ast.BinOp, ast.Call, ast.Constant, ast.List, ast.Name, ast.Subscript, ast.Tuple),
    *(ast.JoinedStr, ast.FormattedValue, ast.Add, ast.Div, ast.Load),
)
_PATH_FUNCTIONS = ("abspath", "dirname", "expanduser", "expandvars", "join", "normpath", "realpath")
# Only these attributes are evaluated. None of them changes anything, or runs the user's code.
_ATTRIBUTES = {
    *_PATH_FUNCTIONS,
    *("Path", "absolute", "as_posix", "environ", "fspath", "get", "getenv", "home", "joinpath"),
    *("pardir", "parent", "parents", "path", "resolve", "sep", "with_name"),
}


def added_folders(tree: ast.Module, file: str, cwd: str) -> tuple[list[str], list[str]]:
    """The folders that go before the rest of the import path, and those that go after it."""
    names: dict[str, Any] = {"__builtins__": {}, "__file__": file, "str": str, "os": os, "osp": os.path}
    names |= {"pathlib": pathlib, "Path": pathlib.Path}
    names |= {name: getattr(os.path, name) for name in _PATH_FUNCTIONS}
    first: list[str] = []
    last: list[str] = []
    for statement in statements(tree):
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                names.update((name, found) for found in _evaluate(value, names))
            case ast.Expr(ast.Call(function, [*_, value])):
                if (called := ast.unparse(function)) == "sys.path.insert":
                    first[:0] = _folders(value, names, cwd)
                elif called in ("sys.path.append", "sys.path.extend", "site.addsitedir"):
                    last += _folders(value, names, cwd)
            case ast.AugAssign(target, _, value) if ast.unparse(target) == "sys.path":
                last += _folders(value, names, cwd)
            case ast.Assign([target], value) if ast.unparse(target).startswith("sys.path"):
                first[:0] = _folders(value.left if isinstance(value, ast.BinOp) else value, names, cwd)
    return first, last


def _evaluate(expression: ast.expr, names: dict[str, Any]) -> Iterator[Any]:
    """Yields the value, if the expression only builds a path."""
    nodes = list(ast.walk(expression))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    if all(isinstance(node, _NODES) for node in nodes) and attributes <= _ATTRIBUTES:
        with suppress(Exception):
            yield eval(compile(ast.Expression(expression), "", "eval"), names)


def _folders(expression: ast.expr, names: dict[str, Any], cwd: str) -> list[str]:
    return [
        os.path.normpath(os.path.join(cwd, folder))
        for value in _evaluate(expression, names)
        for folder in (value if isinstance(value, list | tuple) else [value])
        if isinstance(folder, str) and "\0" not in folder
    ]
