"""Finds the modules that only training imports, and the files that prediction's code names."""

from __future__ import annotations

import ast
import functools
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from isorun.core import secrets
from isorun.inputs.scan import imports
from isorun.system.search_files import mentioned

# With one of these, code may import anything.
_DYNAMIC = {"import_module", "__import__", "spec_from_file_location", "run_path", "run_module", "exec"}
_UNPICKLERS = {"pickle", "joblib", "dill", "cloudpickle", "skops", "torch", "read_pickle", "allow_pickle"}
# How gzip, zlib, bzip2, xz, lzma, LZ4 and Zstandard begin. The names in such a file cannot be seen.
_COMPRESSED = (
    b"\x1f\x8b",
    b"x\x01",
    b"x^",
    b"x\x9c",
    b"x\xda",
    b"BZh",
    b"\xfd7zXZ",
    b"\x5d\x00",
    b"\x04\x22\x4d\x18",
    b"\x28\xb5\x2f\xfd",
)
# A shorter value under a secret's name may well be a tokenizer's mark.
_DISTINCT = 6
_LOOKS_ONLY = {"Path", "join", "dirname", "abspath", "realpath", "resolve", "with_name", "joinpath", "str"}


class _Part(NamedTuple):
    """A top-level statement. One that has a `name` counts only if other code mentions that."""

    name: str | None
    names: frozenset[str]
    # Each word of what it imports, and of text that could be a module's name.
    modules: frozenset[str]
    texts: frozenset[str]


def training_only(sources: Mapping[str, str], train: str, other_files: Collection[Path]) -> set[str]:
    """`sources` are the modules by their places, the worker first. `other_files` are those of the models."""
    parts = {place: _parts(Path(path).read_bytes()) for place, path in sources.items()}
    worker = next(iter(sources))
    everything = _reach(parts, [worker], ())[0]
    trained = _called(parts, train)
    parts[worker] = [part for part in parts[worker] if part.name != train]
    # Nothing shows who imports the modules that only a running job revealed.
    start = [worker, *(parts.keys() - everything)]
    needed, names = _reach(parts, start, trained)
    if not (surplus := everything - needed) or names & _DYNAMIC:
        return set()
    # A saved model may name the module of one of its classes, as a pickle does.
    defining = [
        place for place in surplus if re.search(rb"(?m)^\s*(class|def) ", Path(sources[place]).read_bytes())
    ]
    if names & _UNPICKLERS and any(map(_is_compressed, other_files)):
        named = defining
    else:
        found = mentioned({_module(place) for place in defining}, other_files)
        named = [place for place in defining if _module(place) in found]
    return surplus - _reach(parts, [*start, *named], trained)[0]


def without_unused_secrets(sources: Mapping[str, str], train: str) -> Iterator[tuple[str, bytes]]:
    """The place and new text of each module that assigns a secret which only training uses."""
    texts = {place: Path(path).read_bytes() for place, path in sources.items()}
    parts = {place: _parts(text) for place, text in texts.items()}
    suspects = {
        p.name for own in parts.values() for p in own if p.name and secrets.found_in({p.name: [*p.texts]})
    }
    if not suspects:
        return
    lazy, worker = _called(parts, train) | suspects, next(iter(sources))
    parts[worker] = [part for part in parts[worker] if part.name != train]
    used = _reach(parts, list(parts), lazy)[1]
    used |= {text for own in parts.values() for part in own for text in part.texts}
    for place, path in sources.items() if not used & {"vars", "globals", "__dict__", "dir"} else ():
        text = texts[place]
        for node in imports.parse(path, strict=False).tree.body:
            if isinstance(node, ast.Assign) and (part := _part(node)).name in suspects - used:
                for secret in secrets.found_in({part.name: [*part.texts]}):
                    if len(secret) >= _DISTINCT:
                        line = ast.get_source_segment(text.decode(errors="replace"), node) or ""
                        text = text.replace(line.encode(), line.replace(secret, secrets.MASK).encode())
        if text != texts[place]:
            yield place, text


