"""The CPU time of one small Keras job on each installed backend, and the part spent before its worker starts.

Usage: python scripts/benchmarks/backends.py [BACKEND...]
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import median

FOLDS = 3
WORKER = """
import time
import keras
import numpy as np

def train(job):
    before = time.process_time()
    x = np.random.rand(256, 8)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, x.sum(1), epochs=3, verbose=0, callbacks=job.callbacks())
    return {"before": before, "total": time.process_time()}
"""


def measure(backend: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "w.py").write_text(WORKER)
        command = [sys.executable, "-m", "isorun", "run", "w.py", f"--folds={FOLDS}", "--threads=1", "--json"]
        environment = {**os.environ, "KERAS_BACKEND": backend}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    jobs = [job["metrics"] for job in json.loads(done.stdout)["trials"][0]["jobs"]]
    return median(job["before"] for job in jobs), median(job["total"] for job in jobs)


if __name__ == "__main__":
    for name in sys.argv[1:] or filter(find_spec, ("tensorflow", "jax", "torch")):
        before, total = measure(name)
        print(f"{name}: {total:.2f} CPU seconds for a job, {before:.2f} of them before its worker starts")
