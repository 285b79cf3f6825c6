"""Draws from a history what tonight's decision is compared with. Nothing here reads or writes a file."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from isorun.retraining.gate.rules import Noise, Score, problem
from isorun.retraining.gate.settings import Gate
from isorun.retraining.gate.trend import Reading
from isorun.retraining.history import BAD, Decision, Entry, History

# A rolling holdout moves slowly, so it takes months to show how much scores vary.
_NIGHTS = 120
_RECENT = 30


class Past(NamedTuple):
    # The recent verdicts whose scores are by today's measure.
    entries: list[Entry]
    # Of those: the better model's score on each sound night, and both scores where no alarm was raised.
    readings: list[Reading]
    pairs: list[tuple[float, float]]
    # The better model's loss at the last verdict, if that was suspect.
    last_suspect: float | None
    # How often the live model has been kept, and how many of the last of those the holdout could not decide.
    times_kept: int = 0
    times_undecided: int = 0

    def noise(self, contributions: Sequence[float] = ()) -> Noise:
        return Noise(contributions, self.pairs, [each.loss for each in self.readings[-_RECENT:]])


def recall(history: History, gate: Gate) -> Past:
    def reading(entry: Entry) -> Reading:
        best = min(gate.loss(each) for each in (entry.score, entry.live_score) if each is not None)
        chance = None if entry.chance is None else gate.loss(entry.chance)
        return Reading(best, chance, entry.chance_spread or 0.0, entry.holdout_rows)

    first = history.scores_from
    entries = [
        entry
        for entry in history.entries[-2 * _NIGHTS :]
        if entry.run
        and (entry.version or 0) >= first
        and entry.metric == gate.metric
        and entry.score is not None
    ]
    # A person has vouched for the first. A held candidate's score may be too good.
    sound = [e for e in entries if e.version == first or not (e.suspect or e.decision is Decision.HELD)][
        -_NIGHTS:
    ]
    pairs = [
        (e.score, e.live_score)
        for e in sound
        if e.decision not in BAD and e.score is not None and e.live_score is not None
    ]
    since_swap = takewhile(lambda entry: entry.decision in (Decision.KEPT, *BAD), reversed(history.entries))
    kept = [entry for entry in since_swap if entry.decision is Decision.KEPT]
    return Past(
        entries,
        list(map(reading, sound)),
        pairs[-_RECENT:],
        reading(entries[-1]).loss if entries and entries[-1].suspect else None,
        len(kept),
        len(list(takewhile(lambda entry: entry.suspect, kept))),
    )


def note_scores(entry: Entry, gate: Gate, candidate: Score, live: Score | None) -> None:
    """Store in `entry` what `recall` will need. Chance is that of the live model, if it has a score."""
    ours, theirs = (
        each.reading(gate) if each and not problem(gate, each) else None for each in (candidate, live)
    )
    entry.metric = gate.metric
    entry.score, entry.live_score = (each and gate.loss(each.loss) for each in (ours, theirs))
    if (compared := theirs or ours) and compared.chance is not None:
        entry.chance, entry.chance_spread = gate.loss(compared.chance), compared.spread
