"""What isorun itself costs, for benchmark.py: for each job, at scale, and to start."""

from __future__ import annotations

import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from bench_timing import ISORUN, row, scratch, spread, timed

_EMPTY = "def train(job):\n    pass\n"
_TRAINING = """
import time
def train(job):
    for epoch in range(15):
        end = time.monotonic() + 1
        while time.monotonic() < end:
            pass
        print("epoch", epoch)
        job.report(epoch, loss=1 / (epoch + 1))
"""
_FLOOD = """
import os, time
def train(job):
    began = time.monotonic()
    if job.fold == 0:
        block = (b"x" * 127 + b"\\n") * 512
        with open(job.params["sink"] or "/dev/stdout", "ab", buffering=0) as sink:
            for _ in range(2**30 // len(block)):
                sink.write(block)
    else:
        sum(range(30_000_000))
    return {"seconds": time.monotonic() - began}
"""
_NIGHTLY_WORKER = """
def train(job):
    (job.dir / "model").write_text("model")
def predict(model_dir, data):
    return [float(line) for line in open(data)]
def evaluate(predictions, data):
    return {"accuracy": 1.0}
"""
_NIGHTLY = """
worker = "w.py"
data = "d.csv"
gate = {holdout = "h.csv", maximize = "accuracy"}
publish = {path = "live"}
"""


def _empty_jobs(count: int) -> list[str]:
    """Arguments for `count` jobs of w.py: trials of up to 100 folds."""
    folds = min(count, 100)
    return [
        ISORUN,
        "run",
        "w.py",
        "--name",
        "r",
        "--folds",
        str(folds),
        "-p",
        f"n={','.join(map(str, range(count // folds)))}",
    ]


def per_job(repeats: int) -> None:
    for name, header, many, limit in (
        ("", "", 500, 20),
        (", TensorFlow preloaded", "import tensorflow\n", 300, 50),
    ):
        costs = []
        for _ in range(repeats):
            with scratch() as folder:
                (folder / "w.py").write_text(header + _EMPTY)
                document = json.loads(timed([*_empty_jobs(many), "--jobs", "1", "--json"], folder)[1])
            starts = [job["attempts"][0]["started"] for trial in document["trials"] for job in trial["jobs"]]
            costs.append((max(starts) - min(starts)) / (many - 1) * 1000)
        row(
            f"each further empty job{name}",
            f"{spread(costs)} ms",
            f"at most {limit} ms",
            median(costs) <= limit,
        )


class _Watched(NamedTuple):
    seconds: float
    # The parent's resident bytes, open descriptors and CPU seconds, with the time of each look.
    looks: list[tuple[int, int, float, float]]


def _watch(command: list[str], folder: Path) -> _Watched:
    began, looks = time.perf_counter(), []
    parent = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while parent.poll() is None:
        with suppress(psutil.Error):
            looks.append(
                (parent.memory_info().rss, parent.num_fds(), sum(parent.cpu_times()[:2]), time.perf_counter())
            )
            parent.wait(0.25)
    return _Watched(time.perf_counter() - began, looks)


def at_scale(repeats: int) -> None:
    runs: dict[int, list[_Watched]] = {1000: [], 10_000: []}
    shows = []
    for _ in range(repeats):
        for count, watched in runs.items():
            with scratch() as folder:
                (folder / "w.py").write_text(_EMPTY)
                watched.append(_watch(_empty_jobs(count), folder))
                shows.append(timed([ISORUN, "show", "r"], folder)[0])
    small, large = (median(run.seconds for run in watched) for watched in runs.values())
    row(
        "10,000 empty jobs against 1,000",
        f"{large:.1f} s / {small:.1f} s = {large / small:.1f}x",
        "at most 11x",
        large <= 11 * small,
    )
    memory = max(look[0] for run in runs[10_000] for look in run.looks) / 2**20
    row("the parent's peak memory over 10,000", f"{memory:.0f} MiB", "under 150 MiB", memory < 150)
    counts = [look[1] for look in runs[10_000][0].looks]
    tenth = len(counts) // 10
    early, late = median(counts[tenth : 2 * tenth]), median(counts[-2 * tenth : -tenth])
    row("its descriptors, early and late", f"{early:.0f} and {late:.0f}", "flat", late <= early + 1)
    row("`show` of 10,000 jobs", f"{spread(shows[1::2], 2)} s", "under 1 s", median(shows[1::2]) < 1)


def while_training(repeats: int) -> None:
    shares = []
    floods: list[list[float]] = []
    plain: list[list[float]] = []
    for _ in range(repeats):
        with scratch() as folder:
            (folder / "w.py").write_text(_TRAINING)
            looks = _watch([ISORUN, "run", "w.py", "--folds", "2"], folder).looks
            first, last = looks[6], looks[-6]
            shares.append(100 * (last[2] - first[2]) / (last[3] - first[3]))
            (folder / "w.py").write_text(_FLOOD)
            for sink, seconds in (("null", floods), ("file", plain)):
                line = [ISORUN, "run", "w.py", "--folds", "2", "-p", f"sink={sink}", "--json"]
                jobs = json.loads(timed(line, folder)[1])["trials"][0]["jobs"]
                seconds.append([job["metrics"]["seconds"] for job in jobs])
    row("the parent's CPU while jobs train", f"{spread(shares)} % of a core", "under 2 %", median(shares) < 2)
    for index, name in enumerate(("printing 1 GiB, against a plain file", "its neighbour meanwhile")):
        loud, calm = (median(pair[index] for pair in seconds) for seconds in (floods, plain))
        row(name, f"{loud:.2f} s against {calm:.2f} s", "no stall (1.5x)", loud <= 1.5 * calm)


def start_up(repeats: int) -> None:
    with scratch() as folder:
        for name, text in (
            ("w.py", _NIGHTLY_WORKER),
            ("n.toml", _NIGHTLY),
            ("d.csv", "1\n2\n"),
            ("h.csv", "3\n4\n"),
        ):
            (folder / name).write_text(text)
        timed([ISORUN, "retrain", "n.toml"], folder)
        for name, words in (("`isorun --help`", ["--help"]), ("a retrain that skips", ["retrain", "n.toml"])):
            seconds = [timed([ISORUN, *words], folder)[0] for _ in range(3 * repeats)]
            row(name, f"{spread(seconds, 2)} s", "at most 0.3 s", median(seconds) <= 0.3)
