"""One model's retraining, from its lock to its decision."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from isorun.config.publishing import Publishing, failure_hook_of, folder_name
from isorun.errors import BusyError, UsageError
from isorun.retraining import publish
from isorun.retraining.changes import Inputs
from isorun.retraining.history import Decision, Entry
from isorun.retraining.publish import Publisher
from isorun.retraining.versions import VersionFolder
from isorun.store.folders import Store


@dataclass(eq=False)
class ModelTask:
    file: str
    name: str
    publishing: Publishing | None = None
    # These two are set only while its lock is held.
    publisher: Publisher | None = None
    inputs: Inputs | None = None
    lock: ExitStack = field(default_factory=ExitStack)
    # Why it trains.
    cause: str | None = None
    entry: Entry | None = None
    # Whether it failed on its configuration, with nothing started.
    refused: bool = False
    # Whether it is a member of a fleet that has too few rows for a first model.
    waiting: bool = False
    # Whether earlier starts were killed, and whether a signal cut this one short.
    keeps_dying: bool = False
    interrupted: bool = False
    # Warnings from before its decision, which `close` adds to that.
    warnings: list[str] = field(default_factory=list)
    # Those of the decision's warnings that are not worth a mail.
    minor_warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        assert self.entry is not None
        if self.publishing:
            return publish.document(self.publishing, self.entry)
        return {"name": self.name, **vars(self.entry), "path": None, "file": self.file, "member": None}

    def close(self) -> None:
        """Release the lock, so that the model can be rolled back while others train."""
        if self.entry:
            self.entry.warnings += [each for each in self.warnings if each not in self.entry.warnings]
        self.publisher = self.inputs = None
        with suppress(OSError):  # Its folder may have been deleted meanwhile.
            self.lock.close()

    @contextmanager
    def catching_errors(self) -> Iterator[None]:
        """Turn any error into this model's decision, so that the other models carry on."""
        try:
            yield
        except BusyError as error:
            self.entry = Entry(Decision.BUSY, str(error), live=self.live_version())
        except Exception as error:
            self.refused = isinstance(error, UsageError)
            self.fail(publish.explain(error))

    def fail(self, reason: str, run: str | None = None) -> None:
        """Recorded if that is possible. The hook runs either way."""
        self.entry = entry = Entry(Decision.FAILED, reason, live=self.live_version(), run=run)
        if self.publisher and (
            os.path.exists(self.publisher.versions.history) or self.publisher.publishing.member
        ):
            with publish.warning_into(entry, "the failure could not be recorded"):
                # What is in memory may hold a decision that never reached the disk.
                stored = Publisher(self.publisher.publishing)
                stored.history.starts = self.publisher.history.starts
                if not stored.history.unfinished:
                    stored.record(entry)
                    return
        publish.run_hooks(self.publishing or failure_hook_of(self.file), entry)

    def live_version(self) -> int | None:
        try:
            return VersionFolder(self.publishing.live).live_version() if self.publishing else None
        except (UsageError, OSError):
            return None


def data_folder(store: str, publishing: Publishing) -> Path:
    """Where a model's copies of rows lie: in the store, as the live folder may be shared with a server."""
    place = hashlib.sha256(os.fsencode(os.path.relpath(publishing.live, store))).hexdigest()[:8]
    folder = Path(store, ".data", f"{folder_name(publishing.name)}-{place}")
    Store(store).make()
    folder.mkdir(parents=True, exist_ok=True)
    # Also in a store that is shared.
    with suppress(PermissionError):
        folder.chmod(0o700)
    return folder
