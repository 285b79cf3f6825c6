"""`--on-finish`: tells a command of the user's that a run has ended, in whatever way."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from isorun.core import spelling
from isorun.core.observer import Observer
from isorun.errors import IsorunError
from isorun.results.result import read
from isorun.store.folders import RunFolder
from isorun.system.interpreter import complete_path

_TIME_LIMIT = 600


@contextmanager
def afterwards(command: str | None, observer: Observer) -> Iterator[list[RunFolder]]:
    """Add the run's folder to the list once it has one. Enter this before the run, whose lock it outlasts."""
    folders: list[RunFolder] = []
    try:
        yield folders
    finally:
        for folder in folders if command else ():
            tell(command or "", folder, observer)


def tell(command: str, folder: RunFolder, observer: Observer) -> None:
    """The command's output goes to standard error, as standard output may hold the run's JSON."""
    try:
        # A file rather than a pipe, which a command that reads nothing would block.
        with tempfile.TemporaryFile() as given:
            given.write(json.dumps(read(folder).to_dict()).encode() + b"\n")
            given.seek(0)
            env = {**os.environ, "PATH": complete_path()}
            code = subprocess.run(
                command, shell=True, stdin=given, stdout=2, env=env, timeout=_TIME_LIMIT
            ).returncode
        trouble = f"exited with {code}" if code else None
    except subprocess.TimeoutExpired:
        trouble = f"was ended after {_TIME_LIMIT} s"
    except (OSError, IsorunError) as error:
        trouble = f"could not be run: {error}"
    if trouble:
        with suppress(OSError):
            observer.warn(
                f"the command of {spelling.option('--on-finish')} {trouble}. The run is unaffected."
            )
