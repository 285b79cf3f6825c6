"""Measures what default pruning saves and what it costs, against `--pruner none`.

    python scripts/benchmarks/pruning_study.py [--seeds 5] [--trials 30] [--jobs 2]

Each seed runs the same search twice: a small scikit-learn network on the digits data, on five folds, over a
space with good regions and with ones that learn nothing. This file is also the worker. It exits with 1
if pruning trains more than 55% of the folds, or loses more than one standard error, on average.
"""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import sys
import tempfile
import warnings
from statistics import fmean
from typing import Any, NamedTuple

SPACE = ["lr=log:1e-5..1", "alpha=log:1e-6..100", "units=int:log:4..128"]
FOLDS = 5
TARGET = 0.55


def train(job: Any) -> dict[str, float]:
    from sklearn.datasets import load_digits
    from sklearn.neural_network import MLPClassifier

    x, y = load_digits(return_X_y=True)
    fit, val = job.split(len(y), stratify=y)
    model = MLPClassifier(
        [job.params["units"]],
        alpha=job.params["alpha"],
        learning_rate_init=job.params["lr"],
        batch_size=128,
        max_iter=10,
        random_state=job.seed,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(x[fit] / 16, y[fit])
    return {"val_accuracy": model.score(x[val] / 16, y[val])}


class Figures(NamedTuple):
    # Every fold that was started, also those that were stopped halfway.
    folds: int
    best: float
    error: float


def search(seed: int, pruner: list[str], options: argparse.Namespace) -> Figures:
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, "-m", "isorun", "search", __file__, "--json", "--quiet", "--store", store]
        command += [f"--param={parameter}" for parameter in SPACE]
        command += [f"--folds={FOLDS}", f"--trials={options.trials}", f"--jobs={options.jobs}", "--threads=1"]
        command += [f"--seed={seed}", "--sampler=tpe", "--maximize=val_accuracy", *pruner]
        run = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    score = run["trials"][run["best"]]["metrics"]["val_accuracy"]
    started = sum(bool(job["attempts"]) for trial in run["trials"] for job in trial["jobs"])
    return Figures(started, score["mean"], score["std"] / math.sqrt(FOLDS))


def row(label: object, *pairs: tuple[Figures, Figures]) -> tuple[float, float]:
    """Print the mean of these searches. Returns the share of folds, and the loss in standard errors."""
    full, pruned = (
        [fmean(column) for column in zip(*side, strict=True)] for side in zip(*pairs, strict=True)
    )
    share, loss = pruned[0] / full[0], (full[1] - pruned[1]) / full[2]
    folds = f"{pruned[0]:g} of {full[0]:g} ({share:.0%})"
    print(
        f"| {label} | {folds} | {full[1]:.4f} ± {full[2]:.4f} | {pruned[1]:.4f} | {loss:+.2f} |", flush=True
    )
    return share, loss


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare default pruning with --pruner none.")
    for name, default in (("--seeds", 5), ("--trials", 30), ("--jobs", 2)):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    print(
        "| Seed | Folds trained | Unpruned best ± standard error | Pruned best | Loss, in standard errors |"
    )
    print("|---|---|---|---|---|")
    pairs = []
    for seed in range(options.seeds):
        pairs.append((search(seed, ["--pruner=none"], options), search(seed, [], options)))
        row(seed, pairs[-1])
    share, loss = row("Mean", *pairs)
    return 0 if share <= TARGET and loss <= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
