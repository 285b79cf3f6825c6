"""Runs isorun and its peers in turn on the same work, and prints medians of whole-command time.

The peers are no dependencies of isorun. Ray Tune needs: pip install "ray[tune]"
Run it on an otherwise idle machine; all of it takes about an hour on two cores.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import bench_overhead
import bench_peers
from bench_timing import ISORUN, row, scratch, spread, timed

_WORK = Path(__file__).absolute().with_name("bench_work.py")
_PEERS = [sys.executable, _WORK.with_name("bench_peers.py")]


class Rival(NamedTuple):
    name: str
    # How many times faster than it isorun should be.
    target: float


_EXEC = {"exec": Rival("isorun --start exec", 2.8)}
_REFERENCE = {
    "ray": Rival("Ray Tune, default", 3.5),
    "interpreters": Rival("a new interpreter for each job", 3),
    **_EXEC,
    "optuna": Rival("Optuna's loop with clear_session()", 1.6),
    "ray-reuse": Rival("Ray Tune, reused actors", 1.25),
    "joblib": Rival("joblib", 1 / 1.05),
    "fork": Rival("a bare fork loop", 1 / 1.05),
}
_JIT = {"joblib": Rival("joblib", 1 / 0.85)}


def _available(runner: str) -> bool:
    if runner.startswith("ray") and not all(map(importlib.util.find_spec, ("ray", "fsspec"))):
        row(runner, 'skipped: pip install "ray[tune]"')
        return False
    return True


def _twenty_jobs(runner: str, jit: bool) -> tuple[float, frozenset[str]]:
    """Seconds, and the hashes of the trained weights."""
    with scratch() as folder:
        command = [*_PEERS, runner, folder, int(jit)]
        if runner in ("isorun", "exec"):
            grid = ["--folds", "5", "-p", "repeat=0,1,2,3", "-p", f"jit={json.dumps(jit)}"]
            command = [ISORUN, "run", _WORK, *grid, "--start", "exec" if runner == "exec" else "auto"]
        seconds = timed(command, folder)[0]
        hashes = [path.read_text() for path in folder.rglob("weights.sha256")]
    if len(hashes) != bench_peers.JOBS:
        sys.exit(f"{runner} saved {len(hashes)} models, not {bench_peers.JOBS}.")
    return seconds, frozenset(hashes)


def _race(rivals: dict[str, Rival], jit: bool, repeats: int) -> None:
    runners = ["isorun", *filter(_available, rivals)]
    rounds = [{runner: _twenty_jobs(runner, jit) for runner in runners} for _ in range(repeats)]
    seconds = {runner: [results[runner][0] for results in rounds] for runner in runners}
    row("isorun", f"{spread(seconds['isorun'])} s")
    for runner in runners[1:]:
        name, target = rivals[runner]
        speed = median(seconds[runner]) / median(seconds["isorun"])
        ratio, goal = f"{speed:.2f}x faster", f"{target:g}x faster"
        if target < 1 or jit:
            ratio, goal = f"{1 / speed:.2f}x its time", f"at most {1 / target:.2f}x"
        row(name, f"{spread(seconds[runner])} s: {ratio}", goal, speed >= target)
    # Optuna's loop has more threads, which changes the weights.
    weights = {results[runner][1] for results in rounds for runner in runners if runner != "optuna"}
    row(
        "weights, with one thread a job",
        "identical" if len(weights) == 1 else "differ",
        "identical",
        len(weights) == 1,
    )


def _one_search(runner: str, seed: int) -> tuple[float, float]:
    with scratch() as folder:
        if runner != "isorun":
            seconds, output = timed([*_PEERS, runner, folder, seed], folder)
            return seconds, float(output.split()[-1])
        space = [
            "-p",
            "lr=log:{}..{}".format(*bench_peers.LR),
            "-p",
            "units=int:log:{}..{}".format(*bench_peers.UNITS),
        ]
        options = ["--folds", 5, "--trials", bench_peers.TRIALS, "--maximize", "val_accuracy", "--seed", seed]
        seconds, output = timed([ISORUN, "search", f"{_WORK}:tune", *space, *options, "--json"], folder)
    document = json.loads(output)
    return seconds, document["trials"][document["best"]]["metrics"]["val_accuracy"]["mean"]


def _search(repeats: int) -> None:
    names = {
        "isorun": "isorun search",
        "optuna-search": "Optuna, median pruner, a process a core",
        "ray-search": "Ray Tune, ASHA, reused actors",
    }
    runners = list(filter(_available, names))
    rounds = [{runner: _one_search(runner, seed) for runner in runners} for seed in range(repeats)]
    for runner in runners:
        seconds, scores = zip(*(results[runner] for results in rounds), strict=True)
        row(names[runner], f"{spread(seconds)} s", f"best {spread(scores, 4)}")


_PARTS: dict[str, tuple[str, Callable[[int], None]]] = {
    "start": ("20 small Keras jobs, forked and not", lambda repeats: _race(_EXEC, False, repeats)),
    "peers": ("20 small Keras jobs", lambda repeats: _race(_REFERENCE, False, repeats)),
    "jit": ("The same with jit_compile=True", lambda repeats: _race(_JIT, True, repeats)),
    "search": ("30 trials of 5 folds with pruning, a seed for each repeat", _search),
    "jobs": ("The fixed cost of a job, on one slot", bench_overhead.per_job),
    "scale": ("Many jobs", bench_overhead.at_scale),
    "parent": ("While jobs run", bench_overhead.while_training),
    "quick": ("Start-up", bench_overhead.start_up),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"{', '.join(_PARTS)}; default: all but start, which is part of peers",
    )
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.repeats < 1 or set(arguments.parts) - _PARTS.keys():
        parser.error(f"give --repeats from 1 up, and parts from: {', '.join(_PARTS)}")
    # An installed isorun has its bytecode. Without this, a clone would compile itself at each start.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(f"{bench_peers.CORES} cores; median (lowest-highest) of {arguments.repeats}")
    for part in arguments.parts or list(_PARTS)[1:]:
        title, measure = _PARTS[part]
        print(f"\n{title}", flush=True)
        measure(arguments.repeats)


if __name__ == "__main__":
    main()
