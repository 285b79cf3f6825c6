"""Which cards a job gets. Reservations decide, since jobs that start together all see an empty card."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from isorun.core.hardware import CONTEXT_ALLOWANCE, GIB, MIB, Card, Claim, Holder, Reading

# How much a card's use drifts without any job's doing, as when a desktop opens a window.
DRIFT = 128 * MIB


class Need(NamedTuple):
    cards: int = 1
    # The allocator's cap on each card. With `whole`, only the least size of card.
    memory: int | None = None
    whole: bool = True
    # Whether it must wait until outside processes have left.
    clear: bool = False
    # What the user asked for. A `memory` above that is isorun's guess, and not worth a wait for outsiders.
    least: int | None = None


class Standing(NamedTuple):
    """A card, with all that is held on it or promised."""

    card: Card
    # Held by processes that have no claim.
    outside: int = 0
    reservations: tuple[int | None, ...] = ()
    # Outside use that waiting has not removed, and that now counts as part of the machine.
    resident: int = 0
    # Whether an outside process is known to compute on it.
    occupied: bool = False

    @property
    def reserved(self) -> int:
        return sum((self.card.total or 0) if size is None else size for size in self.reservations)

    @property
    def room(self) -> int:
        return (self.card.total or 0) - self.outside - self.reserved

    @property
    def tolerated(self) -> int:
        return max(overhead(self.card), self.resident + DRIFT)


def overhead(card: Card) -> int:
    """What the driver and a desktop may hold on a card that counts as empty."""
    total = card.total or 0
    return min(max(total // 10, 3 * GIB // 2), total // 4)


def strangers(reading: Reading, claims: Sequence[Claim]) -> list[Holder]:
    """The known holders that belong to none of the card's claims."""
    owners = {claim.owner for claim in claims}
    return [holder for holder in reading.holders or () if not holder.ancestors & owners]


def standing(card: Card, reading: Reading, claims: Sequence[Claim], resident: int = 0) -> Standing:
    """`claims` are the card's reservations, without the queue."""
    others = strangers(reading, claims)
    occupied = any(holder.computes for holder in others)
    found = Standing(card, 0, tuple(claim.cards[card.id] for claim in claims), resident, occupied)
    if reading.used is None:
        return found
    if reading.holders:
        claimed = sum(holder.memory for holder in reading.holders if holder not in others)
        return found._replace(outside=max(0, reading.used - claimed))
    # Nothing says whose the memory is. Outsiders hold what they held before, or what no claim explains.
    before = max((claim.outside.get(card.id, 0) for claim in claims), default=0)
    return found._replace(outside=max(min(before, reading.used), reading.used - found.reserved))


def reservation(need: Need, card: Card) -> int | None:
    """Bytes to set aside, or None for the whole card."""
    if need.whole or need.memory is None or card.total is None or not card.shareable:
        return None
    size = need.memory + CONTEXT_ALLOWANCE
    return size if size <= card.total - overhead(card) else None


def fits(need: Need, place: Standing) -> bool:
    card = place.card
    if card.total is None:
        return not place.reservations
    if card.total < (need.memory or 0) or (place.occupied and not card.shareable):
        return False
    if (size := reservation(need, card)) is not None:
        return size <= place.room
    if place.reservations:
        return False
    if place.outside <= place.tolerated:
        return True
    return not need.clear and place.room >= max(card.total // 2, (need.memory or 0) + CONTEXT_ALLOWANCE)


def choose(need: Need, places: Sequence[Standing]) -> list[Standing] | None:
    """Jobs spread out before they share, so that each has as much of a card's time as can be."""
    fitting = [place for place in places if fits(need, place)]
    fitting.sort(key=lambda place: (len(place.reservations), place.outside > place.tolerated, -place.room))
    return fitting[: need.cards] if len(fitting) >= need.cards else None


def queued_for(need: Need, places: Sequence[Standing]) -> list[Card]:
    """The cards that later jobs must leave to this one. None, if outside processes are what it waits for."""
    cards = [place.card for place in places if fits(need, place._replace(reservations=()))]
    return cards if len(cards) >= need.cards else []


def within_reach(need: Need, places: Sequence[Standing]) -> Need:
    """Where outsiders leave no room for a guessed share, the job takes all that they do leave."""
    if need.least is None or need.least >= (need.memory or 0) or queued_for(need, places):
        return need
    return need._replace(memory=need.least or None, whole=True)


def crowded(place: Standing) -> bool:
    """Whether outside processes hold memory that the card's jobs were counting on."""
    if place.card.total is None:
        return False
    return place.outside > place.tolerated if None in place.reservations else place.room < -DRIFT


def at_once(need: Need, cards: Sequence[Card]) -> int:
    """How many such jobs the cards hold, if nobody else uses them."""
    seats = []
    for card in cards:
        size = reservation(need, card)
        too_small = card.total is not None and card.total < (need.memory or 0)
        seats.append(0 if too_small else (card.total or 0) // size if size else 1)
    jobs = sum(seats) // need.cards
    # A job's seats lie on different cards.
    while sum(min(count, jobs) for count in seats) < jobs * need.cards:
        jobs -= 1
    return jobs
