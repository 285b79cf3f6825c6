"""Sends files and folders as a tar stream, cut into small chunks, with a checksum over all of it.

`tarfile` reads and writes a blocking file, while chunks travel one call at a time. So on each side
it runs in a thread, at the other end of a pipe.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import stat
import tarfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

CHUNK = 4 << 20
_BUFFER = 64 << 10
_NEVER_SENT = frozenset({".env", ".git", ".venv", "__pycache__"})
_RUN_MARKER = "ledger.sqlite"


class Chunk(NamedTuple):
    data: bytes
    # Set on the last chunk: the SHA-256 of the whole stream.
    checksum: bytes | None = None


def pack(sources: dict[str, str], inputs: bool = False) -> Iterator[Chunk]:
    """Yield the chunks of an archive that holds each source path under its name.

    With `inputs`, symbolic links are followed, and .env, .git, stored runs and the like are left out.
    """

    def write(stream: BinaryIO) -> None:
        with tarfile.open(fileobj=stream, mode="w|", bufsize=_BUFFER) as archive:
            for name, source in sources.items():
                _add(archive, name, source, inputs, ())

    checksum = hashlib.sha256()
    reader, writer = os.pipe()
    with open(reader, "rb") as stream:
        written = _in_thread(write, open(writer, "wb"))  # noqa: SIM115
        while len(data := stream.read(CHUNK)) == CHUNK:
            checksum.update(data)
            yield Chunk(data)
    written.result()
    checksum.update(data)
    yield Chunk(data, checksum.digest())


def _add(archive: tarfile.TarFile, name: str, path: str, inputs: bool, parents: tuple[object, ...]) -> None:
    """Add a path and all below it. `parents` identifies the folders above, which stops a loop of links."""
    if not (os.path.exists(path) if inputs else os.path.lexists(path)):
        return
    status = os.stat(path, follow_symlinks=inputs)
    member = tarfile.TarInfo(name)
    if stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
        archive.addfile(member)
    elif stat.S_ISREG(status.st_mode):
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            member.size, member.mode, member.mtime = status.st_size, status.st_mode & 0o777, status.st_mtime
            archive.addfile(member, file)
    elif stat.S_ISDIR(status.st_mode) and (identity := (status.st_dev, status.st_ino)) not in parents:
        entries = set(os.listdir(path))
        if inputs and parents and _RUN_MARKER in entries:
            return
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
        for entry in sorted(entries - _NEVER_SENT if inputs else entries):
            _add(archive, f"{name}/{entry}", os.path.join(path, entry), inputs, (*parents, identity))


class Unpacker:
    """Extracts chunks under `root`. Each file is renamed into place, so a reader never sees half of it.

    On the driver, `prefix` is the folder in which the node mirrors the driver's paths, and is removed
    from the targets of links. On a node there is no prefix, and a link to a mirrored file leads to its copy.
    """

    def __init__(self, root: str, prefix: str = "") -> None:
        self._root, self._prefix = root, prefix
        self._checksum = hashlib.sha256()
        self._links: dict[Path, str] = {}
        reader, writer = os.pipe()
        self._stream = open(writer, "wb")  # noqa: SIM115
        self._extracted = _in_thread(self._extract, open(reader, "rb"))  # noqa: SIM115

    def feed(self, chunk: Chunk) -> bool:
        """Return True once the last chunk is extracted and verified. Raises OSError on any failure."""
        self._checksum.update(chunk.data)
        # The thread closes the pipe after an error, which is raised below.
        with suppress(BrokenPipeError):
            self._stream.write(chunk.data)
        if chunk.checksum is not None or self._extracted.done():
            self.close()
            self._extracted.result()
        if chunk.checksum is None:
            return False
        if chunk.checksum != self._checksum.digest():
            raise _damaged()
        self._make_links()
        return True

    def close(self) -> None:
        """Stop extracting, and wait until nothing more is written."""
        with suppress(BrokenPipeError):
            self._stream.close()
        self._extracted.exception()

    def _extract(self, stream: BinaryIO) -> None:
        try:
            with tarfile.open(fileobj=stream, mode="r|", bufsize=_BUFFER) as archive:
                for member in archive:
                    self._extract_member(archive, member)
        except tarfile.TarError:
            raise _damaged() from None
        while stream.read(_BUFFER):
            pass

    def _extract_member(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        if member.name.startswith("/") or ".." in member.name.split("/"):
            raise _damaged()
        path = Path(self._root, member.name)
        if member.isdir():
            path.mkdir(parents=True, exist_ok=True)
        elif member.issym():
            self._links[path] = member.linkname
        elif content := archive.extractfile(member):
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".arriving-{os.urandom(6).hex()}")
            with open(draft, "xb") as file:
                shutil.copyfileobj(content, file)
            os.chmod(draft, member.mode & 0o777 | 0o600)
            # Clocks differ between machines, and a file from the future would pass for a new checkpoint.
            os.utime(draft, (min(member.mtime, time.time()),) * 2)
            os.replace(draft, path)

    def _make_links(self) -> None:
        """Links are made last, and only in real folders, so that nothing is written through one."""
        if not self._links.keys().isdisjoint(parent for path in self._links for parent in path.parents):
            raise _damaged()
        for path, linked in self._links.items():
            target = linked.removeprefix(self._prefix)
            mirrored = not self._prefix and target.startswith("/") and os.path.lexists(self._root + target)
            path.symlink_to(self._root + target if mirrored else target)


def _in_thread(work: Callable[[BinaryIO], None], stream: BinaryIO) -> Future[None]:
    """Run `work(stream)` and close the stream. The thread is a daemon, as a transfer may be abandoned."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            with stream:
                work(stream)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    return future


def _damaged() -> OSError:
    return OSError(errno.EBADMSG, "the files were damaged on the way")
