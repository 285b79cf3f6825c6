"""A column of text that repeats, and the spellings that count as one value."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_OTHER_WIDTH = re.compile("[\u3000\uff00-\uffef]+")


@dataclass(frozen=True)
class Labels:
    """Each row's position among the distinct `names`. A missing value is named ""."""

    codes: NDArray[np.int32]
    names: pa.Array

    @classmethod
    def of(cls, cells: pa.ChunkedArray | pa.Array | Sequence[str]) -> Labels:
        column = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells], pa.string())
        chunks = column.dictionary_encode().chunks
        return cls(np.concatenate([chunk.indices.to_numpy() for chunk in chunks]), chunks[-1].dictionary)

    def __len__(self) -> int:
        return len(self.codes)

    def tolist(self) -> list[str]:
        return list(self.names.take(self.codes).to_pylist())

    def counts(self, rows: NDArray[np.intp] | slice = slice(None)) -> dict[str, int]:
        """How often each name occurs in `rows`, if it does."""
        counts = np.bincount(self.codes[rows], minlength=len(self.names))
        used = np.flatnonzero(counts)
        return dict(zip(self.names.take(used).to_pylist(), counts[used].tolist(), strict=True))

    def renamed(self, names: pa.Array | Sequence[str]) -> Labels:
        """With a new name for each. Names that become equal become one."""
        new = Labels.of(names)
        return Labels(self.codes if len(new.names) == len(new) else new.codes[self.codes], new.names)

    def spellings(self) -> list[list[str]]:
        """Each set of names that differ only in letter case or character width, the commonest first."""
        counts, alike = self.counts(), defaultdict(list)
        for name in sorted(counts, key=lambda name: (-counts[name], name)):
            alike[fold(name)].append(name)
        return [names for names in alike.values() if len(names) > 1]

    def merged(self, spellings: list[list[str]]) -> Labels:
        first = {name: names[0] for names in spellings for name in names}
        return self.renamed([first.get(name, name) for name in self.names.to_pylist()]) if first else self

    def positions(self, levels: Sequence[str], key: Callable[[str], str]) -> NDArray[np.intp]:
        """Each row's place among `levels`, or else that of a level with the same `key`, or -1."""
        exact = {level: position for position, level in enumerate(levels)}
        loose = {key(level): position for level, position in exact.items()}
        found = [exact.get(name, loose.get(key(name), -1)) for name in self.names.to_pylist()]
        return np.array(found, np.intp)[self.codes]


def fold(text: str) -> str:
    """What "Tokyo", "TOKYO" and the same in full-width letters have in common."""
    if text.isascii():
        return text.lower()
    return _OTHER_WIDTH.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text).casefold()


def positive_class(classes: Sequence[str], counts: Sequence[int]) -> int:
    """The class that says yes, or else the clearly rarer, or else the second."""
    names = [label.casefold() for label in classes]
    for no, yes in (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y")):
        if {no, yes} == set(names):
            return names.index(yes)
    # With even classes, new rows must not change the choice.
    return 0 if counts[0] < 0.4 * sum(counts) else 1
