"""The CPU time that isorun adds to each Keras epoch by checksumming weights, beside the epoch's own.

Usage: python scripts/benchmarks/scoring_overhead.py [EPOCHS]
"""

from __future__ import annotations

import sys
import time

import keras
import numpy as np

from isorun.job.frameworks.keras.fit_hooks import FitHooks
from isorun.job.scores.fits import FitLog

REPEATS = 200


def main(epochs: int) -> None:
    x = np.random.default_rng(0).random((1024, 32), dtype="float32")
    for name, widths in (("2 layers of 64", [64] * 2), ("8 layers of 512", [512] * 8)):
        layers = [keras.layers.Dense(width, "relu") for width in widths]
        model = keras.Sequential([keras.Input((32,)), *layers, keras.layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(x, x.sum(1), verbose=0)
        began = time.process_time()
        model.fit(x, x.sum(1), epochs=epochs, verbose=0)
        epoch = (time.process_time() - began) / epochs
        hooks, began = FitHooks(FitLog()), time.process_time()
        for _ in range(REPEATS):
            hooks._sample(model)
        added = (time.process_time() - began) / REPEATS
        print(f"{name}: {1000 * added:.2f} ms on an epoch of {1000 * epoch:.0f} ms ({added / epoch:.1%})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
