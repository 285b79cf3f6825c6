"""Measures `isorun.Executor` and `isorun.isolate` beside the same work without them.

python scripts/benchmarks/isolation.py [calls] [passes] [array] [optuna] [tuner] [--quick] [--xla]

Each measurement runs in a new interpreter. Needs `pip install keras-tuner tensorboard pebble`.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from statistics import median
from typing import Any

from bench_timing import row, scratch, spread, timed

WORK = str(Path(__file__).with_name("isolation_work.py"))
POOLS = {
    "executor": "isorun.Executor",
    "loop": "A pass of isorun.isolate",
    "call": "isorun.call",
    "standard": "ProcessPoolExecutor(max_tasks_per_child=1)",
    "pebble": "Pebble ProcessPool(max_tasks=1), fork",
}


def measure(*arguments: object) -> dict[str, Any]:
    with scratch() as folder:
        seconds, output = timed([sys.executable, WORK, *arguments], folder)
    return {"seconds": seconds, **json.loads(output.splitlines()[-1])}


def calls(quick: bool) -> None:
    for tensorflow in ("none", "caller", "child"):
        where = {
            "none": "no TensorFlow",
            "caller": "TensorFlow in the caller",
            "child": "the function uses it",
        }
        print(f"Each further empty call, one at a time: {where[tensorflow]}")
        for pool, name in POOLS.items():
            # The standard pool starts a new interpreter for each call, which imports the script again.
            count = 2 if pool == "standard" and tensorflow != "none" else 30 if quick else 100
            if not (quick and tensorflow != "none" and pool in ("call", "standard")):
                row(name, f"{measure('calls', pool, tensorflow, count)['milliseconds']:.1f} ms")


def passes(quick: bool) -> None:
    print("An empty pass against an empty Executor call, in turns; milliseconds")
    for tensorflow, where in (("none", "No TensorFlow"), ("child", "The function uses TensorFlow")):
        rounds = [
            [measure("calls", pool, tensorflow, 40)["milliseconds"] for pool in ("executor", "loop")]
            for _ in range(1 if quick or tensorflow == "child" else 3)
        ]
        executor, loop = (median(one[n] for one in rounds) for n in (0, 1))
        row(where, f"{loop:.0f} against {executor:.0f}", "at most 50 more", loop - executor <= 50)
    print("Five passes that each sum a 1 GiB array")
    found = measure("reading_passes")
    row("The caller wrote", f"{found['written'] / 2**30:.3f} GiB, to {found['files']} file")
    row("The largest reply", f"{found['reply']:,} bytes")
    row("The loop", f"{found['first']:.1f} s to the first pass, then {found['further']:.2f} s each")


def array(quick: bool) -> None:
    print("An Optuna study of 50 trials that each sum a 1 GiB array")
    found = measure("array")
    row(
        "Files that the array was written to", f"{found['files']}, {found['written'] / 2**30:.2f} GiB written"
    )
    row("A child's own memory, at most", f"{found['child'] >> 20} MiB")
    row("The study", f"{found['study']:.1f} s")


def searches(library: str, quick: bool, xla: bool) -> None:
    trials = 8 if quick else 20
    print(
        f"{library}: {trials} small Keras trials; seconds for the script, and MiB at its 2nd and last trial"
    )
    ways = ("plain", "jobs=2") if quick or xla else ("plain", "jobs=2", "isolated")
    rounds = [
        {way: measure(library, way, trials, xla) for way in ways} for _ in range(1 if quick or xla else 3)
    ]
    for way in ways:
        runs = [one[way] for one in rounds]
        early, late = (median(run["memory"][index] for run in runs) / 2**20 for index in (1, -1))
        row(way, f"{spread([run['seconds'] for run in runs])} s", f"{early:.0f} to {late:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["calls", "passes", "array", "optuna", "tuner"])
    parser.add_argument("--quick", action="store_true", help="Fewer calls and trials, and one round.")
    parser.add_argument("--xla", action="store_true", help="Compile the models, as on a GPU. One round.")
    given = parser.parse_args()
    for part in given.parts:
        if part in ("optuna", "tuner"):
            searches(part, given.quick, given.xla)
        else:
            {"calls": calls, "passes": passes, "array": array}[part](given.quick)


if __name__ == "__main__":
    main()
