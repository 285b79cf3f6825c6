"""Follows a growing log as whole, plain lines, with each progress bar's redraws collapsed to the last."""

from __future__ import annotations

import os
import re

from isorun.core.text import plain
from isorun.core.units import format_size

_CHUNK = 256 << 10
_MAX_LINE = 16 << 10
_CHATTER = re.compile(
    r"I\d{4} \d\d:\d\d:[\d.]+ +\d+ \S+\.(?:cc|cpp|h|cu):\d+\]"
    r"|\d{4}-\d\d-\d\d \d\d:\d\d:[\d.]+: I \S+:\d+\]"
    r"|WARNING: All log messages before absl::InitializeLog"
    r"|To enable the following instructions:"
    r"|(?:[WE]\d{4} |\d{4}-\d\d-\d\d [\d:.]+ [WE] ).*"
    r"(?:cuInit|Unable to register cu\w+ factory|TF-TRT Warning|computation placer already registered)"
)
_CHATTER_TRAILER = re.compile(r"=== Source Location Trace|external/\S+:\d+$|$")


def _last_drawing(line: bytes) -> bytes:
    return re.split(rb"[\r\b]", line.rstrip(b"\r\b"))[-1] if b"\r" in line or b"\b" in line else line


class Lines:
    """Turns bytes into lines. With `quiet`, TensorFlow's start-up chatter is left out."""

    def __init__(self, quiet: bool = True) -> None:
        self._quiet = quiet
        self._partial = b""
        self._in_chatter = False

    def feed(self, data: bytes) -> list[str]:
        *whole, rest = (self._partial + data).split(b"\n")
        self._partial = _last_drawing(rest) + (b"\r" if rest.endswith((b"\r", b"\b")) else b"")
        if len(self._partial) > _MAX_LINE:
            whole.append(self._partial)
            self._partial = b""
        lines = (plain(_last_drawing(line).decode(errors="replace")).rstrip() for line in whole)
        return [line for line in lines if not (self._quiet and self._is_chatter(line))]

    def drawing(self) -> str:
        """What the unfinished line shows now."""
        return plain(_last_drawing(self._partial).decode(errors="replace")).rstrip()

    def finish(self) -> list[str]:
        return self.feed(b"\n") if self._partial else []

    def _is_chatter(self, line: str) -> bool:
        self._in_chatter = bool(_CHATTER.match(line) or (self._in_chatter and _CHATTER_TRAILER.match(line)))
        return self._in_chatter


class Tail:
    """With `live`, skips ahead of a flood rather than fall behind it."""

    def __init__(self, path: str | os.PathLike[str], live: bool = True) -> None:
        self._path = path
        self._live = live
        self._position = 0
        self._lines = Lines(quiet=live)
        self.behind = False

    def read(self) -> list[str]:
        self.behind = False
        try:
            size = os.stat(self._path).st_size
            if size == self._position:
                return []
            with open(self._path, "rb") as log:
                lines = self._skip_ahead(size)
                log.seek(self._position)
                data = log.read(_CHUNK)
        except OSError:
            return []
        self._position += len(data)
        self.behind = self._position < size
        return lines + self._lines.feed(data.partition(b"\n")[2] if lines else data)

    def finish(self) -> list[str]:
        lines = self.read()
        while self.behind:
            lines += self.read()
        return lines + self._lines.finish()

    def _skip_ahead(self, size: int) -> list[str]:
        unread = size - self._position
        if unread >= 0 and not (self._live and unread > 4 * _CHUNK):
            return []
        self._position = max(0, size - 2048)
        self._lines.finish()
        amount = f"{format_size(unread)} of " if unread > 0 else ""
        return [f"[{amount}output skipped here; see {self._path}]"]
