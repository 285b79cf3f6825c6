"""Whether a trial's models are as its jobs left them."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from isorun.core.protocol import CHECKSUMS_FILE
from isorun.errors import IsorunError, StoreError
from isorun.loader.checksums import damage_in, files_under
from isorun.results.result import JobResult
from isorun.results.trial_refs import RunTrial
from isorun.store.ledger import Ledger


def verify(job: JobResult, copy: Path | None = None) -> None:
    """Check the job's folder, or a copy of it. A job from before checksums were recorded passes."""
    record = job.log().with_name(CHECKSUMS_FILE)
    try:
        checksums = json.loads(record.read_bytes())
    except (OSError, ValueError):
        return
    if fault := damage_in(copy or job.dir, checksums):
        raise StoreError(
            f"The model in {job.dir} is damaged: it {fault}. Restore that, or train it again. If you changed "
            f"it on purpose, delete {record}."
        )


def added(job: JobResult) -> set[str]:
    """The files in the job's folder that were not there when it ended."""
    with suppress(OSError, ValueError):
        return set(files_under(job.dir)).difference(
            json.loads(job.log().with_name(CHECKSUMS_FILE).read_bytes())
        )
    return set()


def is_current(source: RunTrial) -> bool:
    """False once the run has been replaced or deleted, or as soon as the trial's models begin to go."""
    with suppress(IsorunError, OSError), Ledger(source.result.folder.ledger) as ledger:
        header, trials = ledger.header(), ledger.trials({source.trial.number})
        return bool(header and header.created == source.result.created and trials and not trials[0].discarded)
    return False
