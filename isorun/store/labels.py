"""A run's tags and note. They lie beside the ledger, so that they can be changed while the run goes on."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from isorun.errors import StoreError, UsageError
from isorun.store.folders import RunFolder
from isorun.system import atomic
from isorun.system.lock import Lock

_FILE = "labels.json"
_MAX_TAG = 100
_MAX_NOTE = 10_000


class Labels(NamedTuple):
    tags: list[str]
    note: str | None = None


def check(tags: Sequence[str], note: str | None) -> None:
    for tag in tags:
        if not (isinstance(tag, str) and tag.isprintable() and 0 < len(tag.strip()) == len(tag) <= _MAX_TAG):
            raise UsageError(
                f"{str(tag)[:60]!r} cannot be a tag. Give up to {_MAX_TAG} printable characters."
            )
    if note is not None and not (isinstance(note, str) and len(note) <= _MAX_NOTE):
        raise UsageError(f"A note is text of up to {_MAX_NOTE:,} characters.")


def read(folder: RunFolder) -> Labels:
    try:
        stored = json.loads((folder.path / _FILE).read_bytes())
        return Labels(list(map(str, stored["tags"])), stored["note"])
    except FileNotFoundError:
        return Labels([])
    except (ValueError, KeyError, TypeError):
        raise StoreError(f"{folder.path / _FILE} is damaged. Delete it, and tag the run again.") from None


def change(
    folder: RunFolder,
    add: Sequence[str] = (),
    remove: Sequence[str] = (),
    note: str | None = None,
) -> Labels:
    """An empty note removes the note."""
    check(add, note)
    if not (add or remove or note is not None):
        return read(folder)
    with Lock(folder.path / "labels.lock", f"The tags of {folder.name}"):
        old = read(folder)
        tags = [tag for tag in dict.fromkeys([*old.tags, *add]) if tag not in remove]
        new = Labels(tags, old.note if note is None else note or None)
        atomic.write_text(folder.path / _FILE, json.dumps(new._asdict()) + "\n")
    return new
