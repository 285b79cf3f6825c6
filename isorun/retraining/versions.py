"""A model's versions on disk. `live` is a link into the folder `live.versions` beside it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from isorun.errors import UsageError
from isorun.system import atomic

_VERSION = re.compile(r"v([1-9][0-9]{0,17})")
# Whatever has this prefix is unfinished, and the next holder of the lock deletes it.
_TEMPORARY = ".scrap-"
# What `atomic.replacing` leaves when it is killed.
_STRAY_JSON = re.compile(r"\.[0-9]+-[0-9a-f]{6}\.json")


class VersionFolder:
    def __init__(self, live: Path) -> None:
        self.live = live
        self.folder = live.with_name(live.name + ".versions")
        self.history = self.folder / "history.json"
        self.lock = self.folder / "lock"
        self.draft = self.folder / f"{_TEMPORARY}draft"

    def version(self, number: int) -> Path:
        return self.folder / f"v{number}"

    def numbers(self) -> list[int]:
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return sorted(int(match[1]) for name in names if (match := _VERSION.fullmatch(name)))

    def live_version(self) -> int | None:
        """Refuses a live path that holds anything else, which publishing would destroy."""
        if self.live.is_symlink():
            target = self.live.parent / os.readlink(self.live)
            match = _VERSION.fullmatch(target.name)
            if match and target.parent.resolve() == self.folder.resolve():
                return int(match[1]) if target.is_dir() else None
        elif not self.live.exists() or (self.live.is_dir() and not os.listdir(self.live)):
            return None
        raise UsageError(
            f"{self.live} exists, and is not a link to a version in {self.folder}. "
            "Move it away, or choose another publish.path."
        )

    def create(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot create {self.folder}: {error.strerror}. Give publish.path a writable place."
            ) from None

    def check_links(self) -> None:
        """Refuse, before any training, a file system that has no symbolic links, such as Google Drive's."""
        link = self.folder / f"{_TEMPORARY}link"
        try:
            os.symlink("v1", link)
        except OSError as error:
            if error.errno in atomic.DISK_FULL:
                raise
            raise UsageError(
                f"{self.live} must be a symbolic link, and none can be made in {self.folder}: "
                f"{error.strerror}. Give publish.path a place on a local disk, and copy each version "
                "elsewhere with publish.on_promote."
            ) from None
        _delete(link)

    def remove_leftovers(self) -> None:
        for name in os.listdir(self.folder):
            if name.startswith(_TEMPORARY) or _STRAY_JSON.fullmatch(name):
                _delete(self.folder / name)

    def commit_draft(self, number: int) -> None:
        """Make the draft that version. Any folder of that number is one that no history ever listed."""
        atomic.sync_tree(self.draft)
        self.remove(number)
        os.rename(self.draft, self.version(number))
        atomic.sync(self.folder)

    def point_at(self, number: int) -> None:
        """The one atomic step. The link is relative, so that the two can be moved or mounted together."""
        link = self.folder / f"{_TEMPORARY}link"
        _delete(link)
        os.symlink(f"{self.folder.name}/{self.version(number).name}", link)
        if self.live.is_dir() and not self.live.is_symlink():
            self.live.rmdir()
        os.replace(link, self.live)
        atomic.sync(self.live.parent)

    def remove(self, number: int) -> None:
        """Renamed first, so that a version is never found half deleted."""
        if os.path.lexists(self.version(number)):
            temporary = self.folder / f"{_TEMPORARY}{os.urandom(4).hex()}"
            os.rename(self.version(number), temporary)
            _delete(temporary)

    def retain(self, keep: int, protected: Collection[int | None]) -> None:
        for number in self.numbers()[:-keep]:
            if number not in protected:
                self.remove(number)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(FileNotFoundError):
            path.unlink()
