"""The machine's cards as they stand: NVML's readings joined with every command's claims."""

from __future__ import annotations

import os
from typing import NamedTuple

from isorun.core.hardware import Card, Claim, Reading
from isorun.core.units import format_size
from isorun.devices import nvml, packing
from isorun.devices.inventory import Inventory
from isorun.devices.packing import Need, Standing
from isorun.devices.reservations import Claims

_NAMED_HOLDERS = 3


class View(NamedTuple):
    standing: Standing
    reading: Reading
    # The card's reservations, by name.
    claims: dict[str, Claim]

    def reserved_beside(self, name: str) -> int:
        """What the card's other jobs have reserved."""
        card = self.standing.card.id
        return sum(claim.cards[card] or 0 for other, claim in self.claims.items() if other != name)

    def outsiders(self) -> str:
        """Who holds the memory that no job does."""
        holders = packing.strangers(self.reading, list(self.claims.values()))
        holders.sort(key=lambda holder: -holder.memory)
        names = [f"{nvml.describe(h.pid)} with {format_size(h.memory)}" for h in holders[:_NAMED_HOLDERS]]
        return ", ".join(names) or "a process that cannot be seen from here, or that has ended"


class Grant(NamedTuple):
    claim: str
    # Each card, as it stood just before.
    views: list[View]
    # The allocator's cap, or None if the cards are the job's alone.
    cap: int | None


class Deadlock(NamedTuple):
    """A job waits for memory that is held by a process which waits for the job."""

    caller: int
    # False where NVML names no process, and the caller is only known to have used CUDA.
    certain: bool


class Cards:
    """At most one job of a command waits for cards. Among commands, the one that has waited longest wins."""

    def __init__(self) -> None:
        self.claims = Claims()
        # Why the last request was refused.
        self.obstacle = ""
        self.deadlock: Deadlock | None = None
        self._suspects: list[int] | None = None
        self._queued: str | None = None
        self._residents: dict[str, int] = {}

    def look(self, inventory: Inventory, card: Card, claims: dict[str, Claim]) -> View:
        held = {name: c for name, c in claims.items() if card.id in c.cards and c.waiting_since is None}
        reading, resident = inventory.read(card), self._residents.get(card.id, 0)
        return View(packing.standing(card, reading, list(held.values()), resident), reading, held)

    def request(self, inventory: Inventory, need: Need, since: float, patient: bool) -> Grant | None:
        """Reserve cards, or else keep a place in the queue. Unless `patient`, live with modest outsiders."""
        with self.claims.turn() as mine:
            if not mine:
                self.obstacle = "another isorun command is choosing its cards"
                return None
            self.leave_queue()
            self.deadlock = None
            claims = self.claims.all()
            views = [self.look(inventory, card, claims) for card in inventory.cards]
            working = [view for view in views if not view.reading.lost]
            # With too few left, a job that fails and says so is better than a wait without end.
            views = working if packing.at_once(need, [view.standing.card for view in working]) else views
            if not patient:
                views = [self._accept_outsiders(view) for view in views]
            ahead = [c for c in claims.values() if c.waiting_since is not None and c.waiting_since < since]
            promised = {card for claim in ahead for card in claim.cards}
            places = [view.standing for view in views]
            need = packing.within_reach(need, places)
            if chosen := packing.choose(need, [place for place in places if place.card.id not in promised]):
                return self._grant(need, [view for view in views if view.standing in chosen])
            wanted = dict.fromkeys(card.id for card in packing.queued_for(need, places))
            self._queued = self.claims.add(Claim(os.getpid(), wanted, {}, since))
            self.obstacle = "; ".join(filter(None, (_obstacle(need, view) for view in views)))
            if not wanted:
                self.deadlock = self._deadlock(need, views)
            elif not self.obstacle and packing.choose(need, places):
                self.obstacle = "another isorun command has waited longer for the same card"
        return None

    def _deadlock(self, need: Need, views: list[View]) -> Deadlock | None:
        """Whether the job would not fit even if all but this command's callers left the cards."""
        callers, places, found = nvml.callers(), [], []
        for view in views:
            place = view.standing
            if not view.reading.holders:
                if self._suspects is None:
                    self._suspects = sorted(filter(nvml.has_context, callers), reverse=True)
                found += [Deadlock(pid, False) for pid in self._suspects]
                places.append(place if self._suspects else Standing(place.card))
                continue
            held = [holder for holder in view.reading.holders if holder.pid in callers and holder.computes]
            found += [Deadlock(holder.pid, True) for holder in held]
            size = sum(holder.memory for holder in held)
            # The driver's own memory stays too.
            stays = min(place.outside, size + packing.overhead(place.card) // 2)
            places.append(place._replace(outside=stays, occupied=bool(held)))
        return found[0] if found and not packing.queued_for(need, places) else None

    def leave_queue(self) -> None:
        if self._queued:
            self.claims.drop(self._queued)
            self._queued = None

    def _accept_outsiders(self, view: View) -> View:
        place = view.standing
        if place.outside > (place.card.total or 0) // 2:
            return view
        self._residents[place.card.id] = place.outside
        return view._replace(standing=place._replace(resident=place.outside))

    def _grant(self, need: Need, views: list[View]) -> Grant:
        sizes = {view.standing.card.id: packing.reservation(need, view.standing.card) for view in views}
        outside = {view.standing.card.id: view.standing.outside for view in views}
        name = self.claims.add(Claim(os.getpid(), sizes, outside))
        return Grant(name, views, need.memory if any(sizes.values()) else None)


def _obstacle(need: Need, view: View) -> str | None:
    """None where only this command's own jobs are in the way, which is no news."""
    place = view.standing
    if (place.card.total or need.memory or 0) < (need.memory or 0):
        return None
    if not packing.fits(need, place._replace(reservations=())):
        return f"{format_size(place.outside)} of {place.card.label} is held by {view.outsiders()}"
    owners = sorted({claim.owner for claim in view.claims.values()} - {os.getpid()})
    if owners and not packing.fits(need, place):
        return f"{place.card.label} is reserved by another isorun command (process {owners[0]})"
    return None
