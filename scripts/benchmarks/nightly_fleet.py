"""What a fleet costs: a night on which nothing has changed, and the memory of a night on which all has.

python scripts/benchmarks/nightly_fleet.py            fleets of 20 and 200 models
python scripts/benchmarks/nightly_fleet.py --quick    fleets of 5 and 20
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import psutil

WORKER = """
def train(job):
    rows = [line.split(",") for line in job.data.read_text().splitlines()[1:]]
    (job.dir / "slope").write_text(str(sum(float(r[3]) for r in rows) / sum(float(r[2]) for r in rows)))
"""
FILE = 'worker = "train.py"\ndata = "sales.csv"\n[fleet]\nby = "shop"\n'
DAYS = 365


class Night(NamedTuple):
    seconds: float
    cpu: float
    # The peak of the isorun process, in MiB, and the most files that it had open.
    memory: float
    files: int


def export(folder: Path, shops: int) -> None:
    draw = random.Random(0)
    rows = (
        f"{date(2024, 1, 1) + timedelta(days=day)},{shop},{draw.randint(80, 160)},{draw.gauss(900, 90):.1f}\n"
        for day in range(DAYS)
        for shop in range(shops)
    )
    (folder / "sales.csv").write_text("date,shop,visitors,sales\n" + "".join(rows))


def night(folder: Path, expected: str, watch: bool = False) -> Night:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-m", "isorun", "retrain", "nightly.toml", "--quiet", "--json"]
    started, before, memory, files = time.perf_counter(), os.times(), 0, 0
    with (
        open(folder / "out.json", "w") as out,
        subprocess.Popen(command, cwd=folder, env=env, stdout=out) as child,
    ):
        while watch and child.poll() is None:
            with suppress(psutil.Error):
                process = psutil.Process(child.pid)
                memory, files = max(memory, process.memory_info().rss), max(files, process.num_fds())
            time.sleep(0.05)
    seconds, after = time.perf_counter() - started, os.times()
    assert {model["decision"] for model in json.loads((folder / "out.json").read_text())["models"]} == {
        expected
    }
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Night(seconds, cpu, memory / 2**20, files)


def lengthen_histories(folder: Path) -> None:
    """As after a year of nightly decisions."""
    for path in folder.glob("live/*.versions/history.json"):
        history = json.loads(path.read_text())
        path.write_text(json.dumps(history | {"entries": history["entries"][-1:] * DAYS}))


def report(label: str, folder: Path) -> None:
    nights = [night(folder, "unchanged") for _ in range(3)]
    seconds, cpu = (statistics.median(each[index] for each in nights) for index in (0, 1))
    print(f"  unchanged, {label}: {seconds:.2f} s, {cpu:.2f} s of CPU", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--models", type=int, nargs="+", default=[20, 200])
    given = parser.parse_args()
    for shops in (5, 20) if given.quick else given.models:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "train.py").write_text(WORKER)
            (folder / "nightly.toml").write_text(FILE)
            export(folder, shops)
            first = night(folder, "promoted", watch=True)
            print(f"{shops} models of {DAYS} rows")
            print(f"  all trained: {first.seconds:.1f} s, {first.cpu:.1f} s of CPU")
            print(f"  isorun's peak: {first.memory:.0f} MiB, {first.files} open files", flush=True)
            report("one decision each", folder)
            lengthen_histories(folder)
            report(f"{DAYS} decisions each", folder)
            (folder / "nightly.toml").write_text(FILE + '[publish]\nprometheus = "fleet.prom"\n')
            report("and with a Prometheus file", folder)


if __name__ == "__main__":
    main()
