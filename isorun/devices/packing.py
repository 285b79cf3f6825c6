"""Pure rules for which devices a job gets.

They work from reservations, because jobs that start together would all measure an empty GPU.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from isorun.core.hardware import CONTEXT_ALLOWANCE, GIB, MIB, Claim, Device, GpuProcess, Reading

# A GPU's memory use can change by this much without any job, as when a desktop opens a window.
DRIFT = 128 * MIB


class Need(NamedTuple):
    """What one job asks for."""

    devices: int = 1
    # The memory limit on each device. With `whole`, the smallest acceptable device.
    memory: int | None = None
    whole: bool = True
    # Whether it must wait until outside processes have left.
    clear: bool = False
    # The size that the user asked for. Any `memory` above it is isorun's own estimate, which is not worth
    # waiting for outside processes.
    least: int | None = None


class DeviceState(NamedTuple):
    """A device, with the memory that is used or reserved on it."""

    device: Device
    # Bytes held by processes that are not isorun's jobs.
    outside: int = 0
    reservations: tuple[int | None, ...] = ()
    # Outside use that did not go away after a wait, and is now treated as permanent.
    resident: int = 0
    # Whether an outside process is known to compute on it.
    occupied: bool = False

    @property
    def reserved(self) -> int:
        return sum((self.device.total or 0) if size is None else size for size in self.reservations)

    @property
    def available(self) -> int:
        return (self.device.total or 0) - self.outside - self.reserved

    @property
    def tolerated(self) -> int:
        return max(overhead(self.device), self.resident + DRIFT)


def overhead(device: Device) -> int:
    """Return how much the driver and a desktop may hold on a GPU that still counts as empty."""
    total = device.total or 0
    return min(max(total // 10, 3 * GIB // 2), total // 4)


def outside_processes(reading: Reading, claims: Sequence[Claim]) -> list[GpuProcess]:
    """Return the processes on the device that belong to none of its claims."""
    owners = {claim.owner for claim in claims}
    return [process for process in reading.processes or () if not process.ancestors & owners]


def state_of(device: Device, reading: Reading, claims: Sequence[Claim], resident: int = 0) -> DeviceState:
    """Combine a reading with the granted claims on the device."""
    others = outside_processes(reading, claims)
    occupied = any(process.computes for process in others)
    found = DeviceState(device, 0, tuple(claim.cards[device.id] for claim in claims), resident, occupied)
    if reading.used is None:
        return found
    if reading.processes:
        claimed = sum(process.memory for process in reading.processes if process not in others)
        return found._replace(outside=max(0, reading.used - claimed))
    # NVML lists no processes. Assume that outside use is what it was before, or what no claim explains.
    before = max((claim.outside.get(device.id, 0) for claim in claims), default=0)
    return found._replace(outside=max(min(before, reading.used), reading.used - found.reserved))


def reservation(need: Need, device: Device) -> int | None:
    """Return the bytes to reserve, or None for the whole device."""
    if need.whole or need.memory is None or device.total is None or not device.shareable:
        return None
    size = need.memory + CONTEXT_ALLOWANCE
    return size if size <= device.total - overhead(device) else None


def fits(need: Need, state: DeviceState) -> bool:
    device = state.device
    if device.total is None:
        return not state.reservations
    if device.total < (need.memory or 0) or (state.occupied and not device.shareable):
        return False
    if (size := reservation(need, device)) is not None:
        return size <= state.available
    if state.reservations:
        return False
    if state.outside <= state.tolerated:
        return True
    return not need.clear and state.available >= max(
        device.total // 2, (need.memory or 0) + CONTEXT_ALLOWANCE
    )


def choose(need: Need, states: Sequence[DeviceState]) -> list[DeviceState] | None:
    """Pick the emptiest devices that fit, so that jobs spread out before they share one."""
    fitting = [state for state in states if fits(need, state)]
    fitting.sort(
        key=lambda state: (len(state.reservations), state.outside > state.tolerated, -state.available)
    )
    return fitting[: need.devices] if len(fitting) >= need.devices else None


def queued_for(need: Need, states: Sequence[DeviceState]) -> list[Device]:
    """Return the devices that this job can use once other jobs end. Later jobs must not take them.

    The list is empty if outside processes are what it waits for.
    """
    devices = [state.device for state in states if fits(need, state._replace(reservations=()))]
    return devices if len(devices) >= need.devices else []


def within_reach(need: Need, states: Sequence[DeviceState]) -> Need:
    """If outside processes leave too little for an estimated share, ask for all that they leave instead."""
    if need.least is None or need.least >= (need.memory or 0) or queued_for(need, states):
        return need
    return need._replace(memory=need.least or None, whole=True)


def crowded(state: DeviceState) -> bool:
    """Return whether outside processes have taken memory that was reserved for jobs."""
    if state.device.total is None:
        return False
    return state.outside > state.tolerated if None in state.reservations else state.available < -DRIFT


def at_once(need: Need, devices: Sequence[Device]) -> int:
    """Return how many such jobs fit on the devices when nothing else uses them."""
    slots = []
    for device in devices:
        size = reservation(need, device)
        too_small = device.total is not None and device.total < (need.memory or 0)
        slots.append(0 if too_small else (device.total or 0) // size if size else 1)
    jobs = sum(slots) // need.devices
    # A job with several GPUs needs each of its slots on a different one.
    while sum(min(count, jobs) for count in slots) < jobs * need.devices:
        jobs -= 1
    return jobs
