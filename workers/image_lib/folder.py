"""Finds the images in a folder, and the class that each belongs to."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .messages import ImageError, as_text, quote
from .shared import StrPath, listed

MAX_DEPTH = 32

# HEIC and JPEG XL are here so that they are named as unreadable, rather than passed over.
_IMAGES = re.compile(r"\.(jpe?g|jpe|jfif|a?png|gif|bmp|webp|tiff?|avif|p[bgpn]m|jp2|hei[cf]|jxl)$", re.I)
# Not worth opening. Cameras' raw files begin as a TIFF does, but would be read as their thumbnail.
_OTHERS = re.compile(r"\.(txt|xml|json|csv|md|xmp|npy|dng|nef|cr2|arw|pef|srw)$", re.I)
_SIGNATURES = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}", re.S)
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "isorun-runs"}


@dataclass(frozen=True)
class Folder:
    """Paths are relative to `root`, and in the same order on every machine."""

    root: Path
    images: list[str]
    others: list[str]
    subfolders: list[str]

    @classmethod
    def read(cls, data: StrPath) -> Folder:
        """A folder at any depth, or one file."""
        path = Path(data)
        images: list[str] = []
        others: list[str] = []
        try:
            if path.is_file():
                return cls(path.parent, [path.name], [], [])
            for name, entry in _walk(path, "", (os.path.realpath(path),)):
                (images if _is_image(entry) else others).append(name)
            subfolders = [entry.name for entry in _entries(path) if entry.is_dir()]
        except OSError as error:
            raise ImageError(
                f"Cannot read {quote(error.filename or path)}: {error.strerror}. Check the path."
            ) from None
        if not images:
            found = f", only {listed(map(quote, others))}" if others else ""
            raise ImageError(
                f"{quote(path)} holds no images{found}. Give a folder of JPEG, PNG or similar files."
            )
        return cls(path, images, others, subfolders)


def _entries(folder: StrPath) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in _CLUTTER]
    return sorted(kept, key=lambda entry: (_label(entry.name), entry.name))


def _walk(folder: StrPath, prefix: str, above: tuple[str, ...]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Follows links, except those that lead back to a folder on the way here."""
    if len(above) > MAX_DEPTH + 1:
        raise ImageError(f"{quote(folder)} is more than {MAX_DEPTH} folders deep. Move its images up.")
    for entry in _entries(folder):
        if not os.path.isdir(entry):
            yield prefix + entry.name, entry
        elif (real := os.path.realpath(entry)) not in above:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*above, real))


def _is_image(entry: os.DirEntry[str]) -> bool:
    if _IMAGES.search(entry.name):
        return True
    if _OTHERS.search(entry.name) or not os.path.isfile(entry):
        return False
    with open(entry, "rb") as file:
        return bool(_SIGNATURES.match(file.read(12)))


def _label(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems do not."""
    return unicodedata.normalize("NFC", as_text(name))


def class_of(path: str) -> str | None:
    """The first folder of a relative path. None for an image that lies beside the class folders."""
    folder, slash, _ = path.partition("/")
    return _label(folder) if slash else None
