"""What a published folder may hold, and which of its files have checksums."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from isorun.core import secrets
from isorun.errors import UsageError
from isorun.loader.checksums import checksum_of, checksums_of, files_under
from isorun.results import whole
from isorun.results.result import JobResult
from isorun.store.folders import MANIFEST_FILE
from isorun.system.search_files import mentioned
from isorun.trained.published import Manifest, read_manifest

_NESTED = ("model/member-*", "gated", "gated/model/member-*")
_JOB = re.compile(r"(gated/)?(model/member-\d+/)?(fold-\d+|model(?!/member-|/ensemble))/")
# A shorter secret, or a plain word, may be among a model's weights or its vocabulary by chance.
_DISTINCT = 8


def of_job(job: JobResult, copy: Path) -> dict[str, Any]:
    """Checksums for the copy of a job's folder. A file that was added later may be a cache, and has none."""
    added = whole.added(job)
    return {
        f"{copy.name}/{name}": None if name in added else known for name, known in checksums_of(copy).items()
    }


def of_folder(folder: Path, manifest: Manifest) -> dict[str, Any]:
    """Those of a whole folder. What a trial prediction has left among a job's files has none either."""
    staged = dict(manifest.get("checksums", {}))
    for inner in (path.parent for pattern in _NESTED for path in folder.glob(f"{pattern}/{MANIFEST_FILE}")):
        own = read_manifest(inner).get("checksums", {})
        staged |= {f"{inner.relative_to(folder)}/{name}": known for name, known in own.items()}
    jobs = tuple({match[0] for name in staged if (match := _JOB.match(name))})
    return {
        name: staged.get(name) if name.startswith(jobs) else checksum_of(folder / name)
        for name in files_under(folder)
    }


def refuse_secrets(job: JobResult, copy: Path, given: dict[str, Any]) -> None:
    """`given` are the parameters and the command of the job, which may have saved them with its model."""
    with suppress(KeyError):  # A variable is not set here, and so its content is unknown.
        given = secrets.resolved(given)
    found = [
        text
        for text in secrets.found_in(given)
        if len(text) >= _DISTINCT and not (text.isalpha() and text.islower())
    ]
    for path in copy.rglob("*") if found else ():
        if mentioned(found, [path]):
            raise UsageError(
                f"{job.dir / path.relative_to(copy)} holds a password or a key from the parameters, which "
                "would be published with it. Train again without saving that or, if the model does not need "
                "the file, write it outside job.dir."
            )
