"""What a folder's images show as a whole: their range of values, near-copies, and blanks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .decoding import Pixels, Tones, deep_values, depth, for_each, has_alpha, load, usual_white
from .messages import ImageError, Progress
from .shared import linked

SIDE = 16

Rows = NDArray[np.int64]

_SAMPLE = 500
_BLOCK = 1000
_WINDOW = 10_000
_LEAST_CORRELATION = 0.85
# A copy is this much nearer than the image's other close neighbours are. Digits or X-rays are all alike.
_NEARER = 0.2
# Drawings of which one pattern of rows and columns explains this much, such as bars, agree by chance.
_PLAIN = 0.9


def tones(paths: Sequence[Path]) -> Tones:
    """From a sample or, if that has deep images, from all. Unreadable files are reported when decoded."""
    found = _tones(paths[:: 1 + len(paths) // _SAMPLE])
    return _tones(paths) if found.ranges and len(paths) >= _SAMPLE else found


def _tones(paths: Sequence[Path]) -> Tones:
    extents, lightness = defaultdict(list), []

    def measure(row: int) -> None:
        image = load(paths[row], SIDE)
        if kind := depth(image):
            values = deep_values(image)
            low, high = np.quantile(values, (0.001, 0.999))  # A few hot pixels must not darken the rest.
            extents[kind].append((low, high) if low < high else (values.min(), values.max()))
        elif has_alpha(image):
            pixels = np.asarray(image.convert("RGBA"))
            seen = pixels[..., 3] > pixels[..., 3].max() // 2
            if seen.any() and not seen.all():
                lightness.append(pixels[seen, :3].mean())

    for_each(paths, measure)
    ranges = {}
    for kind, pairs in sorted(extents.items()):
        low, high = float(np.min(pairs)), float(np.max(pairs))
        white = usual_white(kind, high)
        usual = low == high or (low >= 0 and high <= white and high - low > white / 2)
        ranges[kind] = [0, white] if usual else [low, high]
    light, dark = (np.count_nonzero(np.abs(np.array(lightness) - end) < 30) for end in (255, 0))
    return Tones(ranges, 255 if light <= len(lightness) / 20 else 128 if dark else 0)


def look(thumbnails: Callable[[Rows], Pixels], y: Rows) -> tuple[Rows, bool]:
    """A number that near-copies share, and whether these are photographs."""
    rows, progress = np.flatnonzero(y >= 0), Progress("Compared", len(y))
    parts = []
    for start in range(0, len(rows), _BLOCK):
        parts.append(thumbnails(rows[start : start + _BLOCK]))
        progress.reached(start + len(parts[-1]))
    pixels = np.concatenate(parts)
    ones, others = _near_copies(pixels, progress)
    copies = linked(len(y), rows[ones], rows[others])
    # A set that holds much of the folder is of images that are merely alike.
    crowded = np.bincount(copies)[copies] > max(5, len(rows) / 5)
    copies[crowded] = len(y) + np.flatnonzero(crowded)
    few = pixels[:: 1 + len(pixels) // _SAMPLE].reshape(-1, SIDE * SIDE, 3).astype(int)
    rich = [len(np.unique(each @ (1, 256, 65536))) > 128 and each.std(axis=0).max() > 12 for each in few]
    return copies.astype(np.int64), bool(np.mean(rich) > 0.5)


def refuse_blanks(read: Callable[[Rows], Pixels], y: Rows, source: str) -> None:
    """Plain colours can be learnt, unless all classes have the same one."""
    rows = np.flatnonzero(y >= 0)
    rows = rows[:: 1 + len(rows) // 32]
    pixels, y = read(rows), y[rows]
    flat = pixels.reshape(len(pixels), -1, 3)
    blank = (np.ptp(flat, axis=1) <= 1).all(axis=1)
    if blank.mean() > 0.5 and len(set(y[blank])) > 1 and not np.ptp(flat[blank, 0], axis=0).any():
        raise ImageError(
            f"Most images in {source} decode to one colour, {tuple(flat[blank][0, 0].tolist())}, whatever "
            "their class, so there is nothing to learn. If they are 16-bit colour images with small values, "
            "scale them up, or save them with 8 bits or in grey."
        )


def _near_copies(pixels: Pixels, progress: Progress) -> tuple[Rows, Rows]:
    """Pairs that may differ in size, quality, brightness, a slight crop or mirroring."""
    grey = pixels.mean(axis=3, dtype=np.float32)
    grey -= grey.mean(axis=(1, 2), keepdims=True)
    sizes = np.linalg.norm(grey, axis=(1, 2))
    # In a large folder, only images are compared that are alike in how their top differs from their bottom.
    order = np.argsort(grey[:, : SIDE // 2].sum(axis=(1, 2)) / sizes.clip(1), kind="stable")
    order = order[sizes[order] > 0]
    grey = grey[order] / sizes[order, None, None]
    if (
        len(grey)
        and np.median(np.linalg.svd(grey[:: 1 + len(grey) // _SAMPLE], compute_uv=False)[:, 0] ** 2) > _PLAIN
    ):
        return order[:0], order[:0]
    plain, mirrored = (each.reshape(len(order), SIDE * SIDE) for each in (grey, grey[:, :, ::-1]))
    pairs = [np.empty((2, 0), np.int64)]
    for start in range(0, len(order), _BLOCK):
        first = max(0, start - _WINDOW)
        window = plain[first : start + _BLOCK + _WINDOW].T
        distances = 1 - np.maximum(*(each[start : start + _BLOCK] @ window for each in (plain, mirrored)))
        neighbour = min(30, distances.shape[1] // 3)
        usual = np.partition(distances, neighbour, axis=1)[:, neighbour, None]
        ones, others = np.nonzero(distances <= np.clip(_NEARER * usual, 1e-6, 1 - _LEAST_CORRELATION))
        pairs.append(order[np.stack([ones + start, others + first])])
        progress.reached(len(pixels))
    ones, others = np.concatenate(pairs, axis=1)
    return ones, others
