"""Reads the user's files without costing the calling program its locks on them.

Closing any descriptor of a file drops all the POSIX locks that the process has on it. A notebook's open
SQLite database would then lose the rows that it commits. So another process reads a file that is open here.
"""

from __future__ import annotations

import errno
import os
import shutil
import subprocess
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from typing import cast


def held() -> set[tuple[int, int]]:
    """The device and inode of each file that this process has open."""
    found = set()
    for descriptor in os.listdir("/dev/fd"):
        with suppress(OSError):
            found.add(((facts := os.fstat(int(descriptor))).st_dev, facts.st_ino))
    return found


@contextmanager
def reading(path: str, open_here: Container[tuple[int, int]]) -> Iterator[BufferedReader]:
    """For reading the file to its end. `open_here` is from `held`."""
    if ((facts := os.stat(path)).st_dev, facts.st_ino) not in open_here:
        with open(path, "rb") as file:
            yield file
        return
    with subprocess.Popen(["cat", "--", path], stdout=subprocess.PIPE) as reader:
        yield cast(BufferedReader, reader.stdout)
    if reader.returncode:
        raise OSError(errno.EIO, os.strerror(errno.EIO), path)


def copy(source: str, target: str | os.PathLike[str]) -> None:
    with reading(source, held()) as file, open(target, "wb") as made:
        shutil.copyfileobj(file, made)
