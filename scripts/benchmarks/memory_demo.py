"""Trains the same XLA-compiled conv nets in a clear_session() loop and under isorun, and plots memory.

    python scripts/benchmarks/memory_demo.py [--models 15] [--output docs/images/memory.png]

Needs Linux and matplotlib. Both sides are measured alike, from outside: the proportional share (PSS) of
anonymous and shared memory, summed over all their processes, isorun's own included. Under isorun
the later models reuse the code that XLA compiled for the first.
"""

from __future__ import annotations

import argparse
import gc
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

_INTERVAL = 0.05
_SHARES = re.compile(r"^Pss_(?:Anon|Shmem): +(\d+) kB", re.M)
_LOOP = "one process, with clear_session() and gc.collect()"
_ISORUN = "isorun, all its processes together"

# For each model, the MiB in use at each moment of its training.
Samples = list[list[float]]


def train_model(number: int) -> float:
    import keras
    import numpy as np

    keras.utils.set_random_seed(number)
    images = np.random.rand(256, 32, 32, 3).astype("float32")
    labels = np.random.randint(10, size=len(images))
    layers = [keras.Input(images.shape[1:])]
    for filters in (16, 32, 64):
        convolution = keras.layers.Conv2D(filters, 3, padding="same", activation="relu")
        layers += [convolution, keras.layers.BatchNormalization(), keras.layers.MaxPooling2D()]
    model = keras.Sequential([*layers, keras.layers.Flatten(), keras.layers.Dense(10, activation="softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=True)
    return float(model.fit(images, labels, batch_size=32, epochs=2, verbose=0).history["loss"][-1])


def _count_model() -> None:
    with open("finished", "a") as file:
        file.write(".")


def train(job: Any) -> dict[str, float]:
    """The worker that isorun calls."""
    loss = train_model(job.params["model"])
    _count_model()
    return {"loss": loss}


def loop(models: int) -> None:
    import keras

    for number in range(models):
        train_model(number)
        keras.backend.clear_session()
        gc.collect()
        _count_model()


def tree_memory(root: psutil.Process) -> float:
    kilobytes = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(OSError):
                kilobytes += sum(
                    map(int, _SHARES.findall(Path(f"/proc/{process.pid}/smaps_rollup").read_text()))
                )
    return kilobytes / 1024


def watch(command: list[str], models: int) -> Samples:
    samples: Samples = [[] for _ in range(models + 1)]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        (finished := Path(folder, "finished")).touch()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        root = psutil.Process(process.pid)
        while process.poll() is None:
            samples[finished.stat().st_size].append(tree_memory(root))
            time.sleep(_INTERVAL)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{log.read()}\nThe training failed with status {process.returncode}.")
    return samples[:models]


def plot(sides: dict[str, Samples], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    models = len(sides[_LOOP])
    for (label, samples), colour in zip(sides.items(), ("#c8452d", "#1f6fb2"), strict=True):
        x = [number + 0.5 + n / len(sizes) for number, sizes in enumerate(samples) for n in range(len(sizes))]
        axes.plot(x, [size for sizes in samples for size in sizes], color=colour, linewidth=1.6, label=label)
        peak = max(samples[-1])
        axes.text(models + 0.65, peak, f"{peak:.0f} MiB", color=colour, va="center", fontweight="bold")
    axes.set(xlabel="model", ylabel="memory (MiB)", xlim=(0.5, models + 0.5), xticks=range(1, models + 1))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.set_title(f"{models} XLA-compiled conv nets, trained one after another on a CPU", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.legend(loc="upper left", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", type=int, default=15, choices=range(2, 101), metavar="N")
    parser.add_argument("--output", type=Path, default=Path("docs/images/memory.png"))
    parser.add_argument("--loop", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    models, script = arguments.models, os.path.abspath(__file__)
    if arguments.loop:
        loop(models)
        return
    if not importlib.util.find_spec("matplotlib") or not os.path.exists("/proc/self/smaps_rollup"):
        parser.error("this needs Linux, and matplotlib: pip install matplotlib")
    grid = "model=" + ",".join(map(str, range(models)))
    commands = {
        _LOOP: [script, "--loop", "--models", str(models)],
        _ISORUN: ["-m", "isorun", "run", script, "-p", grid, "--jobs", "1", "--store", "runs"],
    }
    sides = {}
    for label, command in commands.items():
        sides[label] = samples = watch([sys.executable, *command], models)
        first, last = max(samples[0]), max(samples[-1])
        growth = (last - first) / (models - 1)
        print(
            f"{label}: peak {first:.0f} MiB for the first model, {last:.0f} for the last, {growth:+.1f} each"
        )
    plot(sides, arguments.output)
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
