"""Finds the programs that a shell script starts, from its text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from isorun.core.scripts import is_script

_MAX_TEXT = 1 << 20


def started_by(script: str, cwd: str) -> Iterator[list[str]]:
    """A command for each existing script or module that it names, from the working folder or from its own."""
    text = ""
    with suppress(OSError), open(script, errors="replace") as file:
        text = file.read(_MAX_TEXT) if script.endswith((".sh", ".bash")) or file.read(2) == "#!" else ""
    # What a script writes, as in `> made.py`, is no input.
    text = re.sub(r"(?m)(?:^|\s)#.*|>+\s*\S+|\0", " ", text)
    words = re.findall(r"""[^\s;&|()<>'"=]+""", text)
    for before, word in zip(["", *words], words, strict=False):
        if before == "-m" and re.fullmatch(r"[\w.]+", word):
            yield ["python", "-m", word]
        elif is_script(word):
            # As in "$(dirname "$0")/fit.py" or $HERE/fit.py.
            tail = re.sub(r"^(?:\$\{?\w+\}?)?/", "", word)
            places = (os.path.join(cwd, word), os.path.join(os.path.dirname(script), tail))
            if path := next(filter(os.path.isfile, places), None):
                yield [os.path.normpath(path)]
