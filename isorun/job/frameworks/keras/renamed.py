"""Keras numbers its metric objects, so a second `AUC()` logs `val_auc_1`. This finds the first name."""

from __future__ import annotations

import re
from collections.abc import Iterable

_NUMBERED = re.compile(r"(.+)_([1-9][0-9]{0,8})")


class RenamedMetrics:
    def __init__(self, objectives: Iterable[str]) -> None:
        self._objectives = set(objectives)
        # For each stem, such as `val_auc`, the names under which it was first logged.
        self._first: dict[str, list[str]] = {}

    def aliases(self, names: Iterable[str]) -> dict[str, str]:
        """Map the names that the user knows to those that stand for them among one epoch's `names`.

        Two `Precision` objects in each of two fits are paired in the order in which they were made.
        """
        found: dict[str, str] = {}
        for stem, group in _by_stem(names).items():
            first = self._first.setdefault(stem, group)
            if len(first) == len(group) and set(first).isdisjoint(group):
                found |= zip(first, group, strict=True)
            if len(group) == 1 and group != [stem] and stem in self._objectives:
                found[stem] = group[0]
        return found


def _by_stem(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[tuple[int, str]]] = {}
    for name in names:
        match = _NUMBERED.fullmatch(name)
        groups.setdefault(match[1] if match else name, []).append((int(match[2]) if match else 0, name))
    return {stem: [name for _, name in sorted(group)] for stem, group in groups.items()}
