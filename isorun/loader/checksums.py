"""Records the size and SHA-256 of a model's files, and finds those that are missing or damaged."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# No model is kept in these, and people delete them to save space. They are listed, and never checked.
_RECORDS = (".log", ".md", ".html", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", "oof.npz")


def files_under(folder: str | Path) -> Iterator[str]:
    """Paths within `folder`. Links are not followed, and bytecode is left out."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        inner = parent[len(os.path.join(folder, "")) :]
        yield from (os.path.join(inner, name) for name in sorted(names + links))


def checksums_of(folder: str | Path) -> dict[str, Any]:
    return {name: checksum_of(os.path.join(folder, name)) for name in files_under(folder)}


def checksum_of(path: str | Path) -> dict[str, Any] | None:
    """The file's `size` and `sha256`, or None if it is not to be checked."""
    facts, name = os.lstat(path), os.path.basename(path)
    if (
        name.endswith(_RECORDS)
        or "tfevents" in name
        or not (stat.S_ISREG(facts.st_mode) and os.access(path, os.R_OK))
    ):
        return None
    return {"size": facts.st_size, "sha256": _sha256(str(path))}


def damage_in(folder: str | Path, checksums: Mapping[str, Any], trusted_until: int = 0) -> str | None:
    """The first fault, as "lacks m.npy". A file is not read if it last changed by `trusted_until`, in ns."""
    for name, known in checksums.items():
        if not known:
            continue
        try:
            facts = os.stat(path := os.path.join(folder, name))
            if facts.st_size != known["size"]:
                return f"has {name} with {facts.st_size:,} bytes, where it had {known['size']:,}"
            if facts.st_ctime_ns > trusted_until and _sha256(path) != known["sha256"]:
                return f"has {name} with other content than it had"
        except PermissionError:
            continue  # It is private, which is no damage. Whatever needs it will say so.
        except OSError:
            return f"lacks {name}"
    return None


def version_stamp(folder: Path) -> tuple[int, int] | None:
    """Changes when a published folder is replaced or removed."""
    try:
        facts = os.stat(folder / "manifest.json")
    except OSError:
        return None
    return facts.st_ino, facts.st_mtime_ns


def _sha256(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
