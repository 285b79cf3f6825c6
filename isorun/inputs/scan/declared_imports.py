"""Reads a worker's `LIBRARIES`: the libraries that it imports only for one value of a parameter."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from isorun.system.modules import top

# By parameter and value. The first value is the default.
Declared = dict[str, dict[str, list[str]]]


def declared(tree: ast.Module) -> Declared:
    """A constant of that name and another form is the user's own."""
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name("LIBRARIES")], value):
                with suppress(ValueError, TypeError, AttributeError):
                    return {
                        str(name): {str(choice): list(map(str, names)) for choice, names in choices.items()}
                        for name, choices in ast.literal_eval(value).items()
                    }
    return {}


def needed(preload: list[str], libraries: Declared, params: Mapping[str, Any]) -> list[str]:
    """Leave out what only other values need."""
    others: set[str] = set()
    for name, choices in libraries.items():
        if (own := choices.get(str(params.get(name, next(iter(choices), None))))) is not None:
            others |= {library for names in choices.values() for library in names} - set(own)
    if "keras" in others:
        preload = [name for name in preload if not name.startswith("isorun.job.frameworks.keras")]
    return [name for name in preload if top(name) not in others]
