"""A run's parameters as a space: which configurations it holds, and how many."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any

from isorun.config.options import suggestion
from isorun.core.param_values import to_stored
from isorun.core.records import Params
from isorun.errors import UsageError

MAX_PARAMETERS = 500
MAX_CONDITION_DEPTH = 20


def identity(value: Any) -> str:
    """Return text that is the same for equal configurations or values. 1, 1.0 and true all differ."""
    return json.dumps(to_stored(value), sort_keys=True)


class Choice:
    """A parameter with listed values."""

    def __init__(self, values: list[Any], when: Mapping[str, list[Any]]) -> None:
        self.values, self.when = values, when
        self.count: float = len(values)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {identity(value): position for position, value in enumerate(self.values)}

    @property
    def middle(self) -> Any:
        """The median of a list of numbers, or the first of any other list."""
        if all(type(value) in (int, float) for value in self.values):
            return sorted(self.values)[len(self.values) // 2]
        return self.values[0]

    def holds(self, value: Any) -> bool:
        return identity(value) in self.positions

    def nth(self, position: int) -> Any:
        return self.values[position]

    def at(self, fraction: float) -> Any:
        return self.values[min(int(fraction * len(self.values)), len(self.values) - 1)]


class Range:
    """A parameter between two numbers, both included. Without a step, its count is infinite."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self.low, self.high, self.log = table["low"], table["high"], table["log"]
        self.whole = table["type"] == "int"
        self.step = table.get("step", 1 if self.whole else None)
        self.when: Mapping[str, list[Any]] = table.get("when", {})
        self.count: float = math.inf
        if self.step:
            span = self.high - self.low
            self.count = 1 + (span // self.step if self.whole else int(span / self.step + 1e-9))

    @property
    def middle(self) -> Any:
        return self.at(0.5)

    def holds(self, value: Any) -> bool:
        if type(value) not in ((int,) if self.whole else (int, float)) or not self.low <= value <= self.high:
            return False
        return not self.step or value == self.nearest(value)

    def nth(self, position: int) -> Any:
        if self.whole:
            return self.low + position * self.step
        # In decimals, -0.3 + 3 * 0.1 is exactly 0. Rounding does the same for a step such as 1/3.
        value = float(Decimal(repr(self.low)) + position * Decimal(repr(self.step)))
        if position and abs(value) < 1e-9 * self.step:
            value = 0.0
        return min(max(float(f"{value:.15g}"), self.low), self.high)

    def nearest(self, value: float) -> Any:
        value = min(max(value, self.low), self.high)
        if self.step:
            return self.nth(int(min(round((value - self.low) / self.step), self.count - 1)))
        return float(value)

    def tidy(self, value: float) -> Any:
        """A drawn number, cut to the six digits that the leaderboard shows if the range is wide enough."""
        wide = self.high - self.low > 1e-2 * max(abs(self.low), abs(self.high))
        return self.nearest(float(f"{value:.6g}") if wide and not self.step else value)

    def at(self, fraction: float) -> Any:
        margin = self.step / 2 if self.step else 0
        low, high = self.low - margin, self.high + margin
        if self.log:
            return self.tidy(math.exp(math.log(low) + fraction * (math.log(high) - math.log(low))))
        return self.tidy(low + fraction * (high - low))


Dimension = Choice | Range


def dimension_of(stored: Any) -> Dimension:
    if isinstance(stored, list):
        return Choice(stored, {})
    return Choice(stored["values"], stored["when"]) if stored["type"] == "choice" else Range(stored)


class Space:
    """Built from `Settings.params`. Raises UsageError if its conditions make no sense."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        if len(stored) > MAX_PARAMETERS:
            raise UsageError(
                f"That is {len(stored):,} parameters, and the limit is {MAX_PARAMETERS}. "
                "Pass the fixed ones in a file."
            )
        self._given = {name: dimension_of(value) for name, value in stored.items()}
        self._check_conditions()
        # Each parameter comes after those that it depends on.
        self.dimensions = self._parents_first()
        self._needs = {
            name: {parent: set(map(identity, values)) for parent, values in dimension.when.items()}
            for name, dimension in self.dimensions.items()
        }

    def _check_conditions(self) -> None:
        for name, dimension in self._given.items():
            for parent, values in dimension.when.items():
                start = f"The parameter {name} depends on {parent}"
                if parent not in self._given:
                    raise UsageError(f"{start}, which is no parameter. {suggestion(parent, self._given)}")
                if self._given[parent].count == math.inf:
                    raise UsageError(f"{start}, which is continuous. Depend on a list or an int range.")
                if not any(map(self._given[parent].holds, values)):
                    raise UsageError(
                        f"{start} being {identity(values)[:200]}, which it never is. "
                        f"Correct the condition, or remove {name}."
                    )

    def _parents_first(self) -> dict[str, Dimension]:
        ordered: dict[str, Dimension] = {}
        for _ in range(MAX_CONDITION_DEPTH + 1):
            ordered |= {name: one for name, one in self._given.items() if one.when.keys() <= ordered.keys()}
        if stuck := [name for name in self._given if name not in ordered]:
            raise UsageError(
                f"The conditions of {', '.join(stuck[:5])} go in a circle, or more than "
                f"{MAX_CONDITION_DEPTH} deep. Remove one of them."
            )
        return ordered

    @property
    def varied(self) -> dict[str, Dimension]:
        return {name: dimension for name, dimension in self.dimensions.items() if dimension.count > 1}

    def applies(self, name: str, params: Params) -> bool:
        needs = self._needs[name].items()
        return all(parent in params and identity(params[parent]) in values for parent, values in needs)

    def build(self, choose: Callable[[str, Dimension], Any]) -> Params:
        """One configuration. `choose` is asked for each varied parameter that applies."""
        params: Params = {}
        for name, dimension in self.dimensions.items():
            if self.applies(name, params):
                params[name] = choose(name, dimension) if dimension.count > 1 else dimension.nth(0)
        return {name: params[name] for name in self._given if name in params}

    def holds(self, params: Params) -> bool:
        return params.keys() <= self.dimensions.keys() and all(
            name in params and dimension.holds(params[name])
            if self.applies(name, params)
            else name not in params
            for name, dimension in self.dimensions.items()
        )

    def points(self) -> Iterator[Params]:
        """Every configuration of a finite space. The last parameter changes fastest."""
        for params in self._combinations(list(self.dimensions)):
            yield {name: params[name] for name in self._given if name in params}

    def _combinations(self, names: list[str]) -> Iterator[Params]:
        """Yield each combination of those of these parameters that apply. It reuses one dict."""
        params: Params = {}
        positions: list[tuple[int, int]] = []
        start = 0
        while True:
            for index in range(start, len(names)):
                if self.applies(names[index], params):
                    params[names[index]] = self.dimensions[names[index]].nth(0)
                    positions.append((index, 0))
            yield params
            while positions and positions[-1][1] + 1 >= self.dimensions[names[positions[-1][0]]].count:
                del params[names[positions.pop()[0]]]
            if not positions:
                return
            index, position = positions.pop()
            params[names[index]] = self.dimensions[names[index]].nth(position + 1)
            positions.append((index, position + 1))
            start = index + 1

    def size(self, limit: int) -> int:
        """How many configurations there are, or `limit` if that is fewer."""
        if any(dimension.count == math.inf for dimension in self.dimensions.values()):
            return limit
        total = 1
        for group in self._linked_groups():
            total = min(limit, total * self._group_size(group, -(-limit // total)))
        return total

    def _linked_groups(self) -> list[list[str]]:
        """Group the parameters that conditions link. Each group can be counted without the others."""
        groups: list[set[str]] = []
        for name, dimension in self.dimensions.items():
            related = [group for group in groups if not group.isdisjoint(dimension.when)]
            groups = [group for group in groups if group not in related] + [{name}.union(*related)]
        return [[name for name in self.dimensions if name in group] for group in groups]

    def _group_size(self, names: list[str], limit: int) -> int:
        parents = {parent for name in names for parent in self.dimensions[name].when}
        leaves = [name for name in names if name not in parents]
        total = 0
        for params in self._combinations([name for name in names if name in parents]):
            total += math.prod(
                int(self.dimensions[name].count) for name in leaves if self.applies(name, params)
            )
            if total >= limit:
                return limit
        return total

    def widens(self, old: Space) -> bool:
        """Whether it keeps every value of `old`, and adds no parameter that is merely a new setting."""
        for name, before in old.dimensions.items():
            if name not in self.dimensions or not _covers(self.dimensions[name], before):
                return False
            needs = self._needs[name].items()
            if not all(parent in before.when and old._needs[name][parent] <= now for parent, now in needs):
                return False
        return all(
            dimension.count > 1 or old._rules_out(dimension)
            for name, dimension in self.dimensions.items()
            if name not in old.dimensions
        )

    def _rules_out(self, dimension: Dimension) -> bool:
        return any(
            parent not in self.dimensions or not any(map(self.dimensions[parent].holds, values))
            for parent, values in dimension.when.items()
        )


def _covers(new: Dimension, old: Dimension) -> bool:
    if isinstance(old, Choice):
        return all(map(new.holds, old.values))
    if old.count == math.inf:
        return isinstance(new, Range) and not new.step and new.low <= old.low and old.high <= new.high
    last = int(old.count) - 1
    if isinstance(new, Range):
        return all(new.holds(old.nth(position)) for position in (0, min(1, last), last))
    return old.count <= new.count and all(new.holds(old.nth(position)) for position in range(last + 1))
