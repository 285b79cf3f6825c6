"""Keeps what a user put into a folder of isorun's when that folder is replaced."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from isorun.core.protocol import CHECKSUMS_FILE
from isorun.loader.checksums import files_under
from isorun.store.folders import RunFolder
from isorun.system import copies

# For files that lay among the old model's. Among the new one's they could change what it predicts.
KEPT_FOLDER = "kept"
_OF_A_RUN = re.compile(
    r"ledger\.sqlite(-\w+)?|lock|trial-\d+|attempts|checkpoints|cache|tensorboard|function\.pickle"
    r"|data-from-memory\.\w+|retrain\.json|labels\.(json|lock)|queue\.log|stop"
    r"|earlier-trials\.json|mlflow\.lock|\.code|\.answers|\.replaces"
)


def is_of_a_run(name: str) -> bool:
    return bool(_OF_A_RUN.fullmatch(name))


def unlisted(folder: Path, inner: str, listed: Collection[str]) -> list[str]:
    """The files below `folder / inner` that are not `listed`, by their paths within `folder`."""
    return [os.path.join(inner, name) for name in files_under(folder / inner) if name not in listed]


def in_run(folder: RunFolder) -> list[str]:
    found = [name for name in os.listdir(folder.path) if not is_of_a_run(name)]
    for record in folder.path.glob(f"attempts/*/*/{CHECKSUMS_FILE}"):
        with suppress(OSError, ValueError):
            inner = f"{record.parents[1].name}/{record.parent.stem}"
            found += unlisted(folder.path, inner, json.loads(record.read_bytes()))
    return found


def carry(paths: Iterable[str], old: Path, new: Path) -> None:
    """Give `new` these files and folders of `old`, as hard links, so that a kill leaves `old` as it was."""
    for path in sorted(paths, key=lambda path: path != KEPT_FOLDER):
        target = new / path
        if os.sep in path or os.path.lexists(target):
            target = new / KEPT_FOLDER / path
            target.parent.mkdir(parents=True, exist_ok=True)
        while os.path.lexists(target):
            target = target.with_name(f"{target.name}~")
        _link(old / path, target)


def _link(source: Path, target: Path) -> None:
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
    elif source.is_dir():
        target.mkdir(0o700)
        for entry in source.iterdir():
            _link(entry, target / entry.name)
        copies.take_mode(source, target)
    elif source.is_file():
        copies.link_file(source, target)
