"""How much memory a job's processes hold.

Only anonymous and shared memory counts: pages of mapped files are dropped by the kernel on demand.
A tree counts as the sum of its proportional shares (PSS), and never as less than its largest member.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import NamedTuple

_MAX_SAMPLES = 200
_SHARE_INTERVAL = 2.0


class Resident(NamedTuple):
    own: int
    files: int


def _kilobytes(path: str, names: tuple[bytes, ...]) -> list[int]:
    """The named fields of a /proc file in bytes, or nothing if any is missing."""
    with suppress(OSError, IndexError), open(path, "rb", buffering=0) as source:
        text = source.read(8192)
        return [int(text.split(b"\n" + name)[1].split(None, 1)[0]) * 1024 for name in names]
    return []


def resident(pid: int) -> Resident:
    if fields := _kilobytes(f"/proc/{pid}/status", (b"RssAnon:", b"RssShmem:", b"RssFile:")):
        return Resident(fields[0] + fields[1], fields[2])
    if sys.platform == "linux":
        return Resident(sum(_kilobytes(f"/proc/{pid}/status", (b"VmRSS:",))), 0)
    import psutil

    with suppress(psutil.Error):
        return Resident(psutil.Process(pid).memory_info().rss, 0)
    return Resident(0, 0)


class Meter:
    """Polls the cheap counters, and corrects them for shared pages with the costly one."""

    def __init__(self, cap: int | None) -> None:
        self._cap = cap
        self._shared: dict[int, int] = {}
        self._shared_at = 0.0
        self._gap = 0.0
        self.each: dict[int, int] = {}
        self.current = 0
        self.peak = 0
        self.files = 0
        self.samples: list[list[float]] = []

    @property
    def over_cap(self) -> bool:
        return self._cap is not None and self.current > self._cap

    def measure(self, pids: list[int], seconds: float) -> None:
        sizes = {pid: resident(pid) for pid in pids}
        self.each = {pid: size.own for pid, size in sizes.items() if size.own}
        if not self.each:
            return
        self.files = max(self.files, *(size.files for size in sizes.values()))
        self._total()
        if len(self.each) > 1 and (
            self.over_cap
            or self._shared.keys() != self.each.keys()
            or seconds - self._shared_at > _SHARE_INTERVAL
        ):
            self._find_shared(seconds)
            self._total()
        self.peak = max(self.peak, self.current)
        self._record(seconds)

    def _total(self) -> None:
        shares = sum(max(0, size - self._shared.get(pid, 0)) for pid, size in self.each.items())
        self.current = max(shares, *self.each.values())

    def _find_shared(self, seconds: float) -> None:
        self._shared, self._shared_at = {}, seconds
        for pid, size in self.each.items():
            path = f"/proc/{pid}/smaps_rollup"
            share = _kilobytes(path, (b"Pss_Anon:", b"Pss_Shmem:")) or _kilobytes(path, (b"Pss:",))
            # A process that has just ended has no share, and must not count in full.
            self._shared[pid] = max(0, size - (sum(share) if share else resident(pid).own))

    def _record(self, seconds: float) -> None:
        if self.samples and seconds - self.samples[-1][0] < max(self._gap, 0.2):
            self.samples[-1][1] = max(self.samples[-1][1], self.current)
            return
        self.samples.append([round(seconds, 2), self.current])
        if len(self.samples) >= _MAX_SAMPLES:
            pairs = zip(self.samples[::2], self.samples[1::2], strict=True)
            self.samples = [[first[0], max(first[1], second[1])] for first, second in pairs]
            self._gap = seconds / len(self.samples)
