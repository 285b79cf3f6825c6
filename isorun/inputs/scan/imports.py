"""Parses a Python file, and lists what it imports."""

from __future__ import annotations

import ast
import os
import re
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from isorun.errors import UsageError
from isorun.system.modules import NEEDED_BY_JOB

# Held while warnings are silenced: two threads that overlap there leave them silenced for good.
QUIET = threading.RLock()
_MAX_SOURCE = 16 << 20
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


class Parsed(NamedTuple):
    tree: ast.Module
    text: bytes


def parse(path: str, strict: bool) -> Parsed:
    """A module beside the worker may be broken and yet never imported, so only the worker is `strict`."""
    try:
        if os.path.getsize(path) > _MAX_SOURCE:
            raise ValueError("it is larger than 16 MiB")
        text = Path(path).read_bytes()
        with QUIET, warnings.catch_warnings(action="ignore"):
            return Parsed(ast.parse(text, path), text)
    except OSError as error:
        trouble = f"Cannot read {path}: {error.strerror}. Check the path."
    except SyntaxError as error:
        trouble = f"{path}, line {error.lineno}: SyntaxError: {error.msg}. Fix it and run again."
    except (ValueError, RecursionError, MemoryError) as error:
        trouble = f"{path} cannot be read as Python: {error}."
    if strict:
        raise UsageError(trouble)
    return Parsed(ast.Module([], []), b"")


def statements(node: ast.AST, skip: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """Every statement in `node`, in order, except those inside one of the kinds `skip`."""
    waiting = [node]
    while waiting:
        yield (current := waiting.pop())
        if not isinstance(current, skip):
            waiting += reversed([inner for block in _BLOCKS for inner in getattr(current, block, ())])


def imported_names(source: Parsed, package: list[str]) -> Iterator[str]:
    """Each module that a file in `package` may import, with that module's parents."""
    paths = [package]
    for node in statements(source.tree):
        if isinstance(node, ast.Import):
            paths += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            module = node.module.split(".") if node.module else []
            paths += [[*base, *module, alias.name] for alias in node.names]
    used = NEEDED_BY_JOB.keys() & set(map(bytes.decode, re.findall(rb"\bjob\.(\w+)", source.text)))
    for path in (*paths, *(NEEDED_BY_JOB[method].split(".") for method in used)):
        yield from (".".join(path[: end + 1]) for end in range(len(path)) if path[end] != "*")


def relative_depth(tree: ast.Module) -> int:
    """How many folders up its relative imports reach. Those under `if` or `try` have an alternative."""
    certain = statements(tree, skip=(ast.If, ast.Try))
    return max((node.level for node in certain if isinstance(node, ast.ImportFrom)), default=0)


def check_defines(tree: ast.Module, function: str, path: str) -> None:
    """Refuse only when the name cannot exist: the file never mentions it, and imports no `*`."""
    found = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    if function in found:
        return
    mentioned = {getattr(node, key, None) for node in ast.walk(tree) for key in ("name", "asname", "id")}
    if not mentioned & {function, "*", "globals", "__getattr__"}:
        other = f"name another, as in {os.path.basename(path)}:{found[-1]}" if found else "name another file"
        raise UsageError(
            f"{path} has no function {function}(job). Define it or {other}. "
            "To run a script as it is, put its command after --."
        )
