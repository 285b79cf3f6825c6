"""Turns an image file, whatever its format and colour mode, into upright RGB pixels of one size."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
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
class Tones:
    """How a folder's deep and transparent images become 8-bit RGB."""

    ranges: dict[str, list[float]] = field(default_factory=dict)
    """The values of black and white in images of whole numbers, "I", and of floats, "F"."""
    background: int = 255

    def as_rgb(self, image: Image.Image) -> Image.Image:
        if kind := depth(image):  # Pillow would clip these at 255.
            values = deep_values(image)
            black, white = self.ranges.get(kind) or (0, usual_white(kind, values.max()))
            pixels = ((values.clip(black, white) - black) * (255 / (white - black))).round().astype(np.uint8)
            outside = kind not in self.ranges or values.max() < black or values.min() > white
            if outside and np.ptp(pixels) <= 1 and np.ptp(values) > 0:
                raise ValueError(
                    f"its values, from {values.min():g} to {values.max():g}, are all one grey on the scale "
                    f"of the training images, from {black:g} to {white:g} (save it as those were)"
                )
            image = Image.fromarray(pixels)
        if has_alpha(image):
            ground = Image.new("RGBA", image.size, (self.background,) * 3)
            image = Image.alpha_composite(ground, image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")


@dataclass(frozen=True)
class Decoder:
    size: int
    resize: str = "stretch"
    tones: Tones = field(default_factory=Tones)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 3

    def read(self, paths: Sequence[Path]) -> tuple[Pixels, list[str]]:
        """Each file's pixels, and why it cannot be read: "" if it can."""
        pixels = np.zeros((len(paths), *self.shape), np.uint8)

        def fill(row: int) -> None:
            pixels[row] = self.scale(load(paths[row], 2 * self.size))

        return pixels, for_each(paths, fill)

    def scale(self, image: Image.Image) -> Pixels:
        image, box = self.tones.as_rgb(image), (self.size, self.size)
        if self.resize == "crop":
            return np.asarray(ImageOps.fit(image, box, Image.Resampling.BILINEAR))
        if self.resize == "stretch":
            return np.asarray(image.resize(box, Image.Resampling.BILINEAR))
        width, height = (max(1, round(side * self.size / max(image.size))) for side in image.size)
        canvas = Image.new("RGB", box)
        corner = (self.size - width) // 2, (self.size - height) // 2
        canvas.paste(image.resize((width, height), Image.Resampling.BILINEAR), corner)
        return np.asarray(canvas)


def for_each(paths: Sequence[Path], work: Callable[[int], None]) -> list[str]:
    """Call `work` with each file's position, in threads. Returns why each failed: "" if it did not."""

    def attempt(row: int) -> str:
        try:
            work(row)
        except MemoryError:
            raise
        except Exception as error:  # A damaged file can make Pillow raise nearly anything.
            return _reason(paths[row], error)
        return ""

    Image.init()
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(attempt, range(len(paths))))


def load(path: Path, side: int) -> Image.Image:
    """Upright. A JPEG is decoded at a fraction of its size, if that leaves it `side` pixels each way."""
    if not path.is_file():
        raise OSError("it is a broken link, or no ordinary file")
    with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
        image.draft(None, (side, side))
        image.load()
        with suppress(Exception):  # Damaged EXIF data leaves the picture itself usable.
            ImageOps.exif_transpose(image, in_place=True)
        return image


def depth(image: Image.Image) -> str | None:
    """I or F, for an image of more than 8 bits."""
    return image.mode[0] if image.mode[0] in "IF" else None


def deep_values(image: Image.Image) -> NDArray[np.float32]:
    return np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)


def usual_white(kind: str, highest: float) -> float:
    return 65535 if kind == "I" else 1 if highest <= 1 else 255


def has_alpha(image: Image.Image) -> bool:
    return image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info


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
