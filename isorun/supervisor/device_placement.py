"""GPU and TPU placement: a layer between the loop and the launcher.

A job starts only once it has a reservation, and its end is reported only once its device memory is free.
With no accelerator, or a backend that assigns devices itself, calls pass straight through.
"""

from __future__ import annotations

import time
from dataclasses import replace

from isorun.core.hardware import Device
from isorun.core.protocol import Spec, Stop
from isorun.core.records import JobKey
from isorun.devices import inventory, nvml, reservations, shares
from isorun.devices.allocator import Allocator, Deadlock, Grant
from isorun.devices.inventory import Inventory
from isorun.devices.packing import Need
from isorun.launch.base import Ended, Event, Launcher, Started
from isorun.supervisor.attempt import RunningAttempt
from isorun.supervisor.device_lease import Lease
from isorun.supervisor.run_state import RunState

POLL = 0.25
_RECLAIM_POLL = 0.05
# Seconds before the user is told why a job waits, and between reminders.
QUIET_WAIT = 2.0
_REMINDER = 600.0
# Seconds to wait for outside processes that hold less than half of a GPU, or that may be the caller.
PATIENCE = 600.0
_ADVICE = "--gpu-memory SIZE makes do with what is free, and --device cpu does without"


class Placer:
    def __init__(self, runs: list[RunState], launcher: Launcher) -> None:
        self._launcher = launcher
        self._runs: dict[str, RunState] = {}
        self._inventories: dict[str, Inventory] = {}
        self._shares: dict[str, shares.Shares] = {}
        self._launcher_assigns = any(run.settings.backend.assigns_devices for run in runs)
        self._allocator: Allocator | None = None
        self._grants: dict[JobKey, Grant] = {}
        self._leases: dict[str, Lease] = {}
        self._waiter: JobKey | None = None
        self._still_asked = False
        self._waiting_since = self._retry_at = self._tell_at = self._sampled_at = 0.0
        self.add(runs)

    def add(self, runs: list[RunState]) -> None:
        self._runs |= {run.key: run for run in runs}
        for run in [] if self._launcher_assigns else runs:
            found = inventory.take(shares.kind_asked_for(run.settings), run.settings.tpu)
            if found.devices:
                self._inventories[run.key] = found
                self._shares[run.key] = shares.Shares(run.settings, found.devices)
                _explain_sharing(run, found)
            elif found.broken:
                run.warn(
                    f"{found.why_missing}, so jobs are given no GPU. "
                    "See `isorun doctor`, or give --device cpu."
                )
        if self._inventories and self._allocator is None:
            self._allocator = Allocator()

    def remove(self, run: RunState) -> None:
        """Forget a run whose jobs have all ended."""
        for known in (self._runs, self._inventories, self._shares):
            known.pop(run.key, None)

    def reserve(self, job: JobKey) -> bool:
        """Try to reserve the job's devices. On True the scheduler starts it, and `ended` is called later."""
        if self._allocator is None or job.run not in self._inventories:
            return True
        now, self._still_asked = time.monotonic(), True
        if job != self._waiter:
            self._waiter, self._waiting_since = job, time.time()
            self._retry_at, self._tell_at = 0.0, now + QUIET_WAIT
            self._allocator.deadlock = None
        if now < self._retry_at:
            return False
        run, found = self._runs[job.run], self._inventories[job.run]
        terms = run.trials[job.trial].job(job.fold).terms
        need = self._shares[job.run].need(job.trial, terms) if found.kind == "gpu" else Need()
        deadlock = self._allocator.deadlock
        gave_up = time.time() - self._waiting_since >= PATIENCE or bool(deadlock and deadlock.certain)
        grant = self._allocator.request(found, need, self._waiting_since, not (need.clear and gave_up))
        if problem := self._allocator.claims.problem:
            run.warn(
                f"{problem}, so another isorun command may pick the same device. "
                f"Set {reservations.FOLDER_VARIABLE} to a folder that all users can write to."
            )
        if grant:
            self._grants[job], self._waiter = grant, None
            return True
        self._retry_at = now + POLL / 2
        deadlock = self._allocator.deadlock if found.kind == "gpu" else None
        if deadlock and gave_up and not self._leases:
            run.halt(
                f"{self._allocator.obstacle}. {_deadlock_advice(deadlock)}, and resume the run. {_ADVICE}"
            )
        elif self._allocator.obstacle and now >= self._tell_at:
            self._tell_at = now + _REMINDER
            advice = f" {_deadlock_advice(deadlock)}." if deadlock else ""
            advice += f" {_ADVICE}." if found.kind == "gpu" and not (self._leases or need.clear) else ""
            run.observer.note(f"{job.label} waits: {self._allocator.obstacle}.{advice}")
        return False

    def place(self, running: RunningAttempt) -> None:
        """Attach the job's reservation to its new attempt."""
        if grant := self._grants.pop(running.key, None):
            lease = self._leases[running.attempt.token] = Lease(
                running, self._inventories[running.key.run], grant
            )
            if lease.inventory.kind == "gpu":
                running.attempt.gpus, running.attempt.gpu_memory = (
                    [device.id for device in lease.devices],
                    grant.cap,
                )
                running.attempt.larger_gpu = shares.next_larger(lease.devices, lease.inventory.devices)
        elif not self._launcher_assigns:
            running.attempt.device = "cpu"

    def start(self, spec: Spec) -> None:
        lease = self._leases.get(spec.token)
        self._launcher.start(
            _placed(spec, lease.inventory, lease.devices, lease.grant.cap) if lease else spec
        )

    def stop(self, token: str, reason: Stop, force: bool) -> None:
        lease = self._leases.get(token)
        if lease and reason is Stop.INTERRUPTED:
            lease.hurried = True
        if not (lease and lease.ending):
            self._launcher.stop(token, reason, force)

    def wait(self, timeout: float) -> list[Event]:
        if self._allocator is None:
            return self._launcher.wait(timeout)
        if not self._still_asked:
            self._waiter = None
            self._allocator.leave_queue()
        self._still_asked = False
        reclaiming = any(lease.ending for lease in self._leases.values())
        events = []
        for event in self._launcher.wait(min(timeout, _RECLAIM_POLL if reclaiming else POLL)):
            lease = self._leases.get(event.token)
            if lease and isinstance(event, Started):
                lease.started(event.pid)
            if lease and isinstance(event, Ended):
                lease.ended(event.ending, time.monotonic())
            else:
                events.append(event)
        return events + self._follow(self._allocator, time.monotonic())

    def ended(self, running: RunningAttempt) -> None:
        """Release the reservation. Call this after the attempt's outcome is known."""
        if self._allocator and (lease := self._leases.pop(running.attempt.token, None)):
            self._allocator.claims.drop(lease.grant.claim)
            self._shares[running.key.run].learn(running.key.trial, running.job.terms, running.attempt)
            self._retry_at = 0.0

    def close(self) -> None:
        if self._allocator:
            self._allocator.claims.close()

    def _follow(self, allocator: Allocator, now: float) -> list[Event]:
        """Sample the running jobs' devices, and return `Ended` for jobs whose memory is now free."""
        if due := now - self._sampled_at >= POLL:
            self._sampled_at = now
        followed = ((token, lease) for token, lease in self._leases.items() if not lease.settled)
        leases = {token: lease for token, lease in followed if due or lease.ending}
        if not leases:
            return []
        held = allocator.claims.all()
        sources = {device: lease.inventory for lease in leases.values() for device in lease.devices}
        seen = {device: allocator.look(source, device, held) for device, source in sources.items()}
        events: list[Event] = []
        for token, lease in leases.items():
            views = [seen[device] for device in lease.devices]
            if lease.ending is None:
                lease.sample(views, now)
                if lease.over_share:
                    self._launcher.stop(token, Stop.GPU_MEMORY, True)
            elif ending := lease.settle(views, now):
                lease.settled = True
                events.append(Ended(token, ending))
        return events


