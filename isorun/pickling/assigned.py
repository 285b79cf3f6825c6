"""Refuses a worker whose module's constants the caller has changed, as jobs import the file anew."""

from __future__ import annotations

import ast
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType

from isorun.errors import UsageError
from isorun.pickling import inspect
from isorun.system.modules import namespace

# With these, the modules may assign a variable themselves without naming it.
_INDIRECT = {"setattr", "globals", "locals", "vars", "exec", "__dict__", "*"}


def refuse(module: str, folders: list[str]) -> None:
    trees = dict(_trees(module, folders))
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    if not _INDIRECT.isdisjoint(map(_name, nodes)):
        return
    binding = (node for node in nodes if not isinstance(getattr(node, "ctx", None), ast.Load))
    bound = Counter(map(_name, binding))
    for name, tree in trees.items():
        now = namespace(sys.modules[name])
        for variable, value in _constants(tree):
            if bound[variable] == 1 and variable in now and repr(now[variable]) != repr(value):
                raise UsageError(
                    f"{name}.{variable} has another value here than in {now['__file__']}, and the jobs would "
                    "use the file's. Pass it as a parameter or, after an edit of the file, reload it."
                )


def _trees(first: str, folders: list[str]) -> Iterator[tuple[str, ast.Module]]:
    """Of that module, and of the user's modules that it leads to."""
    names = [first]
    for name in names:
        variables = namespace(sys.modules[name])
        with suppress(OSError, SyntaxError, ValueError):
            yield name, ast.parse(Path(variables["__file__"]).read_bytes())
        held = {each.__name__ for each in variables.values() if type(each) is ModuleType}
        held |= {each.__module__ for each in variables.values() if type(each) in (FunctionType, type)}
        loaded = (each for each in held - {*names} if namespace(sys.modules.get(each)).get("__file__"))
        names += [each for each in sorted(loaded) if inspect.own_modules([each], folders)]


def _name(node: ast.AST) -> object:
    fields = (getattr(node, field, None) for field in ("id", "attr", "asname", "name"))
    return next(filter(None, fields), None)


def _constants(tree: ast.Module) -> Iterator[tuple[str, object]]:
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                with suppress(ValueError, TypeError):
                    hash(literal := ast.literal_eval(value))  # The module may change a list itself.
                    yield name, literal
