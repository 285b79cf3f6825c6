"""The file in which a function travels to its children: pickles, then a JSON label, then the label's size.

The label tells all that the parent needs, so that only a child ever unpickles.
"""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass, field
from typing import BinaryIO

from isorun.core.records import Fingerprint, known_fields
from isorun.errors import UsageError

FILE = "function.pickle"
FORMAT = 1
# The outputs of a call. They go in the attempt's folder, to spare flushing a huge value to disk.
VALUE_FILE = "value.pickle"
OPENED_FILE = "opened.json"
ERROR_FILE = "error.pickle"
TRACEBACK_FILE = "traceback.txt"
_SIZE_BYTES = 8
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Label:
    name: str
    # A digest of the function's code, and of each value that it uses, by name.
    digests: dict[str, str] = field(default_factory=dict)
    # The user's own modules that it refers to: each file, with the folder that it is imported from.
    modules: dict[str, str] = field(default_factory=dict)
    # The variables that choose a framework's backend.
    variables: dict[str, str] = field(default_factory=dict)
    # Whether `name` is the function itself in the caller's top level, unlike a partial's or a closure's.
    is_named: bool = False
    # Whether its code names job.suggest_* or job.hp.
    suggests: bool = False
    python: str = _PYTHON
    format: int = FORMAT

    def fingerprints(self) -> dict[str, Fingerprint]:
        """These stand for no file, and so have no stamp."""
        return {f"held {name}": Fingerprint(name, digest, "") for name, digest in self.digests.items()}

    def append_to(self, file: BinaryIO) -> None:
        text = json.dumps(vars(self)).encode()
        file.write(text + len(text).to_bytes(_SIZE_BYTES))


def read_label(path: str) -> Label:
    """Refuses a file that this interpreter could not load."""
    again = "Call isorun.run or isorun.search again, with the function and the run's name."
    try:
        with open(path, "rb") as file:
            end = file.seek(-_SIZE_BYTES, os.SEEK_END)
            size = int.from_bytes(file.read())
            file.seek(end - size)
            label = Label(**known_fields(Label, json.loads(file.read(size))))
    except (OSError, ValueError, TypeError, AttributeError, OverflowError):
        raise UsageError(f"The run's function, {path}, is missing or damaged. {again}") from None
    if label.format > FORMAT:
        raise UsageError(
            f"{path} has format {label.format}, and this isorun reads up to {FORMAT}. Upgrade isorun."
        )
    if label.python != _PYTHON:
        raise UsageError(f"{path} holds code for Python {label.python}, and this is {_PYTHON}. {again}")
    return label
