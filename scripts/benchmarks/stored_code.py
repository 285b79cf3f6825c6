"""What keeping the code and watching the files adds, against another checkout.

Usage: python scripts/benchmarks/stored_code.py OTHER_PYTHON [PAIRS] [modules | empty | images]...
OTHER_PYTHON has an isorun from before version 0.2.0. The two sides take turns, and each figure is the
median of the pairs' differences, with its quartiles, in elapsed time and in the CPU time of all processes.

The time to decode 100,000 images varies by more than 3% from one process to the next. So what watching them
adds is measured on a job that only reads them, and set against the time of one that decodes them too.
"""

from __future__ import annotations

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image

_JOBS = 100
_FUNCTION = (
    "def f{0}(x):\n    '''Module {1}.'''\n    y = [x + n for n in range({0})]\n    return sum(y)\n\n\n"
)
_IMAGES = """
import time
from pathlib import Path
from PIL import Image

def train(job):
    began = time.perf_counter()
    for path in Path("images").rglob("*.jpg"):
        with Image.open(path) if job.params["decode"] else open(path, "rb") as image:
            image.load() if job.params["decode"] else image.read()
    Path("seconds.log").write_text(str(time.perf_counter() - began))
"""


def _seconds(python: str, folder: Path, *arguments: str) -> np.ndarray:
    """Elapsed and CPU time. Each run gets a new store, so that nothing is stored already."""
    with tempfile.TemporaryDirectory() as store:
        command = [python, "-P", "-m", "isorun", "run", "w.py", *arguments, "--jobs=1", "--quiet"]
        began = time.perf_counter()
        with subprocess.Popen([*command, "--store", store], cwd=folder) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"The run in {folder} failed under {python}.")
        return np.array([time.perf_counter() - began, usage.ru_utime + usage.ru_stime])


def _in_turns(measure: Callable[[str], np.ndarray], sides: list[str], pairs: int) -> np.ndarray:
    """Indexed by pair, side and kind of time. Each side goes first in every other pair."""
    orders = [1 if number % 2 else -1 for number in range(pairs)]
    return np.array([[measure(python) for python in sides[::order]][::order] for order in orders])


def _show(title: str, before: Iterable[float], added: Iterable[float], digits: int) -> None:
    low, middle, high = (f"{each:+.{digits}f}" for each in np.percentile(list(added), [25, 50, 75]))
    print(f"{title}: {np.median(list(before)):.{digits}f} before, {middle} now ({low} to {high})", flush=True)


def _show_both(title: str, found: np.ndarray, digits: int) -> None:
    for kind, name in enumerate(("elapsed", "CPU")):
        _show(f"{title}, {name}", found[:, 0, kind], found[:, 1, kind] - found[:, 0, kind], digits)


def modules(top: Path, sides: list[str], pairs: int) -> None:
    (top / "many/parts").mkdir(parents=True)
    for number in range(500):
        text = "".join(_FUNCTION.format(each, number) for each in range(10))
        (top / f"many/parts/m{number}.py").write_text(text)
    imports = "".join(f"import parts.m{number}\n" for number in range(500))
    (top / "many/w.py").write_text(imports + "def train(job): pass\n")
    _seconds(sides[0], top / "many")  # This writes the bytecode.
    found = _in_turns(lambda python: _seconds(python, top / "many") - _seconds(python, top), sides, pairs)
    _show_both("500 modules, seconds more than one module", found, 2)


def empty(top: Path, sides: list[str], pairs: int) -> None:
    def each(python: str) -> np.ndarray:
        more = _seconds(python, top, f"--folds={_JOBS + 1}") - _seconds(python, top)
        return np.asarray(more / _JOBS * 1000)

    _show_both("An empty job, milliseconds", _in_turns(each, sides, pairs), 1)


def _write_images(folder: Path, side: int) -> None:
    pixels = np.random.default_rng(0).integers(0, 255, (8, 8, 3), dtype="uint8")
    Image.fromarray(pixels).resize((side, side)).save(picture := io.BytesIO(), "JPEG")
    for number in range(100_000):
        (part := folder / f"images/{number % 100}").mkdir(parents=True, exist_ok=True)
        (part / f"{number}.jpg").write_bytes(picture.getvalue())
    os.sync()


def images(top: Path, sides: list[str], pairs: int) -> None:
    def seconds(python: str, decode: int = 0) -> np.ndarray:
        """The command's elapsed and CPU time, and the job's own."""
        whole = _seconds(python, photos, "-p", f"decode={decode}") - _seconds(python, top)
        return np.append(whole, float((photos / "seconds.log").read_text()))

    (photos := top / "photos").mkdir()
    (photos / "w.py").write_text(_IMAGES)
    for side in (128, 224):
        _write_images(photos, side)
        job, found = seconds(sides[0], 1), _in_turns(seconds, sides, pairs)
        _show_both(title := f"Reading 100,000 images of {side} by {side}, seconds", found, 2)
        _show(f"{title}, within the job", found[:, 0, 2], found[:, 1, 2] - found[:, 0, 2], 2)
        whole, _, within = np.median(found[:, 1] - found[:, 0], axis=0) / job * 100
        print(
            f"Decoding takes {job[0]:.1f} s, of which that is {whole:.1f}%, and {within:.1f}% within the job"
        )


def main(other: str, pairs: str = "9", *names: str) -> None:
    parts = {part.__name__: part for part in (modules, empty, images)}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in names or parts:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "w.py").write_text("def train(job): pass\n")
            for python in (sides := [other, sys.executable]):
                _seconds(python, Path(scratch))
            parts[name](Path(scratch), sides, int(pairs))


if __name__ == "__main__":
    main(*sys.argv[1:])
