"""The labelled images of a run. Each is decoded once before training, and few are in memory at a time."""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from . import survey
from .decoding import Decoder, Pixels, Tones, report
from .folder import Folder, class_of
from .messages import ImageError, Progress, as_text, quote
from .shared import counted, listed

MAX_CLASSES = 10_000

_SHARD_BYTES = 32 << 20
_SPLIT_NAME = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval)(?![a-z])", re.I)

Rows = NDArray[np.int64]
Cache = Callable[[str, Callable[[], Any]], Any]


@dataclass(frozen=True)
class Dataset:
    """`y` is each image's class number, or -1 if it is left out. `read` gives the pixels of some rows."""

    source: str
    classes: list[str]
    y: Rows
    read: Callable[[Rows], Pixels]
    files: list[str] | None = None
    notes: Sequence[str] = ()
    paths: Sequence[Path] = ()
    tones: Tones = field(default_factory=Tones)
    copies: Rows | None = None
    """A number that near-copies share, if there are any."""
    photographs: bool = False
    digest: str = "digits"
    """Changes with the files, and with how they are decoded."""

    @classmethod
    def digits(cls, decoder: Decoder) -> Dataset:
        from sklearn.datasets import load_digits

        digits = load_digits()
        grey = (digits.images * (255 / 16)).round().astype(np.uint8)

        def read(rows: Rows) -> Pixels:
            if decoder.size == grey.shape[1]:
                return np.asarray(grey[rows, :, :, None].repeat(3, axis=3), np.uint8)
            return np.stack([decoder.scale(Image.fromarray(image)) for image in grey[rows]])

        return cls("scikit-learn's digits", list("0123456789"), digits.target, read)

    @classmethod
    def of_folder(cls, data: Path, decoder: Decoder, cache: Cache, cache_bytes: int, skip: bool) -> Dataset:
        if data.is_file():
            raise ImageError(
                f"{quote(data)} is a file. Give --data a folder with a subfolder of images for each class, "
                "unpacked if it is an archive."
            )
        folder = Folder.read(data)
        files = [name for name in folder.images if "/" in name]
        _check_layout(data, files)
        paths, state = [data / name for name in files], _digest(data, files, None)
        tones = Tones(**json.loads(cache(f"tones-{state}", lambda: json.dumps(asdict(survey.tones(paths))))))
        decoder = replace(decoder, tones=tones)
        shards = _Shards(data, files, decoder, cache, cache_bytes)
        unreadable = [report(data, shards.faults, skip)] if shards.faults else []
        classes = _classes(data, [name for name in files if name not in shards.faults])
        numbers: dict[str | None, int] = {label: number for number, label in enumerate(classes)}
        y = np.array([-1 if name in shards.faults else numbers[class_of(name)] for name in files])
        notes = [*_left_out(folder, classes), *unreadable]
        small = replace(decoder, size=survey.SIDE, resize="stretch")
        # From pixels of their own, so that trials with other sizes get the same folds.
        read = shards.read if small == decoder else lambda rows: small.read([paths[row] for row in rows])[0]
        copies, photographs = cache(f"survey-{state}", lambda: survey.look(read, y))
        if count := len(y) - len(np.unique(copies)):
            notes.append(f"near-copies stay in one fold: {counted(count, 'image')}")
        names, digest = (
            [as_text(name) for name in files],
            hashlib.sha256(f"{state}{decoder}".encode()).hexdigest(),
        )
        return cls(
            quote(data),
            classes,
            y,
            shards.read,
            names,
            notes,
            paths,
            tones,
            copies if count else None,
            photographs,
            digest,
        )

    def groups(self) -> Rows:
        """One for each name of a folder just inside a class's. Any other image is a group by itself."""
        if not self.files or not any(name.count("/") > 1 for name in self.files):
            raise ImageError(
                f"-p group=true needs folders inside the class folders, and {self.source} has none. "
                "Arrange the images as CLASS/GROUP/IMAGE."
            )
        keys = [name.split("/")[1] if name.count("/") > 1 else name for name in self.files]
        return np.unique(keys, return_inverse=True)[1]

    def describe(self) -> str:
        counts = np.bincount(self.y[self.y >= 0])
        classes = (f"{label!r} ({count:,})" for label, count in zip(self.classes, counts, strict=True))
        head = f"Read {self.source}: {counted(int(counts.sum()), 'image')} in {len(counts):,} classes"
        return "\n".join([head, listed(classes, 20), *self.notes]).replace("\n", "\n  ")


