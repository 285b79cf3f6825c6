"""One model's retraining, from its lock to its decision."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from isorun.config.publishing import Publishing
from isorun.errors import BusyError, UsageError
from isorun.retrain import publish
from isorun.retrain.changes import Inputs
from isorun.retrain.history import Decision, Entry
from isorun.retrain.publish import Publisher
from isorun.retrain.versions import VersionFolder


@dataclass
class ModelTask:
    file: str
    name: str
    publishing: Publishing | None = None
    # Set while its lock is held.
    publisher: Publisher | None = None
    inputs: Inputs | None = None
    # Why it trains.
    cause: str | None = None
    entry: Entry | None = None
    # Whether it failed on its configuration, with nothing started.
    refused: bool = False
    # Warnings that are not worth a mail.
    minor_warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        assert self.entry is not None
        if self.publishing:
            return publish.document(self.publishing, self.entry)
        return {"name": self.name, **vars(self.entry), "path": None, "file": self.file}

    @contextmanager
    def catching_errors(self) -> Iterator[None]:
        """Turn any error into this model's decision, so that the other models carry on."""
        try:
            yield
        except BusyError as error:
            self.entry = Entry(Decision.BUSY, str(error), live=self._live())
        except Exception as error:
            self.refused = isinstance(error, UsageError)
            self.fail(publish.explain(error))

    def fail(self, reason: str, run: str | None = None) -> None:
        """Recorded if that is possible. The hook runs either way."""
        self.entry = entry = Entry(Decision.FAILED, reason, live=self._live(), run=run)
        if self.publisher and os.path.exists(self.publisher.versions.history):
            with publish.warning_into(entry, "the failure could not be recorded"):
                # What is in memory may hold a decision that never reached the disk.
                stored = Publisher(self.publisher.publishing)
                if not stored.history.unfinished:
                    stored.record(entry)
                    return
        if self.publishing:
            publish.run_hooks(self.publishing, entry)

    def _live(self) -> int | None:
        try:
            return VersionFolder(self.publishing.live).live_version() if self.publishing else None
        except (UsageError, OSError):
            return None
