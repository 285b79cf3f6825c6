"""Reads part of an attempt's log for a web page."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from isorun.system.log_tail import Lines


class LogText(NamedTuple):
    lines: list[str]
    # The byte offsets that were read, and the log's size.
    start: int
    end: int
    size: int


def read_log(path: Path, run: Path, limit: int, start: int | None = None) -> LogText | None:
    """Up to `limit` bytes from `start`, or else the last ones. None if the log is gone.

    A link that leads out of the run's folder `run` counts as gone, as a page must not show other files.
    """
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(run)) or not os.path.isfile(real):
        return None
    try:
        with open(real, "rb") as log:
            size = os.fstat(log.fileno()).st_size
            log.seek(max(0, size - limit) if start is None else min(start, size))
            if start is None and log.tell():
                # Begin with a whole line, unless the rest is one long line.
                cut = log.tell()
                if log.readline(limit) and log.tell() >= size:
                    log.seek(cut)
            start, data = log.tell(), log.read(limit)
    except OSError:
        return None
    reader = Lines()
    return LogText(reader.feed(data) + reader.finish(), start, start + len(data), size)
