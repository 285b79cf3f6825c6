"""Turn one column into a model's inputs, with statistics from the training rows alone."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .reader import CATEGORY, DATE, DAY, MEASURE, NUMBER, TEXT, TIME, Floats, Labels, Values, fold

Inputs = NDArray[np.float32]
Rows = NDArray[np.intp]
Column = Floats | Labels

MAX_LEVELS = 200

_CLIP = 10.0
_PERIODS = (365.2425 * DAY, 7 * DAY, DAY)


@dataclass(frozen=True)
class Feature:
    """A number or date has `fill`, `mean` and `scale`; a category or text has `levels`."""

    name: str
    kind: str
    fill: float = 0.0
    mean: float = 0.0
    scale: float = 1.0
    flag_missing: bool = False
    periods: Sequence[float] = ()
    levels: Sequence[str] = ()

    @classmethod
    def fit(cls, name: str, kind: str, column: Column, rows: Rows) -> Feature:
        if isinstance(column, Labels):
            cells = column.counts(rows)
            if kind == CATEGORY:
                return cls(name, kind, levels=_commonest(cells, 1))
            words = Counter[str]()
            for cell, count in cells.items():
                words.update(dict.fromkeys(_words(cell), count))
            return cls(name, kind, levels=_commonest(words, 2))
        known = column[rows][~np.isnan(column[rows])]
        if not len(known):
            return cls(name, kind, scale=0.0)
        span = float(np.ptp(known))
        periods = [p for p in _PERIODS if kind == DATE and span >= p and np.ptp(known % p) > 0]
        if kind == TIME and span > DAY / 2 and known.max() <= DAY:  # 23:59 is near 00:01.
            periods = [DAY]
        scale = float(known.std()) if span else 0.0
        return cls(
            name, kind, float(np.median(known)), float(known.mean()), scale, len(known) < len(rows), periods
        )

    @property
    def width(self) -> int:
        """How many inputs `encode` gives."""
        if self.kind in (CATEGORY, TEXT):
            return max(len(self.levels), self.kind == TEXT)
        return 1 + 2 * len(self.periods) + self.flag_missing

    def encode(self, column: Column, key: Callable[[str], str] = fold) -> Inputs:
        if isinstance(column, Labels):
            return self._words_present(column) if self.kind == TEXT else self._one_hot(column, key)
        missing = np.isnan(column)
        filled = np.where(missing, self.fill, column)
        # A column that never varied in training has untrained weights, and must not reach them.
        parts = [((filled - self.mean) / self.scale).clip(-_CLIP, _CLIP) if self.scale else filled * 0]
        for period in self.periods:
            angle = 2 * np.pi * (filled % period) / period
            parts += [np.sin(angle) * ~missing, np.cos(angle) * ~missing]
        return np.column_stack([*parts, missing] if self.flag_missing else parts).astype(np.float32)

    def for_trees(self, column: Column) -> Inputs:
        """A category as its number, and NaN for what is missing or unknown."""
        if not isinstance(column, Labels):
            parts = [column - self.fill, *(column % period for period in self.periods)]
            return np.column_stack(parts).clip(-1e38, 1e38).astype(np.float32)
        if self.kind == TEXT:
            return self._words_present(column)
        found = column.positions(self.levels, fold)
        return np.where(found < 0, np.nan, found).astype(np.float32)[:, None]

    def _one_hot(self, labels: Labels, key: Callable[[str], str]) -> Inputs:
        found = labels.positions(self.levels, key)
        return np.asarray(found[:, None] == np.arange(len(self.levels)), dtype=np.float32)

    def _words_present(self, texts: Labels) -> Inputs:
        index = {word: position for position, word in enumerate(self.levels)}
        inputs = np.zeros((len(texts.names), max(1, len(index))), np.float32)
        for row, text in enumerate(texts.names.to_pylist()):
            inputs[row, [index[word] for word in _words(text) if word in index]] = 1
        return inputs[texts.codes]


def take(column: Column, rows: Rows) -> Column:
    return Labels(column.codes[rows], column.names) if isinstance(column, Labels) else column[rows]


def read_column(values: Values, name: str, kind: str, remedy: str) -> Column:
    if kind == NUMBER:
        return values.numbers(name, remedy)
    if kind == MEASURE:
        return values.measures(name, remedy)
    if kind == TIME:
        return values.times(name, remedy, digits=True)
    return values.dates(name, remedy) if kind == DATE else values.labels(name)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _commonest(counts: Mapping[str, int], at_least: int) -> list[str]:
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0].casefold(), pair[0]))
    return [item for item, count in ranked[:MAX_LEVELS] if count >= at_least]
