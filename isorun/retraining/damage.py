"""Checks a version's files often, without reading them each time."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path

from isorun.errors import StoreError
from isorun.loader.checksums import damage_in
from isorun.system import atomic
from isorun.trained.published import Manifest, read_manifest

# Beside the versions: the one whose touched files were last read, and the time by which none had changed.
_CHECKED_FILE = "checked.json"


def of_version(folder: Path, manifest: Manifest, quick: bool) -> str | None:
    """A copy, a `chmod` or an edit moves a file's change time, which no program can set back."""
    checksums, sealed = manifest.get("checksums", {}), manifest.get("sealed", 0)
    if not (quick and checksums):
        return damage_in(folder, checksums)
    memo, trusted, newest = folder.with_name(_CHECKED_FILE), sealed, 0
    with suppress(OSError, ValueError, KeyError, TypeError):
        trusted = int(json.loads(memo.read_bytes())[str(sealed)])
    with suppress(OSError):
        newest = max(os.stat(folder / name).st_ctime_ns for name, known in checksums.items() if known)
    if not (fault := damage_in(folder, checksums, trusted)) and newest > trusted:
        with suppress(OSError):  # A monitor may have no right to write here.
            atomic.write_text(memo, json.dumps({sealed: newest}))
    return fault


def if_whole(folder: str | None) -> str | None:
    """A published folder for a job to start warm from, or None if it is damaged."""
    with suppress(StoreError):
        if folder and not damage_in(folder, read_manifest(Path(folder)).get("checksums", {})):
            return folder
    return None
