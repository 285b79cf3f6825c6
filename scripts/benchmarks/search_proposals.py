"""Measures how long the Gaussian process takes to propose a trial, and the memory that it needs.

    python scripts/benchmarks/search_proposals.py

The earlier trials are random, on five folds of ten parameters. The hard case has two objectives and a
requirement, and a tenth of its trials have failed. Times are CPU time, the slowest of five proposals.
"""

from __future__ import annotations

import random
import resource
import time
from dataclasses import replace
from typing import Any

from search_in_memory import InMemorySearch

from isorun.core.records import Metrics, Params, Status
from isorun.plans.search.plan import SearchPlan

SPACE = {**{f"x{index}": "0..1" for index in range(8)}, "units": "int:log:8..512", "kind": ["a", "b", "c"]}
CASES: dict[str, dict[str, Any]] = {
    "One objective": {},
    "The hard case": {"more_objectives": [["size", False]], "require": ["latency<=20"]},
}


def train(params: Params, fold: int) -> list[Metrics]:
    loss = sum((params[f"x{index}"] - 0.3) ** 2 for index in range(8)) + 8 / params["units"]
    return [
        {"loss": loss + random.gauss(fold, 0.02), "size": params["units"], "latency": params["units"] / 9}
    ]


def slowest_proposal(trials: int, options: dict[str, Any]) -> float:
    search: Any = InMemorySearch(SPACE, minimize="loss", folds=5, sampler="qmc", trials=trials, **options)
    while search.run_job(train):
        pass
    for trial in search.trials[::10] if options else ():
        trial.status = Status.FAILED
    search.settings = replace(search.settings, sampler="gp", trials=trials + 5)
    search.plan, seconds = SearchPlan(search), list[float]()
    while True:
        start = time.process_time()
        if not search.run_job(train):
            return max(seconds)
        seconds.append(time.process_time() - start)


def main() -> None:
    random.seed(0)
    print("| Search | After 100 trials | After 1,000 |\n|---|---|---|")
    for label, options in CASES.items():
        cells = " | ".join(f"{slowest_proposal(trials, options):.2f} s" for trials in (100, 1000))
        print(f"| {label} | {cells} |", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
