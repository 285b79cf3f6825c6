"""Tracks an attempt's devices, from its start until their memory has been freed."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from isorun.core.hardware import CONTEXT_ALLOWANCE
from isorun.core.protocol import Ending, Returned
from isorun.core.units import format_duration, format_size
from isorun.devices import nvml, packing, reclaim, shares
from isorun.devices.allocator import Grant, View
from isorun.devices.inventory import Inventory
from isorun.supervisor.attempt import RunningAttempt

RECLAIM_WAIT = 30.0
LOAD_INTERVAL = 5.0
# A job that is absent from this many readings is taken not to have used its GPU.
READINGS_FOR_PROOF = 20
_UNUSED = "it ran on the CPU although it had a GPU. See `isorun doctor`, or give --device cpu"


class Lease:
    def __init__(self, running: RunningAttempt, inventory: Inventory, grant: Grant) -> None:
        self.running, self.inventory, self.grant = running, inventory, grant
        self.devices = [view.state.device for view in grant.views]
        self.ending: Ending | None = None
        # Set after Ctrl-C, so that the command does not wait for memory to be freed.
        self.hurried = False
        # Whether the attempt's end has been passed on. The lease lasts while its inputs are examined.
        self.settled = False
        self.over_share = False
        self._before = [
            reclaim.unexplained(view.reading, 0) if view.reading.processes else view.state.outside
            for view in grant.views
        ]
        self._keeper = 0
        self._give_up_at = 0.0
        self._peak = 0
        # How many readings showed no use by the job. None once any reading did, or could not tell.
        self._untouched: int | None = 0
        self._idleness = reclaim.Idleness()
        self._load: tuple[float, float] | None = None
        self._warned_of_idleness = False

    def started(self, pid: int) -> None:
        self._keeper = self._keeper or nvml.parent_of(pid) or 0

    def sample(self, views: list[View], now: float) -> None:
        """Record a reading that was taken while the job runs."""
        held = max(reclaim.held_by(self._keeper, view.reading) for view in views)
        self._peak = max(self._peak, held)
        if (
            held
            or any(self._unreleased(views))
            or self._has_grown(views)
            or not all(map(self._would_show, views))
        ):
            self._untouched = None
        elif self._untouched is not None and self._keeper:
            self._untouched += 1
        if self.grant.cap is not None:
            self.over_share = held > self.grant.cap + 2 * CONTEXT_ALLOWANCE
        elif self._untouched is None and not self._warned_of_idleness:
            self._watch_load(views, now)
        self._record_outside_use(views)

    def ended(self, ending: Ending, now: float) -> None:
        self.ending, self._give_up_at = ending, now + RECLAIM_WAIT

    def settle(self, views: list[View], now: float) -> Ending | None:
        """Return the job's ending once its memory is freed or the wait is over, and None until then."""
        assert self.ending is not None
        late = [(view, size) for view, size in zip(views, self._unreleased(views), strict=True) if size]
        if late and not self.hurried:
            if now < self._give_up_at:
                return None
            view, size = late[0]
            self.running.warned(
                "device_not_released",
                f"{format_size(size)} of {view.state.device.label} is not back "
                f"{format_duration(RECLAIM_WAIT)} after a job ended; "
                f"it is held by {view.describe_outside_use()}",
            )
        self._record_outside_use([self._without_job(view) for view in views])
        return self._completed(self.ending)

    def _unreleased(self, views: list[View]) -> list[int]:
        return [
            reclaim.unreleased(before, view.reading, view.reserved_beside(self.grant.claim))
            for before, view in zip(self._before, views, strict=True)
        ]

    def _has_grown(self, views: list[View]) -> bool:
        """Where NVML names no process that computes, as in a container or under MPS, growth may be ours."""
        return any(
            (view.reading.used or 0) > (before.reading.used or 0)
            and not any(process.computes for process in view.reading.processes or ())
            for before, view in zip(self.grant.views, views, strict=True)
        )

    def _would_show(self, view: View) -> bool:
        return view.reading.used is not None and (bool(view.reading.processes) or len(view.claims) == 1)

    def _without_job(self, view: View) -> View:
        """Estimate outside use after the job has ended, which works even without a list of processes."""
        beside = view.reserved_beside(self.grant.claim)
        outside = max(view.state.outside, (view.reading.used or 0) - beside)
        return view if view.reading.processes else view._replace(state=view.state._replace(outside=outside))

    def _record_outside_use(self, views: list[View]) -> None:
        attempt = self.running.attempt
        for view in views:
            state = view.state
            if self.ending is None:
                # While the job runs, count only listed processes: other memory may be the job's own.
                named = packing.outside_processes(view.reading, list(view.claims.values()))
                state = state._replace(outside=sum(process.memory for process in named))
            if not attempt.crowded_by and packing.crowded(state):
                attempt.crowded_by = view.describe_outside_use()

    def _watch_load(self, views: list[View], now: float) -> None:
        rates = [view.reading.busy for view in views if view.reading.busy is not None]
        if not (rates and self._keeper) or (self._load and now - self._load[0] < LOAD_INTERVAL):
            return
        before, self._load = self._load, (now, _cpu_seconds(self._keeper))
        if before:
            self._idleness.add(max(rates), (self._load[1] - before[1]) / (now - before[0]))
        if warning := self._idleness.warning():
            self._warned_of_idleness = True
            self.running.attempt.warn("gpu_idle", warning)
            self.running.run.warn(f"{self.running.key.label}: {warning}.")

    def _completed(self, ending: Ending) -> Ending:
        """Add NVML's evidence to the child's own report of where it ran."""
        attempt, settings, returned = self.running.attempt, self.running.run.settings, ending.returned
        if self.inventory.kind != "gpu":
            return ending
        attempt.peak_device_memory = self._peak or None
        unused = (self._untouched or 0) >= READINGS_FOR_PROOF
        attempt.device = "gpu" if self._peak else "cpu" if unused else None
        if returned and returned.how == "returned" and settings.task == "train" and unused:
            if settings.command and shares.kind_asked_for(settings) == "gpu":
                message = "A GPU was asked for, and the command never used it. See `isorun doctor`."
                errors = [{"type": "DeviceError", "types": ["DeviceError"], "message": message}]
                return replace(ending, returned=Returned("raised", errors=errors, fatal=True, device="cpu"))
            if returned.device is None:
                self.running.warned("gpu_unused", _UNUSED)
        return ending


def _cpu_seconds(keeper: int) -> float:
    import psutil

    total = 0.0
    with suppress(psutil.Error):
        for process in psutil.Process(keeper).children(recursive=True):
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
    return total