class _Shards:
    """Decoded images in the run's cache, as far as it may grow. The rest are checked, and decoded anew."""

    def __init__(self, root: Path, files: list[str], decoder: Decoder, cache: Cache, limit: int) -> None:
        self._root, self._files, self._decoder = root, files, decoder
        each = 3 * decoder.size**2
        self._length = max(1, _SHARD_BYTES // each)
        self._kept: list[Pixels] = []
        self.faults: dict[str, str] = {}
        progress = Progress("Checked", len(files))
        for start in range(0, len(files), self._length):
            names = files[start : start + self._length]
            keep = (start + len(names)) * each <= limit
            key = f"images-{_digest(root, names, (decoder, keep))}"
            pixels, reasons = cache(key, partial(self._decode, names, keep))
            self.faults.update((name, str(why)) for name, why in zip(names, reasons, strict=True) if why)
            if keep:
                self._kept.append(pixels)
            progress.reached(start + len(names))

    def _decode(self, names: list[str], keep: bool) -> tuple[Pixels, NDArray[np.str_]]:
        pixels, reasons = self._decoder.read([self._root / name for name in names])
        return pixels if keep else np.zeros(1, np.uint8), np.array(reasons)

    def read(self, rows: Rows) -> Pixels:
        pixels = np.empty((len(rows), *self._decoder.shape), np.uint8)
        shards, places = np.divmod(rows, self._length)
        cached = shards < len(self._kept)
        for shard in np.unique(shards[cached]):
            pixels[shards == shard] = self._kept[shard][places[shards == shard]]
            _release(self._kept[shard])
        if names := [self._files[row] for row in rows[~cached]]:
            pixels[~cached], reasons = self._decoder.read([self._root / name for name in names])
            for name, reason in zip(names, reasons, strict=True):
                if reason:
                    raise OSError(f"{quote(self._root / name)} changed during training: {reason}")
        return pixels


def _release(array: Any) -> None:
    """Leave a mapped file's pages to the system's cache, so that they do not add up in this process."""
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, mmap.mmap):
        array.madvise(mmap.MADV_DONTNEED)


def _digest(root: Path, names: list[str], options: object) -> str:
    digest = hashlib.sha256(repr((options, names)).encode())
    for name in names:
        with suppress(OSError):
            facts = os.stat(root / name)
            digest.update(f"{facts.st_size} {facts.st_mtime_ns} ".encode())
    return digest.hexdigest()[:24]


def _check_layout(root: Path, files: list[str]) -> None:
    """Refuse a folder that is one level above the classes."""
    tops = sorted({name.partition("/")[0] for name in files})
    nested = sorted({name.partition("/")[0] for name in files if name.count("/") > 1})
    if nested and len(tops) == 1:
        raise ImageError(
            f"{quote(root)} has images in one subfolder only. If the classes are inside that, "
            f"give --data {quote(root / tops[0])}."
        )
    splits = list(filter(_SPLIT_NAME.search, tops))
    training = [name for name in splits if name in nested and "train" in name.lower()]
    if training and len(splits) > max(1, len(tops) / 2):
        raise ImageError(
            f"{quote(root)} is already split into {listed(map(quote, tops))}, which are not classes. "
            f"Give --data {quote(root / training[0])}: isorun makes its own folds."
        )
    _classes(root, files)


def _classes(root: Path, files: list[str]) -> list[str]:
    counts = Counter(filter(None, map(class_of, files)))
    if len(counts) < 2:
        found = f"images of one class only, {next(iter(counts))!r}" if counts else "no subfolder with images"
        raise ImageError(
            f"{quote(root)} has {found}. Training needs two classes or more, each in its own subfolder, "
            "as in cats/1.jpg and dogs/1.jpg."
        )
    if len(counts) > MAX_CLASSES:
        raise ImageError(
            f"{quote(root)} has {len(counts):,} subfolders with images, and the limit is {MAX_CLASSES:,} "
            "classes. Give a folder with one subfolder for each class."
        )
    whole = all(label.isdecimal() for label in counts)
    return sorted(counts, key=lambda label: (int(label) if whole else label.casefold(), label))


def _left_out(folder: Folder, classes: list[str]) -> list[str]:
    known = set(classes)
    kinds = {
        "folders with no images": [name for name in folder.subfolders if class_of(f"{name}/") not in known],
        "images in no class folder": [name for name in folder.images if "/" not in name],
        "files that are not images": folder.others,
    }
    return [f"left out, {kind}: {listed(map(quote, names))}" for kind, names in kinds.items() if names]
