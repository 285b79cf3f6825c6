"""Checks that look at each new batch of rows by itself, since one bad day hides in a long history.

A batch fails only if it lies well beyond every earlier batch, so weekends, holidays and seasons that the
data has seen pass.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from isorun.retraining.checks import batches as batching
from isorun.retraining.checks.batches import Positions
from isorun.retraining.checks.profile import Profile, as_categories, magnitudes
from isorun.retraining.checks.reading import NUMBER, Data, Floats
from isorun.retraining.checks.settings import Checks, Failure
from isorun.retraining.checks.whole import FEW_ROWS, figure, quoted, share

# Fewer earlier batches than this do not show how batches vary.
_FEW_BATCHES = 14
# How unlikely a count must be, were the rows independent.
_CHANCE = 1e-6


def unlikely(count: Floats, size: Any, usual: float) -> Any:
    """Whether `count` of `size` is too many for a share of `usual`, by Chernoff's bound."""
    seen = np.clip(count / size, 1e-12, 1 - 1e-12)
    usual = min(max(usual, 1e-12), 1 - 1e-12)
    divergence = seen * np.log(seen / usual) + (1 - seen) * np.log((1 - seen) / (1 - usual))
    return (seen > usual) & (size * divergence > -math.log(_CHANCE))


class NewBatches:
    def __init__(self, data: Data, now: Profile, before: Profile, new: Positions, checks: Checks) -> None:
        self._data, self._now, self._before, self._checks = data, now, before, checks
        self._batches = batching.of(data, new)
        self._sizes = self._batches.sizes
        self._has_history = before["batches"]["count"] >= _FEW_BATCHES
        # Whether each batch is large enough to be compared with the earlier ones.
        self._full = self._sizes >= (before["batches"]["usual"] / 2 if data.time else FEW_ROWS / 2)
        # Without a time column, one or two added rows are no period that could have gone wrong.
        self._telling = self._sizes >= (1 if data.time else 3)

    def compare(self) -> Iterator[Failure]:
        if self._before["rows"] < FEW_ROWS or not len(self._sizes):
            return
        yield from self._row_counts()
        for name, column in self._data.columns.items():
            theirs = self._before["columns"].get(name, {})
            if name == self._data.time or theirs.get("kind") != column.kind or "worst_missing" not in theirs:
                continue
            yield from self._missing(name, theirs)
            if column.kind == NUMBER and "range" in theirs and not column.is_id:
                yield from self._zeros(name, theirs)
                if not theirs["counts_up"]:
                    yield from self._scale(name, theirs)
                    yield from self._range(name, theirs)
            # Other whole numbers, such as a price or a month, move on in the ordinary course.
            if "categories" in theirs and (
                column.kind != NUMBER or column.is_id or name == self._data.target
            ):
                yield from self._categories(name, theirs)
            if "worst_top" in theirs:
                yield from self._constant(name, theirs)

    def _first(self, failed: Any) -> Iterator[tuple[int, str]]:
        """The first batch that failed, if any, and where it is."""
        for number in np.flatnonzero(failed)[:1]:
            yield number, batching.label(self._data, self._batches, number)

    def _row_counts(self) -> Iterator[Failure]:
        known, factor = self._before["batches"], self._checks.max_scale_newest
        if self._data.time and self._has_history and known["usual"] >= FEW_ROWS:
            odd = (self._sizes * factor < known["fewest"]) | (self._sizes > factor * known["most"])
            for number, where in self._first(odd):
                figures = (
                    f"{self._sizes[number]:,} rows {where}, against {known['fewest']:,} to {known['most']:,}"
                )
                yield Failure("rows", None, f"there are {figures} before")

    def _too_many(self, count: Floats, usual: float, worst: float, margin: float) -> Any:
        """Whether a batch has more such cells than any before it, by more than chance."""
        floor = 1 / self._before["rows"]
        unheard_of = (count == self._sizes) & (usual == 0) & self._telling
        return (count / self._sizes > worst + margin) & (
            unheard_of | unlikely(count, self._sizes, usual + floor)
        )

    def _missing(self, name: str, theirs: Profile) -> Iterator[Failure]:
        count = self._batches.sums(np.isnan(self._data.columns[name].values))
        failed = self._too_many(count, theirs["missing"], theirs["worst_missing"], self._checks.max_missing)
        for number, where in self._first(failed):
            figures = f"{share(count[number] / self._sizes[number])} of the rows {where}"
            worst = f"against at most {share(theirs['worst_missing'])} before"
            if self._data.time and self._data.target in (name, None):
                worst += " (if it is a label that arrives late, set gate.gap)"
            yield Failure("missing", name, f"{quoted(name)} is missing or unreadable in {figures}, {worst}")
        # A column that is empty now and then fails once it has been so for unusually long.
        run, longest = self._now["columns"][name].get("empty_at_end", 0), theirs["longest_empty"]
        if longest and theirs["empty_at_end"] <= 2 * longest + 2 < run:
            figures = f"the last {run} batches of rows, against at most {longest} in a row before"
            yield Failure("missing", name, f"{quoted(name)} is missing in {figures}")

    def _zeros(self, name: str, theirs: Profile) -> Iterator[Failure]:
        count = self._batches.sums(self._data.columns[name].values == 0)
        failed = self._too_many(count, theirs["zeros"], theirs["worst_zeros"], self._checks.max_shift)
        # One zero is no surprise in a column whose values come close to it, nor in a calendar's column.
        marks = theirs["quantiles"]
        if not marks or marks[0] < 0.2 * marks[10] or marks[0] <= 2:
            failed &= (self._sizes >= 5) & (theirs["usual_top"] < 1)
        for number, where in self._first(failed):
            figures = f"{share(count[number] / self._sizes[number])} of the rows {where}"
            worst = f"against at most {share(theirs['worst_zeros'])} before"
            yield Failure("constant", name, f"{quoted(name)} is 0 in {figures}, {worst}")

    def _constant(self, name: str, theirs: Profile) -> Iterator[Failure]:
        if theirs["worst_top"] < 0.9:
            tops = self._batches.commonest(self._data.columns[name].values)
            is_rare = unlikely(tops - 1, np.maximum(self._sizes - 1, 1), theirs["usual_top"])
            for _, where in self._first((tops == self._sizes) & self._full & is_rare):
                worst = f"against at most {share(theirs['worst_top'])} before"
                yield Failure(
                    "constant", name, f"{quoted(name)} has one value in 100% of the rows {where}, {worst}"
                )

    def _scale(self, name: str, theirs: Profile) -> Iterator[Failure]:
        if not (theirs["magnitude"] and theirs["batch_magnitude"]):
            return
        if (1 - theirs["zeros"]) * (1 - theirs["missing"]) * self._before["rows"] < FEW_ROWS:
            return
        sizes = magnitudes(self._data.columns[name].values)
        medians = self._batches.medians(sizes)
        comparable = (self._full & self._has_history)[:, None]
        low, middle, high = np.transpose(np.where(comparable, theirs["batch_magnitude"], theirs["magnitude"]))
        # A column whose batches already differ a lot gets that much more allowance.
        factor = self._checks.max_scale_newest
        too_small = medians < low / np.maximum(factor, middle / low)
        too_large = medians > high * np.maximum(factor, high / middle)
        if theirs["range"][0] < 0 < theirs["range"][2]:
            # Where values pass through zero, a few of them may be small in any unit.
            too_small &= (self._sizes >= 5) & (theirs["usual_top"] < 1)
        for number, where in self._first(too_small | too_large):
            figures = (
                f"{figure(medians[number])} {where}, against {figure(low[number])} to {figure(high[number])}"
            )
            yield Failure("scale", name, f"{quoted(name)} is typically {figures} before")

    def _range(self, name: str, theirs: Profile) -> Iterator[Failure]:
        values = self._data.columns[name].values
        low, middle, high = theirs["range"]
        if low == high or not theirs["quantiles"]:
            return
        margin = self._checks.max_range * max(high - low, 0.5 * abs(middle))
        medians = self._batches.medians(values)
        # An amount that is never negative may have a long upper tail, which the scale check allows for.
        failed = (medians < low - margin) | ((medians > high + margin) & (low < 0))
        if low > 0:
            failed |= medians < -self._checks.max_range * max(middle / 2, low)
        for number, where in self._first(failed & self._telling):
            figures = f"{figure(medians[number])} {where}, and it ran from {figure(low)} to {figure(high)}"
            yield Failure("range", name, f"the median of {quoted(name)} is {figures} before")
        extreme = (values < low - (3 if low >= 0 else 20) * margin) | (values > high + 20 * margin)
        if (1 - theirs["zeros"]) * self._before["rows"] >= 5 * FEW_ROWS:
            for number, where in self._first(self._batches.sums(extreme)):
                rows = self._batches.rows[self._batches.numbers == number]
                figures = f"{figure(values[rows][extreme[rows]][0])} {where}"
                usual = f"and ran from {figure(low)} to {figure(high)} before"
                yield Failure("range", name, f"{quoted(name)} holds {figures}, {usual}")

    def _categories(self, name: str, theirs: Profile) -> Iterator[Failure]:
        known = theirs["categories"]
        if not (column := as_categories(self._data.columns[name])):
            return
        codes = np.nan_to_num(column.values, nan=-1).astype(int)
        spellings = {value.casefold() for value in known}
        is_new = np.array([*(value not in known for value in column.names), False])[codes]
        respelled = (
            is_new & np.array([*(value.casefold() in spellings for value in column.names), False])[codes]
        )
        count, rare = self._batches.sums(is_new), max(0.0, 1 - sum(known.values()))
        too_many = count / self._sizes > rare + self._checks.max_new_categories
        # A column with one value for each day, such as the month, gains values in the ordinary course.
        by_chance = (theirs["usual_top"] == 1) | ~unlikely(count, self._sizes, rare + 0.01)
        only_respelled = (self._batches.sums(respelled) == count) & (rare < 1e-4)
        for number, where in self._first(too_many & (only_respelled | ~by_chance)):
            rows = self._batches.rows[self._batches.numbers == number]
            example = quoted(column.names[np.bincount(codes[rows][is_new[rows]]).argmax()])
            figures = f"{share(count[number] / self._sizes[number])} of the {self._data.unit} {where}"
            usual = f"against {share(rare)} before"
            yield Failure(
                "categories", name, f"{quoted(name)} has new values, such as {example}, in {figures}, {usual}"
            )
        if self._has_history and self._data.time:
            for value in theirs["in_every_batch"]:
                code = column.names.index(value) if value in column.names else -2
                absent = (self._batches.sums(codes == code) == 0) & (self._batches.sums(codes >= 0) > 0)
                expected = self._sizes * known[value] >= 15
                for _, where in self._first(absent & self._full & expected):
                    figures = f"0% of the rows {where}, against {share(known[value])} before"
                    yield Failure("categories", name, f"{quoted(name)} is {quoted(value)} in {figures}")
