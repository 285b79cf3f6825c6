"""Measures a worker's memory with short trials in a temporary store."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from isorun.api import machine
from isorun.api.runs import open_run, supervise
from isorun.config.order import Order
from isorun.errors import UsageError
from isorun.launch.host import Host
from isorun.model import OUT_OF_MEMORY, Attempt, Params
from isorun.plans.probing import ProbePlan, fitted
from isorun.progress import Observer
from isorun.settings import Settings
from isorun.supervisor.interrupts import Interrupts

_TIMEOUT = 120.0
# Of the free memory. The rest gives the cap, which is polled, time to act.
_USABLE = 0.9
# What a TOML file may say about its real run.
_IGNORED = ("keep", "time_budget", "tensorboard", "maximize", "minimize", "ray")
_SEARCH = ("trials", "sampler", "pruner", "from_run")


def probe(order: Order, max_batch_size: int, observer: Observer, interrupts: Interrupts) -> dict[str, Any]:
    """The document that `isorun probe --json` prints."""
    given = {name: value for name, value in order.given.items() if name not in (*_IGNORED, *_SEARCH)}
    wanted, params = Settings(**given), _one_configuration(given["params"])
    room = int(Host().memory()[0] * _USABLE)
    room = min(room, wanted.total_memory or room)
    limit = min(room, wanted.max_memory or room)
    given |= {"max_memory": limit, "timeout": wanted.timeout or _TIMEOUT, "jobs": 1, "max_failures": 0}
    given |= {"no_backoff": True, "retries": 0, "retry_on": [], "points": [], "params": {}}
    with (
        tempfile.TemporaryDirectory(prefix="isorun-probe-") as store,
        _marked(),
        open_run(Order(given, "probe", store), Observer()) as books,
    ):
        books.observer = observer
        books.plan = plan = ProbePlan(books, params, max_batch_size)
        supervise([books], observer, interrupts)
    return _findings(plan, limit, room, machine.jobs_at_once(replace(wanted, jobs=None)))


def _one_configuration(values: dict[str, Any]) -> Params:
    for name, choices in values.items():
        if not isinstance(choices, list) or len(choices) != 1:
            raise UsageError(
                f"probe measures one configuration, and {name} has several values. "
                f"Give the one that needs most memory, as in -p {name}=VALUE."
            )
    return {name: choices[0] for name, choices in values.items()}


@contextmanager
def _marked() -> Iterator[None]:
    """Children inherit this, and `job.callbacks()` then cuts each fit short."""
    os.environ["ISORUN_PROBE"] = "1"
    try:
        yield
    finally:
        del os.environ["ISORUN_PROBE"]


def _findings(plan: ProbePlan, limit: int, room: int, processors: int | None) -> dict[str, Any]:
    # A real run would train at the first size that fits, too.
    size, peak = next(
        ((size, tried.peak_memory) for size, tried in plan.tried if fitted(tried)), (None, None)
    )
    by_memory = max(1, room // peak) if peak else None
    return {
        "batch_size": size,
        "peak_memory": peak,
        "memory_limit": limit,
        "max_batch_size": plan.fits,
        "limited_by": _bound(plan),
        "jobs": by_memory and min(by_memory, processors or by_memory),
        "jobs_by_memory": by_memory,
        "jobs_by_processors": processors,
        "trials": [
            {
                "batch_size": size,
                "fits": fitted(attempt),
                "outcome": attempt.outcome and attempt.outcome.value,
                "message": attempt.message,
                "peak_memory": attempt.peak_memory,
                "seconds": attempt.seconds,
                "device": attempt.device,
            }
            for size, attempt in plan.tried
        ],
    }


def _bound(plan: ProbePlan) -> str | None:
    """What kept the batch from being larger."""
    last = plan.tried[-1][1] if plan.tried else Attempt(1)
    if not fitted(last) and last.outcome not in OUT_OF_MEMORY:
        return "failure"
    if plan.fails or not fitted(last):
        return "memory"
    return "data" if plan.whole_data else "max_batch_size" if plan.fits else None
