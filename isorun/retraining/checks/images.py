"""Opens a sample of a folder's images, since a broken one has a name and a size like any other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from isorun.retraining.checks.newest import unlikely
from isorun.retraining.checks.settings import Checks, Failure
from isorun.retraining.checks.whole import share

_SAMPLE = 200
_FAULTS = {"unreadable": "cannot be opened", "blank": "are of one colour"}


def _fault(path: str) -> str | None:
    from PIL import Image

    try:
        with Image.open(path) as image:
            image.draft(None, (64, 64))
            pixels = np.asarray(image if image.mode[0] in "IF" else image.convert("RGBA"))
    except Exception:  # Each decoder has errors of its own.
        return "unreadable"
    return "blank" if (pixels == pixels[0, 0]).all() else None


def _opened(paths: Sequence[str]) -> list[tuple[str, str | None]]:
    return [(path, _fault(path)) for path in paths[:: -(-len(paths) // _SAMPLE)]] if paths else []


def examine(
    images: Sequence[tuple[int, str]], before: dict[str, Any] | None, checks: Checks
) -> tuple[dict[str, Any], list[Failure]]:
    """`images` are times and paths, oldest first. Return their part of the profile, and what has failed."""
    opened = _opened([path for _, path in images])
    now = {fault: sum(found == fault for _, found in opened) / len(opened) for fault in _FAULTS}
    failures: list[Failure] = []
    if before:
        new = _opened([path for time, path in images if time > before["newest"]])
        failures = [*_compare(new, "new images", before, checks), *_compare(opened, "images", before, checks)]
    return now | {"newest": images[-1][0]}, failures


def _compare(
    opened: list[tuple[str, str | None]], which: str, before: dict[str, Any], checks: Checks
) -> Iterator[Failure]:
    for fault, words in _FAULTS.items():
        bad, usual = [path for path, found in opened if found == fault], before[fault]
        is_many = len(bad) > max(1, (usual + checks.max_missing / 2) * len(opened))
        if is_many and unlikely(np.array(len(bad), float), len(opened), usual + 0.002):
            figures = f"{len(bad)} of {len(opened)} sampled {which} {words}, against {share(usual)} before"
            yield Failure("images", None, f"{figures}, such as {bad[0]!r}")
