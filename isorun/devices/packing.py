"""Which cards a job gets. Reservations decide, since jobs that start together all see an empty card."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from isorun.core.hardware import CONTEXT_ALLOWANCE, GIB, MIB, Claim, Device, GpuProcess, Reading

# How much a card's use drifts without any job's doing, as when a desktop opens a window.
DRIFT = 128 * MIB


class Need(NamedTuple):
    devices: int = 1
    # The allocator's cap on each card. With `whole`, only the least size of card.
    memory: int | None = None
    whole: bool = True
    # Whether it must wait until outside processes have left.
    clear: bool = False
    # What the user asked for. A `memory` above that is isorun's guess, and not worth a wait for outsiders.
    least: int | None = None


class DeviceState(NamedTuple):
    """A card, with all that is held on it or promised."""

    device: Device
    # Held by processes that have no claim.
    outside: int = 0
    reservations: tuple[int | None, ...] = ()
    # Outside use that waiting has not removed, and that now counts as part of the machine.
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
    """What the driver and a desktop may hold on a card that counts as empty."""
    total = device.total or 0
    return min(max(total // 10, 3 * GIB // 2), total // 4)


def outside_processes(reading: Reading, claims: Sequence[Claim]) -> list[GpuProcess]:
    """The known holders that belong to none of the card's claims."""
    owners = {claim.owner for claim in claims}
    return [process for process in reading.processes or () if not process.ancestors & owners]


def state_of(device: Device, reading: Reading, claims: Sequence[Claim], resident: int = 0) -> DeviceState:
    """`claims` are the card's reservations, without the queue."""
    others = outside_processes(reading, claims)
    occupied = any(process.computes for process in others)
    found = DeviceState(device, 0, tuple(claim.cards[device.id] for claim in claims), resident, occupied)
    if reading.used is None:
        return found
    if reading.processes:
        claimed = sum(process.memory for process in reading.processes if process not in others)
        return found._replace(outside=max(0, reading.used - claimed))
    # Nothing says whose the memory is. Outsiders hold what they held before, or what no claim explains.
    before = max((claim.outside.get(device.id, 0) for claim in claims), default=0)
    return found._replace(outside=max(min(before, reading.used), reading.used - found.reserved))


def reservation(need: Need, device: Device) -> int | None:
    """Bytes to set aside, or None for the whole card."""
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
    """Jobs spread out before they share, so that each has as much of a card's time as can be."""
    fitting = [state for state in states if fits(need, state)]
    fitting.sort(
        key=lambda state: (len(state.reservations), state.outside > state.tolerated, -state.available)
    )
    return fitting[: need.devices] if len(fitting) >= need.devices else None


def queued_for(need: Need, states: Sequence[DeviceState]) -> list[Device]:
    """The cards that later jobs must leave to this one. None, if outside processes are what it waits for."""
    devices = [state.device for state in states if fits(need, state._replace(reservations=()))]
    return devices if len(devices) >= need.devices else []


def within_reach(need: Need, states: Sequence[DeviceState]) -> Need:
    """Where outsiders leave no room for a guessed share, the job takes all that they do leave."""
    if need.least is None or need.least >= (need.memory or 0) or queued_for(need, states):
        return need
    return need._replace(memory=need.least or None, whole=True)


def crowded(state: DeviceState) -> bool:
    """Whether outside processes hold memory that the card's jobs were counting on."""
    if state.device.total is None:
        return False
    return state.outside > state.tolerated if None in state.reservations else state.available < -DRIFT


def at_once(need: Need, devices: Sequence[Device]) -> int:
    """How many such jobs the cards hold, if nobody else uses them."""
    slots = []
    for device in devices:
        size = reservation(need, device)
        too_small = device.total is not None and device.total < (need.memory or 0)
        slots.append(0 if too_small else (device.total or 0) // size if size else 1)
    jobs = sum(slots) // need.devices
    # A job's seats lie on different cards.
    while sum(min(count, jobs) for count in slots) < jobs * need.devices:
        jobs -= 1
    return jobs
