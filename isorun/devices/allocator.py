"""Reserves devices for jobs, from NVML's readings and the claims of every isorun command on the machine."""

from __future__ import annotations

import os
from typing import NamedTuple

from isorun.core.hardware import Claim, Device, Reading
from isorun.core.units import format_size
from isorun.devices import nvml, packing
from isorun.devices.inventory import Inventory
from isorun.devices.packing import DeviceState, Need
from isorun.devices.reservations import Claims

_MAX_NAMED_PROCESSES = 3


class View(NamedTuple):
    """All that is known about one device at one moment."""

    state: DeviceState
    reading: Reading
    # The claims on the device, by name.
    claims: dict[str, Claim]

    def reserved_beside(self, name: str) -> int:
        """Return the bytes that claims other than `name` have reserved."""
        device = self.state.device.id
        return sum(claim.cards[device] or 0 for other, claim in self.claims.items() if other != name)

    def describe_outside_use(self) -> str:
        """Name the largest processes on the device that are not isorun's jobs."""
        processes = packing.outside_processes(self.reading, list(self.claims.values()))
        processes.sort(key=lambda process: -process.memory)
        names = [
            f"{nvml.describe(h.pid)} with {format_size(h.memory)}" for h in processes[:_MAX_NAMED_PROCESSES]
        ]
        return ", ".join(names) or "a process that cannot be seen from here, or that has ended"


class Grant(NamedTuple):
    """The devices that were reserved for a job."""

    claim: str
    # Each device, as it was just before the reservation.
    views: list[View]
    # The job's memory limit on each device, or None if it has them to itself.
    cap: int | None


class Deadlock(NamedTuple):
    """A job needs GPU memory that is held by the process which called isorun, and is waiting for it."""

    caller: int
    # False where NVML names no process, and the caller is only known to have used CUDA.
    certain: bool


class Allocator:
    """One job per command can wait for devices. Among commands, the longest waiter goes first."""

    def __init__(self) -> None:
        self.claims = Claims()
        # Why the last request was refused.
        self.obstacle = ""
        self.deadlock: Deadlock | None = None
        self._suspects: list[int] | None = None
        self._queued: str | None = None
        self._residents: dict[str, int] = {}

    def look(self, inventory: Inventory, device: Device, claims: dict[str, Claim]) -> View:
        held = {name: c for name, c in claims.items() if device.id in c.cards and c.waiting_since is None}
        reading, resident = inventory.read(device), self._residents.get(device.id, 0)
        return View(packing.state_of(device, reading, list(held.values()), resident), reading, held)

    def request(self, inventory: Inventory, need: Need, since: float, patient: bool) -> Grant | None:
        """Reserve devices and return the grant, or join the queue and return None.

        With `patient` false, stop waiting for outside processes that hold less than half of a device.
        """
        with self.claims.turn() as mine:
            if not mine:
                self.obstacle = "another isorun command is choosing its GPUs"
                return None
            self.leave_queue()
            self.deadlock = None
            claims = self.claims.all()
            views = [self.look(inventory, device, claims) for device in inventory.devices]
            working = [view for view in views if not view.reading.lost]
            # Skip lost GPUs. If too few remain, use them anyway: a job that fails is better than an endless
            # wait.
            views = working if packing.at_once(need, [view.state.device for view in working]) else views
            if not patient:
                views = [self._accept_outside_use(view) for view in views]
            ahead = [c for c in claims.values() if c.waiting_since is not None and c.waiting_since < since]
            promised = {device for claim in ahead for device in claim.cards}
            states = [view.state for view in views]
            need = packing.within_reach(need, states)
            if chosen := packing.choose(need, [state for state in states if state.device.id not in promised]):
                return self._grant(need, [view for view in views if view.state in chosen])
            wanted = dict.fromkeys(device.id for device in packing.queued_for(need, states))
            self._queued = self.claims.add(Claim(os.getpid(), wanted, {}, since))
            self.obstacle = "; ".join(filter(None, (_obstacle(need, view) for view in views)))
            if not wanted:
                self.deadlock = self._deadlock(need, views)
            elif not self.obstacle and packing.choose(need, states):
                self.obstacle = "another isorun command has waited longer for the same GPU"
        return None

    def _deadlock(self, need: Need, views: list[View]) -> Deadlock | None:
        """Return the caller to blame, if the job would not fit even after every other process had left."""
        callers, states, found = nvml.callers(), [], []
        for view in views:
            state = view.state
            if not view.reading.processes:
                if self._suspects is None:
                    self._suspects = sorted(filter(nvml.has_context, callers), reverse=True)
                found += [Deadlock(pid, False) for pid in self._suspects]
                states.append(state if self._suspects else DeviceState(state.device))
                continue
            held = [
                process for process in view.reading.processes if process.pid in callers and process.computes
            ]
            found += [Deadlock(process.pid, True) for process in held]
            size = sum(process.memory for process in held)
            # The driver's own memory stays too.
            stays = min(state.outside, size + packing.overhead(state.device) // 2)
            states.append(state._replace(outside=stays, occupied=bool(held)))
        return found[0] if found and not packing.queued_for(need, states) else None

    def leave_queue(self) -> None:
        if self._queued:
            self.claims.drop(self._queued)
            self._queued = None

    def _accept_outside_use(self, view: View) -> View:
        state = view.state
        if state.outside > (state.device.total or 0) // 2:
            return view
        self._residents[state.device.id] = state.outside
        return view._replace(state=state._replace(resident=state.outside))

    def _grant(self, need: Need, views: list[View]) -> Grant:
        sizes = {view.state.device.id: packing.reservation(need, view.state.device) for view in views}
        outside = {view.state.device.id: view.state.outside for view in views}
        name = self.claims.add(Claim(os.getpid(), sizes, outside))
        return Grant(name, views, need.memory if any(sizes.values()) else None)


def _obstacle(need: Need, view: View) -> str | None:
    """Say why the job does not fit on this device. None if only this command's own jobs are in the way."""
    state = view.state
    if (state.device.total or need.memory or 0) < (need.memory or 0):
        return None
    if not packing.fits(need, state._replace(reservations=())):
        return (
            f"{format_size(state.outside)} of {state.device.label} is held by {view.describe_outside_use()}"
        )
    owners = sorted({claim.owner for claim in view.claims.values()} - {os.getpid()})
    if owners and not packing.fits(need, state):
        return f"{state.device.label} is reserved by another isorun command (process {owners[0]})"
    return None
