"""Compares searches on LCBench: accuracy points gained over a random configuration, against epochs trained.

    python scripts/benchmarks/search_lcbench.py FOLDER [--seeds 8] [--methods isorun,optuna-tpe]

FOLDER holds model.onnx and tasks.json. Each search is kept in the --cache file and not run again.
It needs onnxruntime; optuna-gp needs torch, syne-tune needs syne-tune, and --chart needs matplotlib.
optuna-gp is far quicker with greenlet installed and OMP_NUM_THREADS=1.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from lcbench_peers import optuna_search, syne_tune_search
from lcbench_task import EPOCHS, SPACE, Task, random_median, task_codes

BUDGETS = (5, 10, 20, 40)


def isorun_search(task: Task, seed: int, **options: Any) -> None:
    from search_in_memory import InMemorySearch

    space = {
        name: f"{'int:' * whole}{'log:' * log}{low}..{high}"
        for name, (low, high, log, whole) in SPACE.items()
    }
    search = InMemorySearch(space, seed=seed, maximize="accuracy", trials=300, **options)
    while task.has_budget and search.run_job(lambda params, _: ({"accuracy": a} for a in task.train(params))):
        pass


class Method(NamedTuple):
    label: str
    search: Callable[[Task, int], None]
    trainings: int


METHODS = {
    "isorun": Method("isorun", isorun_search, 40),
    "isorun-unpruned": Method("isorun, --pruner none", partial(isorun_search, pruner="none"), 40),
    "optuna-gp": Method("Optuna, GPSampler", partial(optuna_search, sampler="GPSampler"), 40),
    "syne-tune": Method("Syne Tune, ASHA", partial(syne_tune_search, method="ASHA"), 40),
    "optuna-hyperband": Method(
        "Optuna, TPE and Hyperband", partial(optuna_search, sampler="TPESampler", hyperband=True), 40
    ),
    "optuna-tpe": Method("Optuna, TPE", partial(optuna_search, sampler="TPESampler"), 40),
    "random": Method("Random", partial(optuna_search, sampler="RandomSampler"), 40),
}


class Cache:
    """A file of JSON lines, each a key and its value."""

    def __init__(self, path: Path) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self._values = dict(map(json.loads, lines))

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self._values:
            self._values[key] = compute()
            with self._path.open("a") as file:
                print(json.dumps([key, self._values[key]]), file=file)
        return self._values[key]


def finished_trials(method: Method, folder: Path, code: int, seed: int) -> list[tuple[int, float]]:
    task = Task(folder, code, method.trainings)
    method.search(task, seed)
    return task.finished


def gains(name: str, options: argparse.Namespace, cache: Cache) -> Any:
    """The gain by seed, task and number of trainings. Before any trial has finished, it is 0."""
    method, codes = METHODS[name], list(task_codes(options.folder).values())[: options.tasks]
    table = np.zeros((options.seeds, len(codes), method.trainings))
    for seed, index in np.ndindex(table.shape[:2]):
        code = codes[index]
        median = cache.get(f"median/{code}", partial(random_median, options.folder, code))
        # No two tasks share their first draws.
        search = partial(finished_trials, method, options.folder, code, 1000 * seed + code)
        finished = cache.get(f"{name}/{method.trainings}/{code}/{seed}", search)
        for budget in range(method.trainings):
            scores = [accuracy for epochs, accuracy in finished if epochs <= (budget + 1) * EPOCHS]
            table[seed, index, budget] = max(scores, default=median) - median
    return table


def cell(table: Any, budget: int) -> str:
    """The mean over tasks and seeds, and its standard error over seeds for these tasks."""
    if budget > table.shape[2]:
        return ""
    values = table[:, :, budget - 1]
    error = np.sqrt(values.var(axis=0, ddof=1).mean() / values.size) if len(values) > 1 else None
    return f"{values.mean():.1f}" + ("" if error is None else f" ± {error:.1f}")


def draw(tables: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name, table in tables.items():
        budgets = np.arange(BUDGETS[0], table.shape[2] + 1)
        width = 2.6 if name == "isorun" else 1.4
        axes.plot(budgets, table.mean(axis=(0, 1))[budgets - 1], label=METHODS[name].label, linewidth=width)
    axes.set(xscale="log", xlabel="Epochs trained, in whole trainings", ylabel="Accuracy points gained")
    axes.set_xticks(BUDGETS, map(str, BUDGETS))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare searches on LCBench.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--tasks", type=int, help="Only the first N tasks.")
    parser.add_argument("--methods", default=",".join(METHODS), help="Default: %(default)s")
    parser.add_argument("--cache", type=Path, default=Path("lcbench.jsonl"))
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    cache, tables = Cache(options.cache), {}
    print(f"| Trainings | {' | '.join(map(str, BUDGETS))} |\n|{'---|' * (1 + len(BUDGETS))}")
    for name in options.methods.split(","):
        tables[name] = gains(name, options, cache)
        cells = " | ".join(cell(tables[name], budget) for budget in BUDGETS)
        print(f"| {METHODS[name].label} | {cells} |", flush=True)
    if options.chart:
        draw(tables, options.chart)


if __name__ == "__main__":
    main()
