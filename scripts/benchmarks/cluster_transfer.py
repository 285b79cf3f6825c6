"""Brings one big model file back from a Ray cluster, and measures the driver's memory meanwhile.

The driver is two processes: isorun and its gateway to Ray. Their resident sizes are summed, so pages of
Ray's shared object store count too. Exits with 1 if the file differs or the memory grows by 200 MiB.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from isorun.core.units import format_size, parse_size

LIMIT = 200 << 20
WORKER = """
import hashlib, os, time

def train(job):
    digest, block = hashlib.sha256(), os.urandom(1 << 20)
    with open(job.dir / "model.bin", "wb") as model:
        for start in range(0, job.params["size"], len(block)):
            data = (str(start).encode() + block)[: min(len(block), job.params["size"] - start)]
            digest.update(data)
            model.write(data)
    (job.dir / "sha256").write_text(digest.hexdigest())
"""


def driver_memory(pid: int) -> int:
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        return sum(process.memory_info().rss for process in (parent, *parent.children()))
    return 0


def measure(folder: Path, address: str, size: int) -> dict[str, Any]:
    (folder / "big.py").write_text(WORKER)
    run = folder / "store" / "big"
    command = [sys.executable, "-m", "isorun", "run", "big.py", "-p", f"size={size}", "--quiet"]
    process = subprocess.Popen([*command, "--store", "store", "--name", "big", "--ray", address], cwd=folder)
    attempt = run / "attempts" / "trial-0" / "job.1"
    before = peak = 0
    moments = []
    while process.poll() is None:
        memory = driver_memory(process.pid)
        if attempt.exists():
            before, peak = before or memory, max(peak, memory)
        if (attempt / "incoming").exists():
            moments.append(time.monotonic())
        time.sleep(0.01)
    if process.returncode:
        sys.exit(process.returncode)
    job = run / "trial-0" / "job"
    with open(job / "model.bin", "rb") as model:
        intact = hashlib.file_digest(model, "sha256").hexdigest() == (job / "sha256").read_text()
    return {
        "bytes": (job / "model.bin").stat().st_size,
        "intact": intact,
        "before": before,
        "growth": peak - before,
        "seconds": round(moments[-1] - moments[0], 2) if moments else 0,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", default="local", metavar="ADDRESS")
    parser.add_argument("--size", default="1G", type=parse_size)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = measure(Path(folder), options.ray, options.size)
    if options.json:
        print(json.dumps(found))
    else:
        print(
            f"{format_size(found['bytes'])} came back {'intact' if found['intact'] else 'DAMAGED'} in "
            f"{found['seconds']} s. The driver held {format_size(found['before'])} when the job began, "
            f"and grew by {format_size(found['growth'])} at most."
        )
    sys.exit(0 if found["intact"] and found["growth"] < LIMIT else 1)


if __name__ == "__main__":
    main()
