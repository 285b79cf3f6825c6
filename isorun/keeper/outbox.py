"""Reads the messages of those of a job's processes that have no socket to the keeper."""

from __future__ import annotations

import os
from contextlib import suppress

from isorun.core import messages
from isorun.core.protocol import OUTBOX_FILE


class Outbox:
    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, OUTBOX_FILE)
        self._reader, self._position = messages.Reader(), 0

    def read(self) -> list[messages.Message]:
        with suppress(OSError), open(self._path, "rb") as file:
            file.seek(self._position)
            self._position += len(data := file.read())
            return list(self._reader.feed(data))
        return []
