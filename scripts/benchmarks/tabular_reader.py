"""What the tabular worker's reader costs, beside pandas.read_csv on the same file.

    python scripts/benchmarks/tabular_reader.py                  # 100,000 and 1,000,000 rows
    python scripts/benchmarks/tabular_reader.py --rows 100000    # quick

The worker's time runs from the path to typed columns, with its checks and warnings. Each reading has a
fresh process. Memory is the process's peak, less what it held after its imports.
"""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import chardet  # noqa: F401 (the reader imports it on first use, and no import is timed)
import numpy as np
import pandas as pd
import psutil
from isorun_workers.tabular_lib.dataset import read_dataset
from isorun_workers.tabular_lib.settings import Settings

SHAPES = ("numbers", "mixed")


def write(path: Path, shape: str, rows: int) -> None:
    """`numbers` has 20 floats. `mixed` has an id, a date, 12 numbers, some with gaps, and 5 categories."""
    random = np.random.default_rng(0)
    if shape == "numbers":
        frame = pd.DataFrame(random.normal(size=(rows, 20)).round(6)).add_prefix("x")
    else:
        frame = pd.DataFrame(random.normal(50, 20, (rows, 8)).round(2)).add_prefix("amount")
        frame.loc[random.random(rows) < 0.05, ["amount0", "amount1"]] = np.nan
        frame["id"] = np.arange(rows) + 100_000
        frame["day"] = np.datetime64("2020-01-01") + random.integers(0, 1500, rows)
        for number in range(4):
            frame[f"count{number}"] = random.poisson(10**number, rows)
        for number, levels in enumerate((2, 5, 12, 50, 1000)):
            frame[f"kind{number}"] = random.choice([f"kind {level}" for level in range(levels)], rows)
    frame.assign(target=random.choice(["yes", "no"], rows)).to_csv(path, index=False)


def read(path: Path, with_pandas: bool) -> tuple[float, float]:
    """CPU seconds and MiB."""
    before, start = psutil.Process().memory_info().rss, time.process_time()
    pd.read_csv(path) if with_pandas else read_dataset(path, Settings())
    seconds, status = time.process_time() - start, Path("/proc/self/status").read_text()
    return seconds, (int(status.partition("VmHWM:")[2].split()[0]) * 1024 - before) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool,
    ):
        path = Path(folder, "table.csv")
        for rows in options.rows:
            for shape in SHAPES:
                pool.apply(write, (path, shape, rows))
                runs = [
                    [pool.apply(read, (path, way)) for way in (True, False)] for _ in range(options.repeats)
                ]
                theirs, ours = np.min(runs, axis=0)
                print(
                    f"{shape}, {rows:,} rows: {ours[0]:.2f} s against {theirs[0]:.2f} s "
                    f"({ours[0] / theirs[0]:.2f} times), {ours[1]:.0f} MiB against {theirs[1]:.0f} MiB "
                    f"({ours[1] / theirs[1]:.2f} times)",
                    flush=True,
                )


if __name__ == "__main__":
    main()