def named_files(sources: Mapping[str, str]) -> Iterator[Path]:
    """The files that `predict` or an import is sure to look for by a path from its module's `__file__`."""
    trees = {path: imports.parse(path, strict=False).tree for path in sources.values()}
    parts = {place: _parts(Path(path).read_bytes()) for place, path in sources.items()}
    reached = _called(parts, "predict")
    for path, tree in trees.items():
        anchors = {"__file__"}
        for node in tree.body:
            part = _part(node)
            if isinstance(node, ast.Assign) and part.name and part.names & anchors and not part.texts:
                anchors.add(part.name)
            if not isinstance(node, ast.ClassDef) and (part.name is None or part.name in reached):
                yield from (Path(path).parent.joinpath(*words) for words in _paths(node, anchors))


def _paths(node: ast.AST, anchors: set[str]) -> Iterator[list[str]]:
    """Defaults and what is under a condition do not count, as they may never be used."""
    if isinstance(node, ast.If | ast.IfExp | ast.BoolOp | ast.Try | ast.arguments):
        return
    is_join = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in (
        "join",
        "joinpath",
        "with_name",
    )
    if (is_join or isinstance(node, ast.BinOp)) and any(
        getattr(n, "id", "") in anchors for n in ast.walk(node)
    ):
        words = [n for n in ast.walk(node) if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        yield [str(n.value).lstrip("/") for n in sorted(words, key=lambda n: (n.lineno, n.col_offset))]
    else:
        for child in ast.iter_child_nodes(node):
            yield from _paths(child, anchors)


def _module(place: str) -> str:
    path = Path(place)
    return path.parent.name if path.stem == "__init__" else path.stem


def _called(parts: Mapping[str, list[_Part]], *start: str) -> set[str]:
    """These names, and all that their definitions mention in turn."""
    found, waiting = set(start), [part for own in parts.values() for part in own if part.name]
    while reached := [part for part in waiting if part.name in found]:
        waiting = [part for part in waiting if part.name not in found]
        found.update(*(part.names for part in reached))
    return found


def _reach(
    parts: Mapping[str, list[_Part]], start: list[str], lazy: Collection[str]
) -> tuple[set[str], set[str]]:
    """The modules that `start` imports, and the names in them. A function in `lazy` needs a mention."""
    places, names, modules = set(start), {"predict", "evaluate", "finish", "combine"}, set[str]()
    while True:
        before = len(places), len(names), len(modules)
        for part in (part for place in places for part in parts[place]):
            if part.name not in lazy or part.name in names:
                names |= part.names
                modules |= part.modules
        modules.update(word for place in places for word in Path(place).parts[:-1])
        places |= {place for place in parts if _module(place) in modules}
        if before == (len(places), len(names), len(modules)):
            return places, names


@functools.lru_cache(maxsize=256)
def _parts(source: bytes) -> list[_Part]:
    try:
        with imports.QUIET:
            body = ast.parse(source).body
    except (SyntaxError, ValueError):
        return []
    return [
        _part(node)
        for node in body
        if not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test))
    ]


def _part(statement: ast.stmt) -> _Part:
    names, modules, texts, calls = set[str](), set[str](), set[str](), set[str]()
    for node in ast.walk(statement):
        if isinstance(node, ast.Import | ast.ImportFrom):
            dotted = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            modules.update(".".join(dotted).split("."))
            names.update(alias.name for alias in node.names if alias.asname or alias.name in _UNPICKLERS)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value) < 200:
            texts.add(node.value)
            modules.update(re.split(r"[.:]", node.value)[:-1])
        elif isinstance(node, ast.Call):
            calls.add(getattr(node.func, "id", None) or getattr(node.func, "attr", ""))
        elif name := getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None):
            names.add(name)
    own = None
    if isinstance(statement, ast.FunctionDef) and not statement.decorator_list:
        own = statement.name
    elif isinstance(statement, ast.Assign) and len(statement.targets) == 1 and calls <= _LOOKS_ONLY:
        own = getattr(statement.targets[0], "id", None)
    return _Part(own, frozenset(names), frozenset(modules), frozenset(texts))


def _is_compressed(path: Path) -> bool:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any(member.compress_type for member in archive.infolist())
    with open(path, "rb") as file:
        return file.read(8).startswith(_COMPRESSED)
