"""Measures a worker's memory with short trials in a temporary store."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, cast

from isorun.config import options
from isorun.config.request import RunRequest
from isorun.core.observer import Observer
from isorun.core.records import OUT_OF_MEMORY, Attempt, Outcome, Params, Terms
from isorun.core.settings import Settings
from isorun.devices import inventory
from isorun.devices.shares import Shares
from isorun.diagnose.probe_plan import ProbePlan, fitted
from isorun.errors import UsageError
from isorun.runs import backend
from isorun.runs.open import open_run, supervise
from isorun.supervisor.interrupts import Interrupts
from isorun.system.host import Host
from isorun.system.scratch import scratch

_TIMEOUT = 120.0
# The fraction of free memory that a trial may use. The rest gives the polled limit time to act.
_USABLE = 0.9
# Options that a TOML file may hold for its real run, and that a probe ignores.
_IGNORED = {*options.OPTIONS} - {*options.names_for("probe"), *options.OPERATING, *options.INPUTS} | {
    "ray",
    "more_objectives",
}


def probe(
    request: RunRequest, max_batch_size: int, observer: Observer, interrupts: Interrupts
) -> dict[str, Any]:
    """Run the trials, and return the document that `isorun probe --json` prints."""
    given = {name: value for name, value in request.given.items() if name not in _IGNORED}
    wanted, params = Settings(**given), _one_configuration(given["params"])
    usable = int(Host().memory()[0] * _USABLE)
    usable = min(usable, wanted.total_memory or usable)
    limit = min(usable, wanted.max_memory or usable)
    given |= {"max_memory": limit, "timeout": wanted.timeout or _TIMEOUT, "jobs": 1, "max_failures": 0}
    given |= {"no_backoff": True, "retries": 0, "retry_on": []}
    if wanted.gpu_memory == "auto":
        given |= {"gpu_memory": None, "gpus": wanted.gpus or 1}
    plan = partial(ProbePlan, params=params, most=max_batch_size)
    with (
        scratch() as store,
        open_run(RunRequest(given, "probe", str(store)), observer, plan) as run,
    ):
        supervise([run], observer, interrupts)
    return _findings(cast(ProbePlan, run.plan), limit, usable, replace(wanted, jobs=None))


def _one_configuration(values: dict[str, Any]) -> Params:
    for name, choices in values.items():
        if not isinstance(choices, list) or len(choices) != 1:
            raise UsageError(
                f"probe measures one configuration, and {name} has several values. "
                f"Give the one that needs most memory, as in -p {name}=VALUE."
            )
    return {name: choices[0] for name, choices in values.items()}


def _findings(plan: ProbePlan, limit: int, usable: int, wanted: Settings) -> dict[str, Any]:
    # A real run would train at the first size that fits, too.
    size, typical = next((trial for trial in plan.tried if fitted(trial[1])), (None, Attempt(1)))
    peak, share = typical.peak_memory, _gpu_share(typical, wanted)
    if share and not isinstance(wanted.gpu_memory, int):
        wanted = replace(wanted, gpu_memory=share)
    processors = backend.jobs_at_once(wanted)
    by_memory = max(1, usable // peak) if peak else None
    return {
        "batch_size": size,
        "peak_memory": peak,
        "peak_device_memory": typical.peak_device_memory,
        "gpu_memory": wanted.gpu_memory if share else None,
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
                "peak_device_memory": attempt.peak_device_memory,
                "seconds": attempt.seconds,
                "device": attempt.device,
            }
            for size, attempt in plan.tried
        ],
    }


def _gpu_share(attempt: Attempt, wanted: Settings) -> int | None:
    """Return the share that `--gpu-memory auto` would choose after this attempt."""
    if not attempt.gpus:
        return None
    shares = Shares(replace(wanted, gpu_memory="auto"), inventory.take("gpu").devices)
    shares.learn(0, Terms(), replace(attempt, outcome=Outcome.SUCCEEDED))
    return shares.need(0, Terms()).memory


def _bound(plan: ProbePlan) -> str | None:
    """Return what limited the batch size."""
    last = plan.tried[-1][1] if plan.tried else Attempt(1)
    if not fitted(last) and last.outcome not in OUT_OF_MEMORY:
        return "failure"
    if plan.fails or not fitted(last):
        return "memory"
    return "data" if plan.whole_data else "max_batch_size" if plan.fits else None
