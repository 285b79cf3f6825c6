"""Turns an image file, whatever its format and colour mode, into upright RGB pixels of one size."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from .messages import ImageError, quote
from .shared import counted, listed

RESIZES = ("stretch", "crop", "pad")

# Pillow reads more, some of it by running other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "PPM", "JPEG2000")
_THREADS = min(8, os.cpu_count() or 1)

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Decoder:
    size: int
    resize: str = "stretch"

    def __post_init__(self) -> None:
        Image.init()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 3

    def read(self, paths: Sequence[Path]) -> tuple[Pixels, list[str]]:
        """Each file's pixels, and why it cannot be read: "" if it can."""
        pixels = np.zeros((len(paths), *self.shape), np.uint8)

        def fill(row: int) -> str:
            try:
                pixels[row] = self._decode(paths[row])
            except MemoryError:
                raise
            except Exception as error:  # A damaged file can make Pillow raise nearly anything.
                return _reason(paths[row], error)
            return ""

        with ThreadPoolExecutor(_THREADS) as pool:
            return pixels, list(pool.map(fill, range(len(paths))))

    def scale(self, image: Image.Image) -> Pixels:
        image, box = _as_rgb(image), (self.size, self.size)
        if self.resize == "crop":
            return np.asarray(ImageOps.fit(image, box, Image.Resampling.BILINEAR))
        if self.resize == "stretch":
            return np.asarray(image.resize(box, Image.Resampling.BILINEAR))
        width, height = (max(1, round(side * self.size / max(image.size))) for side in image.size)
        canvas = Image.new("RGB", box)
        corner = (self.size - width) // 2, (self.size - height) // 2
        canvas.paste(image.resize((width, height), Image.Resampling.BILINEAR), corner)
        return np.asarray(canvas)

    def _decode(self, path: Path) -> Pixels:
        if not path.is_file():
            raise OSError("it is a broken link, or no ordinary file")
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            image.draft(None, (2 * self.size, 2 * self.size))  # A JPEG is decoded at a fraction of its size.
            image.load()
            with suppress(Exception):  # Damaged EXIF data leaves the picture itself usable.
                ImageOps.exif_transpose(image, in_place=True)
            return self.scale(image)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow would clip these at 255.
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values.clip(0, white) * (255 / white)).round().astype(np.uint8))
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _reason(path: Path, error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        if not path.stat().st_size:
            return "the file is empty"
        return "it is damaged, or in a format that cannot be read (convert it to JPEG or PNG)"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__)[:200]


def report(root: Path, faults: Mapping[str, str], skip: bool) -> str:
    """A note on the files that cannot be read or, unless they are to be skipped, an error."""
    names = listed((f"{quote(name)}: {reason}" for name, reason in faults.items()), 20, "\n  ")
    text = f"{counted(len(faults), 'image')} in {quote(root)} cannot be read"
    if not skip:
        raise ImageError(f"{text}:\n  {names}\nReplace or remove them, or train with -p unreadable=skip.")
    return f"left out, {text}:\n  {names}"
