"""Refuses a worker that reads a constant which the caller has changed, as jobs import its file anew.

A constant is a literal in one of the user's modules or classes, which no code that a job reaches assigns.
"""

from __future__ import annotations

import ast
import dis
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from isorun.errors import UsageError
from isorun.pickling import inspect
from isorun.system.modules import namespace

# With these, code may assign a variable without naming it.
_INDIRECT = {"setattr", "globals", "exec"}
_CHANGING = {"append", "extend", "insert", "remove", "pop", "update", "setdefault", "add", "discard"}
_CHANGING |= {"clear", "sort", "reverse", "shuffle", "popitem"}
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef


def refuse(function: Callable[..., Any], modules: Iterable[str], folders: list[str]) -> None:
    """`modules` are those that the function's pickle names."""
    reach = _Reach(folders)
    for name in modules:
        reach.add_module(name)
    for _, value in inspect.named_values("", function):
        for each in (value, *vars(value).values()) if isinstance(value, type) else (value,):
            if isinstance(each, FunctionType) and inspect.is_copied(each):
                reach.add_code(each.__code__)
            elif isinstance(each, FunctionType | type):
                reach.add_module(each.__module__)
                reach.read.add(each.__name__)
    reach.complete()
    for module in reach.trees if _INDIRECT.isdisjoint(reach.read) else ():
        for name, now, written in reach.constants(module):
            if not _is_equal(now, written):
                raise UsageError(
                    f"{module}.{name} has another value here than in {sys.modules[module].__file__}, and the "
                    "jobs would use the file's. Pass it as a parameter or, after an edit, reload the module."
                )


def _is_equal(now: Any, written: Any) -> bool:
    with suppress(Exception):  # An array has no single answer.
        return bool(now == written)
    return False


class _Reach:
    """The names that a job's code reads and assigns. A function counts once its name is read."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders
        self.trees: dict[str, ast.Module] = {}
        self.read, self._assigned, self._changed = set[str](), set[str](), set[str]()
        self._waiting: dict[str, list[tuple[ast.AST, str]]] = defaultdict(list)
        # How often each module's or class's own statements bind each name.
        self._bound = Counter[tuple[ast.AST, str]]()

    def add_module(self, name: str) -> None:
        path = namespace(sys.modules.get(name)).get("__file__")
        if path and name not in (*self.trees, "__main__") and inspect.own_modules([name], self._folders):
            with suppress(OSError, SyntaxError, ValueError):
                self.trees[name] = ast.parse(Path(path).read_bytes())
                self.add_module(name.rpartition(".")[0])
                self._visit(self.trees[name], name, self.trees[name])

    def add_code(self, code: CodeType) -> None:
        """Of a function that travels as a copy, and may have no source."""
        steps = [step for part in inspect.codes(code) for step in dis.get_instructions(part)]
        self.read |= (names := {name for part in inspect.codes(code) for name in part.co_names})
        self._assigned |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
        if names & _CHANGING or any(step.opname.endswith("E_SUBSCR") for step in steps):
            self._changed |= names

    def complete(self) -> None:
        while names := self.read & self._waiting.keys():
            for node, module in (each for name in names for each in self._waiting.pop(name)):
                self._visit(node, module, node)

    def _visit(self, parent: ast.AST, module: str, scope: ast.AST) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, _DEFINITIONS) and isinstance(scope, ast.Module) and not node.decorator_list:
                self._waiting[node.name].append((node, module))
            elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"):
                self._note(node, module, scope)
                self._visit(node, module, node if isinstance(node, _DEFINITIONS | ast.ClassDef) else scope)

    def _note(self, node: ast.AST, module: str, scope: ast.AST) -> None:
        match node:
            case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()):
                self.read.add(name)
            case ast.Name(name):
                self._bound[scope, name] += 1
            case ast.Attribute(ast.Name("self")):
                pass
            case ast.Attribute(_, name):
                self._assigned.add(name)
            case ast.Global(names):
                self._assigned.update(names)
            case ast.Import(aliases):
                for alias in aliases:
                    self.add_module(alias.name)
            case ast.ImportFrom(_, aliases):
                source = _source(node, module)
                self.add_module(source)
                for alias in aliases:
                    self.add_module(f"{source}.{alias.name}")
                    self._bound[scope, alias.asname or alias.name] += 1
                    self.read |= {alias.name} if alias.asname else set()
        match node:
            case ast.Subscript(owner, _, ast.Store() | ast.Del()):
                self._change(owner)
            case ast.Call(ast.Attribute(owner, method), arguments) if method in _CHANGING:
                self._change(arguments[0] if method == "shuffle" and arguments else owner)

    def _change(self, owner: ast.AST) -> None:
        names = {getattr(each, "id", None) or getattr(each, "attr", "") for each in ast.walk(owner)}
        self._changed |= names
        self.read |= {"setattr"} if names & {"vars", "__dict__"} else set()

    def constants(self, module: str) -> Iterator[tuple[str, Any, Any]]:
        """Each one's name, its value now, and its value as written."""
        tree, now = self.trees[module], namespace(sys.modules[module])
        yield from ((name, now[name], value) for name, value in self._literals(tree).items() if name in now)
        for node in tree.body:
            if isinstance(node, ast.ImportFrom) and (source := self.trees.get(_source(node, module))):
                theirs = self._literals(source)
                for alias in node.names:
                    name = alias.asname or alias.name
                    if alias.name in theirs and name in now and self._is_fixed(tree, name):
                        yield name, now[name], theirs[alias.name]
            elif isinstance(node, ast.ClassDef) and type(kind := now.get(node.name)) is type:
                own = (each for each in ast.walk(node) if isinstance(each, ast.Attribute))
                stored = {each.attr for each in own if isinstance(each.ctx, ast.Store)}
                for name, value in self._literals(node).items():
                    yield f"{node.name}.{name}", vars(kind).get(name, value), value
                    for made in () if name in stored or node.bases else self._made_of(tree, node):
                        yield f"{made}.{name}", namespace(now.get(made)).get(name, value), value

    def _made_of(self, tree: ast.Module, kind: ast.ClassDef) -> list[str]:
        """The variables that are written as `cfg = Config()`."""
        found = (name for name, value in _assignments(tree) if ast.unparse(value) == f"{kind.name}()")
        return [name for name in found if self._is_fixed(tree, name)]

    def _is_fixed(self, scope: ast.AST, name: str) -> bool:
        is_once = self._bound[scope, name] == 1 and not self._bound[scope, "*"]
        return is_once and name in self.read and name not in self._assigned

    def _literals(self, scope: ast.Module | ast.ClassDef) -> dict[str, Any]:
        found = {}
        for name, written in _assignments(scope):
            with suppress(ValueError, TypeError):
                match written:
                    case ast.Call(ast.Name("Path"), [ast.Constant(str(text))]):
                        value: Any = Path(text)
                    case _:
                        value = ast.literal_eval(written)
                # An empty list or dict is there to be filled, perhaps under another name.
                is_changed = isinstance(value, list | dict | set) and (not value or name in self._changed)
                if self._is_fixed(scope, name) and not is_changed:
                    found[name] = value
        return found


def _source(node: ast.ImportFrom, module: str) -> str:
    with suppress(ImportError):
        return resolve_name("." * node.level + (node.module or ""), sys.modules[module].__package__)
    return ""


def _assignments(scope: ast.Module | ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    for node in scope.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                yield name, value
