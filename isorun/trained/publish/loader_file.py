"""Writes isorun_model.py: the modules of `isorun.loader`, joined into one file that needs no isorun."""

from __future__ import annotations

import functools
import re
from pathlib import Path

FILE = "isorun_model.py"
# Each comes after those that it imports.
_MODULES = (
    "error",
    "checksums",
    "predictions",
    "cells",
    "table",
    "memory",
    "folds",
    "outputs",
    "code",
    "blend",
    "model",
)
_OWN_IMPORT = re.compile(r"^from (?:__future__|isorun\.loader\.\w+) import (?:\([^)]*\)|.*)\n", re.M)
_HEAD = '''"""Loads the model in a folder that isorun published. It needs requirements.txt, and no isorun.

    sys.path.insert(0, "live")
    model = importlib.import_module("isorun_model").load("live")
    model.predict(frame_or_array_or_path)
"""

from __future__ import annotations
'''


@functools.cache
def text() -> str:
    sources = ((Path(__file__).parents[2] / "loader" / f"{name}.py").read_text("utf-8") for name in _MODULES)
    return "\n\n".join([_HEAD, *(_OWN_IMPORT.sub("", source) for source in sources)])


def write(folder: Path) -> Path:
    (folder / FILE).write_text(text(), encoding="utf-8")
    return folder / FILE
