"""Copies that are never more open than their sources."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def take_mode(source: str | Path, target: str | Path) -> None:
    """If the copy cannot have the source's group, its own group gets what everybody else gets."""
    facts = os.stat(source)
    mode = facts.st_mode & 0o777 | (0o700 if os.path.isdir(target) else 0o600)
    if (mode >> 3) & ~mode & 0o7 and os.stat(target).st_gid != facts.st_gid:
        try:
            os.chown(target, -1, facts.st_gid)
        except OSError:
            mode &= 0o707 | (mode & 0o7) << 3
    with suppress(PermissionError):  # Some disks have no modes.
        os.chmod(target, mode)


def copy_file(source: str | Path, target: str | Path) -> None:
    Path(target).touch(0o600)
    shutil.copyfile(source, target)
    take_mode(source, target)


def link_file(source: str | Path, target: str | Path) -> None:
    """A hard link where the disk allows one, and otherwise a copy."""
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        copy_file(source, target)


def copy_tree(
    source: str | Path,
    target: str | Path,
    left_out: Callable[[str], bool] = lambda _: False,
    copy: Callable[[str, str], None] = copy_file,
) -> None:
    """Copy a file or a folder, following links. Bytecode, pipes and broken links are left out.

    The first error ends it, where `shutil.copytree` would go on and collect one for each file.
    """
    if not os.path.isdir(source):
        copy(str(source), str(target))
        return
    Path(target).mkdir(0o700, exist_ok=True)
    for name in os.listdir(source):
        path = os.path.join(source, name)
        if name != "__pycache__" and (os.path.isfile(path) or os.path.isdir(path)) and not left_out(path):
            copy_tree(path, os.path.join(target, name), left_out, copy)
    take_mode(source, target)
