"""What keeping the code and watching the files adds, in CPU time of all processes, against another checkout.

Usage: python scripts/benchmarks/stored_code.py OTHER_PYTHON [REPEATS]
OTHER_PYTHON has an isorun from before version 0.2.0. Each figure is the least of the repeats.
"""

from __future__ import annotations

import io
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

_FUNCTION = (
    "def f{0}(x):\n    '''Module {1}.'''\n    y = [x + n for n in range({0})]\n    return sum(y)\n\n\n"
)
_IMAGES = """
from pathlib import Path
from PIL import Image

def train(job):
    for path in Path("images").rglob("*.jpg"):
        with Image.open(path) as image:
            image.load()
"""


def _cpu(python: str, folder: Path, *arguments: str) -> float:
    """Each run gets a new store, so that nothing is stored already."""
    with tempfile.TemporaryDirectory() as store:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [
            python,
            "-P",
            "-m",
            "isorun",
            "run",
            *arguments,
            "--jobs",
            "1",
            "--store",
            store,
            "--quiet",
        ]
        subprocess.run(command, cwd=folder, check=True)
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


def _projects(top: Path) -> None:
    for name in ("empty", "modules/parts", "photos"):
        (top / name).mkdir(parents=True)
    (top / "empty/w.py").write_text("def train(job): pass\n")
    for number in range(500):
        text = "".join(_FUNCTION.format(each, number) for each in range(10))
        (top / f"modules/parts/m{number}.py").write_text(text)
    imports = "".join(f"import parts.m{number}\n" for number in range(500))
    (top / "modules/w.py").write_text(imports + "def train(job): pass\n")
    (top / "photos/w.py").write_text(_IMAGES)
    pixels = np.random.default_rng(0).integers(0, 255, (8, 8, 3), dtype="uint8")
    Image.fromarray(pixels).resize((128, 128)).save(picture := io.BytesIO(), "JPEG")
    for number in range(100_000):
        (folder := top / f"photos/images/{number % 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(picture.getvalue())


def main(other: str, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        _projects(top := Path(scratch))

        def both(project: str, *arguments: str) -> np.ndarray:
            pairs = [
                [_cpu(python, top / project, "w.py", *arguments) for python in (other, sys.executable)]
                for _ in range(repeats)
            ]
            return np.array(np.min(pairs, axis=0))

        one = both("empty")
        print(
            "500 modules, seconds more than one module: {:.2f} before, {:.2f} now".format(
                *both("modules") - one
            )
        )
        each = (both("empty", "--folds", "201") - one) / 200 * 1000
        print("An empty job, milliseconds: {:.1f} before, {:.1f} now".format(*each), flush=True)
        print(
            "100,000 images of 128 by 128, seconds: {:.1f} before, {:.1f} now".format(*both("photos") - one)
        )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 3)