def _deadlock_advice(deadlock: Deadlock) -> str:
    holder = "The holder is" if deadlock.certain else "The likely holder is"
    return (
        f"{holder} the caller, {nvml.describe(deadlock.caller)}, which keeps its GPU memory until it ends. "
        "Restart it (in a notebook, the kernel), leave the GPU to the jobs"
    )


def _explain_sharing(run: RunState, found: Inventory) -> None:
    settings = run.settings
    if found.kind != "gpu":
        return
    if settings.gpu_memory and not any(device.total and device.shareable for device in found.devices):
        run.say("Jobs cannot share these GPUs, so each gets a whole one. `isorun doctor` says why.")
    elif not settings.gpu_memory and (settings.jobs or 0) > len(found.devices) // (settings.gpus or 1):
        run.say(
            f"Fewer than --jobs {settings.jobs} run at once, as jobs do not share a GPU. "
            "--gpu-memory lets them, and --device cpu does without."
        )


def _placed(spec: Spec, found: Inventory, devices: list[Device], cap: int | None) -> Spec:
    if found.kind == "tpu":
        remote = spec.device == "tpu" and spec.tpu not in (None, inventory.LOCAL_TPU)
        return spec if remote else replace(spec, tpu=inventory.LOCAL_TPU, tpu_chips=inventory.tpu_chips())
    return replace(
        spec,
        gpus=[device.id for device in devices],
        gpu_memory=cap,
        gpu_total=max(device.total or 0 for device in devices) or None,
    )
