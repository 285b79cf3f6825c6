"""Finds the variables that a worker sets before it imports a framework, such as KERAS_BACKEND."""

from __future__ import annotations

import ast
import os
import sys

from isorun.core import import_variables
from isorun.inputs.scan.imports import Parsed, imported_names
from isorun.system.modules import NUMERIC, PRELOADABLE

_FRAMEWORKS = PRELOADABLE - NUMERIC


def early_variables(tree: ast.Module) -> dict[str, str]:
    """Import-time variables that the file's top level sets to constants before anything can read them.

    A template started with these behaves as the worker expects. Any other change means exec.
    """
    variables: dict[str, str] = {}
    numeric = False
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef):
            continue
        if assignment := _assignment(statement):
            name, value, overrides = assignment
            threads = name.endswith("_THREADS")  # isorun sets these, so a default never applies.
            readers = import_variables.readers(name)
            applies = overrides or not (threads or name in os.environ or name in variables)
            if (
                import_variables.may_be_read(name, value)
                and applies
                and (readers <= _FRAMEWORKS or not numeric)
            ):
                variables[name] = value
            continue
        imported = {
            name.split(".")[0] for name in imported_names(Parsed(ast.Module([statement], []), b""), [])
        }
        if imported - sys.stdlib_module_names - NUMERIC:
            break
        numeric = numeric or bool(imported & NUMERIC)
    return variables


def _assignment(statement: ast.stmt) -> tuple[str, str, bool] | None:
    match statement:
        case ast.Assign(
            [ast.Subscript(ast.Attribute(ast.Name("os"), "environ"), ast.Constant(str(name)))],
            ast.Constant(str(value)),
        ):
            return name, value, True
        case ast.Expr(
            ast.Call(
                ast.Attribute(ast.Attribute(ast.Name("os"), "environ"), "setdefault"),
                [ast.Constant(str(name)), ast.Constant(str(value))],
            )
        ):
            return name, value, False
    return None
