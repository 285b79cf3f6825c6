"""Times whole commands for benchmark.py, and prints figures beside their targets."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

ISORUN = str(Path(sys.executable).with_name("isorun"))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="isorun-benchmark-") as folder:
        yield Path(folder)


def timed(command: Sequence[object], folder: Path) -> tuple[float, str]:
    """Seconds from start to exit, and standard output."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
        began = time.perf_counter()
        code = subprocess.call(list(map(str, command)), cwd=folder, stdout=output, stderr=errors)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if code:
            sys.exit(f"{command} failed:\n{errors.read()[-3000:]}")
        return seconds, output.read()


def spread(values: Sequence[float], digits: int = 1) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def row(name: str, figure: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"  {name:<46}{figure:<38}{target:<22}{verdict}".rstrip(), flush=True)
