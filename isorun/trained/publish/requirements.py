"""Works out requirements.txt: the installed libraries that a published folder's code imports to predict."""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from isorun import __version__
from isorun.inputs.scan import imports
from isorun.store.folders import WORKER_FOLDER
from isorun.trained.published import Manifest, read_manifest

FILE = "requirements.txt"
# What a pickle imports does not show in the code that loads it, so everything that training imports is kept.
_UNPICKLERS = {"pickle", "joblib", "dill", "cloudpickle", "skops", "torch", "read_pickle", "allow_pickle"}
# Functions of pandas that import another library.
_ENGINES = {
    "read_parquet": "pyarrow",
    "read_feather": "pyarrow",
    "read_excel": "openpyxl",
    "read_hdf": "tables",
}
_RECORDED = (
    *("catboost", "jax", "joblib", "keras", "lightgbm", "numpy", "pandas", "pillow", "pyarrow"),
    *("scikit-learn", "scipy", "tensorflow", "torch", "xgboost"),
)


def library_versions() -> dict[str, str]:
    found = {"python": ".".join(map(str, sys.version_info[:3])), "isorun": __version__}
    return found | {name: version for name in _RECORDED if (version := _version(name))}


def lines(folder: Path, manifest: Manifest) -> list[str]:
    """A build's local version, as in 2.13.0+cpu, is left out, since no public index has it."""
    modules = _modules(folder, manifest)
    for member in folder.glob(f"model/member-*/{WORKER_FOLDER}") if "ensemble" in manifest else ():
        modules |= _modules(member.parent, read_manifest(member.parent))
    if "keras" in modules and not modules & {"tensorflow", "jax"}:
        modules.add(os.environ.get("KERAS_BACKEND") or "tensorflow")
    names = {
        name
        for module in modules
        for name in ([module] if _version(module) else _providers().get(module, ()))
    }
    return sorted(f"{name}=={(_version(name) or '').partition('+')[0]}" for name in names if name != "isorun")


def write(folder: Path, manifest: Manifest) -> None:
    python = ".".join(map(str, sys.version_info[:2]))
    (folder / FILE).write_text(
        "".join(f"{line}\n" for line in [f"# Python {python}", *lines(folder, manifest)])
    )


def _modules(folder: Path, manifest: Manifest) -> set[str]:
    root, worker = folder / WORKER_FOLDER, manifest["worker"]
    files = sorted(root.rglob("*.py"))
    sources = tuple(path.read_bytes() for path in files)
    found = set(imported_to_predict(sources))
    if any(re.search(rb"\b(LGBM|XGB)[A-Z]", source) for source in sources):
        found.add("sklearn")  # Their estimators, such as LGBMClassifier, need it and do not install it.
    found |= {"numpy", "pandas"} | ({"pyarrow"} if manifest.get("table_format") == ".parquet" else set())
    if worker and worker.get("built_in") == "tabular":
        # It imports the library of one kind of model, when it has read which kind this is.
        trees = any(folder.glob("*/model.txt"))
        found -= (
            {"keras", "tensorflow", "jax", "torch"} if trees else {"lightgbm", "tensorflow", "jax", "torch"}
        )
    if worker and worker.get("built_in") == "image":
        on_hub = {"huggingface_hub", "torch", "transformers"}
        found = found | on_hub if any(folder.glob("*/head.npz")) else found - on_hub
    own = {part.partition(".")[0] for path in files for part in path.relative_to(root).parts[:1]}
    own |= set(worker.get("modules", ())) if worker else set()
    return found - own - sys.stdlib_module_names - {"isorun", "isorun_workers"}


@functools.lru_cache(maxsize=16)
def imported_to_predict(sources: tuple[bytes, ...]) -> frozenset[str]:
    """The top-level modules that are imported outside functions, or in one that prediction may call."""
    functions: dict[str, list[ast.AST]] = defaultdict(list)
    waiting: list[ast.AST] = []
    for source in sources:
        with imports.QUIET, suppress(SyntaxError, ValueError):
            for node in ast.parse(source).body:
                is_plain = isinstance(node, ast.FunctionDef) and not node.decorator_list
                (functions[getattr(node, "name", "")] if is_plain else waiting).append(node)
    waiting += [*functions.pop("predict", ()), *functions.pop("finish", ())]
    found: set[str] = set()
    while waiting:
        for name, is_module in _names(waiting.pop()):
            found |= {name} if is_module else {_ENGINES[name]} if name in _ENGINES else set()
            for called in list(functions) if name in _UNPICKLERS else [name]:
                waiting += functions.pop(called, ())
    return frozenset(found)


def _names(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each name that the code mentions, and whether it is that of an imported module."""
    if isinstance(node, ast.Import):
        yield from ((alias.name.partition(".")[0], True) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from [(node.module.partition(".")[0], True)] if node.module and not node.level else ()
        yield from ((alias.name, False) for alias in node.names if alias.asname)
    elif name := getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None):
        yield name, False
    for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    children: Iterable[ast.AST] = getattr(node, "orelse", ()) if for_types else ast.iter_child_nodes(node)
    for child in children:
        yield from _names(child)


@functools.cache
def _version(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return None


@functools.cache
def _providers() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()
