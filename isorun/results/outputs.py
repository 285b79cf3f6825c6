"""Refuses an output file that would replace an input."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from isorun.errors import UsageError
from isorun.inputs import fingerprints, walk
from isorun.results.result import RunResult
from isorun.store import users_files
from isorun.store.folders import LEDGER_FILE, MANIFEST_FILE, WORKER_FOLDER, RunFolder


def refuse_input(
    destination: Path, inputs: Iterable[str], created: float = 0, digests: Iterable[str] = ()
) -> None:
    """`inputs` are files and folders. `digests` are those of inputs that are known only by their content.

    A file that lay in such a folder at the time `created` is an input, and so is a part of a table.
    """
    if not os.path.isfile(destination):
        return
    real, digests = destination.resolve(), set(digests)
    is_input = any(_is_in(real, Path(path), created) for path in inputs if os.path.exists(path))
    if is_input or (digests and fingerprints.fingerprint(str(real)).digest in digests):
        raise UsageError(
            f"{destination} is an input of this command or its model, and would be lost. Name another file."
        )
    for parent in real.parents:
        top = real.relative_to(parent).parts[0]
        if (
            os.path.exists(parent / LEDGER_FILE) and users_files.is_of_a_run(top) and _is_record(real, parent)
        ) or _is_published(real, parent):
            raise UsageError(f"{destination} is a part of {parent}, and would be lost. Name another file.")


def of_run(destination: Path, result: RunResult, others: Iterable[str] = ()) -> None:
    paths = [known.path for known in result.fingerprints.values() if known.stamp]
    refuse_input(destination, [*paths, *others], result.created)
    if result.ensemble:
        of_published(destination, result.dir)


def of_published(destination: Path, folder: Path) -> None:
    for manifest in _manifests(folder) if os.path.isfile(destination) else ():
        paths = [known["path"] for known in manifest.get("inputs", {}).values()]
        refuse_input(destination, paths, manifest.get("time", 0), filter(None, [manifest.get("data_sha256")]))


def _manifests(folder: Path) -> Iterator[Mapping[str, Any]]:
    for path in (folder / MANIFEST_FILE, *folder.glob(f"model/member-*/{MANIFEST_FILE}")):
        with suppress(OSError, ValueError):
            yield json.loads(path.read_bytes())


def _is_in(file: Path, place: Path, created: float) -> bool:
    if not place.is_dir():
        return file.samefile(place)
    if not file.is_relative_to(place.resolve()):
        return False
    return file.stat().st_mtime <= created or all(
        path.endswith(file.suffix) for path, _ in walk.files(str(place))
    )


def _is_record(file: Path, run: Path) -> bool:
    """An earlier export among a job's files is the user's, and may be written again."""
    return str(file.relative_to(run)) not in users_files.in_run(RunFolder(run))


def _is_published(file: Path, folder: Path) -> bool:
    if not os.path.isdir(folder / WORKER_FOLDER):
        return False
    manifest = next(_manifests(folder), {})
    return str(file.relative_to(folder)) in (
        MANIFEST_FILE,
        *manifest.get("checksums", ()),
        *manifest.get("files", ()),
    )
