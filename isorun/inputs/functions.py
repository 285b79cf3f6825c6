"""Refuses, before anything starts, a worker that lacks a function that will be needed."""

from __future__ import annotations

import ast

from isorun.errors import UsageError
from isorun.inputs.scan import imports
from isorun.inputs.source_scan import Sources

_ARGUMENTS = {"predict": "model_dir, data", "evaluate": "predictions, data"}


def script_predicts(path: str) -> bool:
    """Whether a script can be imported without training, and has isorun's `predict`, not one of its own."""
    body = imports.parse(path, strict=False).tree.body
    return any(isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test) for node in body) and any(
        isinstance(node, ast.FunctionDef)
        and (node.name, ", ".join(each.arg for each in node.args.args)) == ("predict", _ARGUMENTS["predict"])
        for node in body
    )


def require(sources: Sources, name: str, purpose: str) -> None:
    path = next(iter(sources.files.values()))
    try:
        imports.check_defines(imports.parse(path, strict=True).tree, name, path)
    except UsageError:
        raise UsageError(
            f"{path} has no function {name}({_ARGUMENTS[name]}), which {purpose} needs. Define it."
        ) from None
