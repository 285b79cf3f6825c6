"""Files and folders as a stream of small chunks, with a checksum over all of it."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

CHUNK = 4 << 20
# What a piece costs beside its data, so that a chunk of empty files is bounded too.
_OVERHEAD = 2048
_NEVER_SENT = frozenset({".env", ".git", ".venv", "__pycache__"})
_RUN_MARKER = "ledger.sqlite"


class Piece(NamedTuple):
    # "folder", "link", "file" (its start), "data", "close", or "end" (which holds the checksum).
    kind: str
    name: str = ""
    data: bytes = b""
    mode: int = 0
    modified: int = 0

    def head(self) -> bytes:
        return repr((self.kind, self.name, len(self.data), self.mode, self.modified)).encode()


def pack(sources: dict[str, str], inputs: bool = False) -> Iterator[list[Piece]]:
    """The chunks of each source, under its name.

    With `inputs`, links are followed, and what no job should read, such as .git and runs, is left out.
    """
    checksum = hashlib.sha256()
    chunk: list[Piece] = []
    size = 0
    for name, source in sources.items():
        for piece in _pieces(name, source, inputs, ()):
            if chunk and size + len(piece.data) > CHUNK + _OVERHEAD:
                yield chunk
                chunk, size = [], 0
            checksum.update(piece.head())
            checksum.update(piece.data)
            chunk.append(piece)
            size += len(piece.data) + _OVERHEAD
    yield [*chunk, Piece("end", data=checksum.digest())]


def _pieces(name: str, path: str, inputs: bool, above: tuple[tuple[int, int], ...]) -> Iterator[Piece]:
    if not (os.path.exists(path) if inputs else os.path.lexists(path)):
        return
    facts = os.stat(path, follow_symlinks=inputs)
    if stat.S_ISLNK(facts.st_mode):
        yield Piece("link", name, os.fsencode(os.readlink(path)))
    elif stat.S_ISREG(facts.st_mode):
        yield Piece("file", name)
        with open(path, "rb") as file:
            while data := file.read(CHUNK):
                yield Piece("data", data=data)
        yield Piece("close", name, mode=facts.st_mode & 0o777, modified=facts.st_mtime_ns)
    elif stat.S_ISDIR(facts.st_mode) and (identity := (facts.st_dev, facts.st_ino)) not in above:
        entries = set(os.listdir(path))
        if inputs and above and _RUN_MARKER in entries:
            return
        yield Piece("folder", name)
        for entry in sorted(entries - _NEVER_SENT if inputs else entries):
            yield from _pieces(f"{name}/{entry}", os.path.join(path, entry), inputs, (*above, identity))


class Unpacker:
    """Writes chunks under `root`. Each file appears by rename, so that a reader never sees half of it.

    A link's target loses `prefix`, the folder in which the sender mirrors this machine's paths.
    Without one, `root` is such a mirror, and a link to something in it leads to that copy.
    """

    def __init__(self, root: str, prefix: str = "") -> None:
        self._root, self._prefix = root, prefix
        self._checksum = hashlib.sha256()
        self._file: BinaryIO | None = None
        self._links: list[Piece] = []

    def feed(self, chunk: list[Piece]) -> bool:
        """Whether the stream has ended, and is verified."""
        for piece in chunk:
            if piece.kind == "end":
                self._finish(piece.data)
                return True
            self._checksum.update(piece.head())
            self._checksum.update(piece.data)
            self._write(piece)
        return False

    def close(self) -> None:
        if self._file:
            file, self._file = self._file, None
            file.close()

    def _write(self, piece: Piece) -> None:
        if piece.kind == "folder":
            self._path(piece.name).mkdir(parents=True, exist_ok=True)
        elif piece.kind == "link":
            self._links.append(piece)
        elif piece.kind == "file":
            path = self._path(piece.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = open(path.with_name(f".arriving-{os.urandom(6).hex()}"), "xb")  # noqa: SIM115
        elif self._file is None:
            raise _damaged()
        elif piece.kind == "data":
            self._file.write(piece.data)
        else:
            draft = self._file.name
            self.close()
            os.chmod(draft, piece.mode | 0o600)
            # Clocks differ, and a file from the future would pass for a new checkpoint.
            os.utime(draft, ns=(min(piece.modified, time.time_ns()),) * 2)
            os.replace(draft, self._path(piece.name))

    def _finish(self, checksum: bytes) -> None:
        if checksum != self._checksum.digest():
            raise _damaged()
        # Links come last, and into real folders only, so that nothing is written through one.
        places = [self._path(link.name) for link in self._links]
        if not set(places).isdisjoint(parent for place in places for parent in place.parents):
            raise _damaged()
        for place, link in zip(places, self._links, strict=True):
            target = os.fsdecode(link.data).removeprefix(self._prefix)
            mirrored = not self._prefix and target.startswith("/") and os.path.lexists(self._root + target)
            place.symlink_to(self._root + target if mirrored else target)

    def _path(self, name: str) -> Path:
        if name.startswith("/") or ".." in name.split("/"):
            raise _damaged()
        return Path(self._root, name)


def _damaged() -> OSError:
    return OSError(errno.EBADMSG, "the files were damaged on the way")
