"""Checks that compare the data as a whole with its profile."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from isorun.retraining.checks import batches
from isorun.retraining.checks.batches import DAY, Positions
from isorun.retraining.checks.profile import (
    CORRELATION_ROWS,
    LEVELS,
    Profile,
    as_categories,
    correlations,
    counts,
)
from isorun.retraining.checks.reading import EMPTY, Data, Floats
from isorun.retraining.checks.settings import Checks, Failure

# With fewer rows than this, a profile says too little about what is usual.
FEW_ROWS = 20
_LONG_GAP = 90 * DAY


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def share(value: float) -> str:
    return f"{value:.1%}".replace(".0%", "%")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def compare(
    data: Data, now: Profile, before: Profile, new: Positions | None, checks: Checks
) -> Iterator[Failure]:
    yield from _schema(now, before, checks)
    yield from _freshness(data, now, before, new)
    if before["rows"] < FEW_ROWS:
        return
    added = _added(data, before, new)
    yield from _row_count(now, before, added, checks)
    yield from _cut_in_a_row(data, before)
    yield from _duplicates(now, before, added, checks)
    if data.rows < FEW_ROWS:
        return
    turnover = _turnover(data, before, added)
    noise = 2 * math.sqrt(1 / data.rows + 1 / before["rows"])
    for name, ours in now["columns"].items():
        if (theirs := before["columns"].get(name)) is None:
            continue
        if ours["missing"] > theirs["missing"] + max(checks.max_missing, noise):
            figures = f"{share(ours['missing'])} of the rows, against {share(theirs['missing'])} before"
            yield Failure("missing", name, f"{quoted(name)} is missing or unreadable in {figures}")
        elif ours["kind"] == theirs["kind"]:
            if "range" in ours and "range" in theirs:
                yield from _numbers(name, data.columns[name].values, ours, theirs, turnover, checks, before)
            if "categories" in theirs:
                yield from _categories(data, name, theirs, turnover, noise, checks, before["rows"])
            if ours.get("usual_top") == 1 and theirs.get("worst_top", 1) < 0.5 and turnover < 0.5:
                yield from _one_value(name, data.columns[name].values)
    if before["rows"] >= 2 * FEW_ROWS:
        yield from _leaks(data, now, before, checks)


def _added(data: Data, before: Profile, new: Positions | None) -> int:
    return max(0, data.rows - int(before["rows"])) if new is None else len(new)


def _turnover(data: Data, before: Profile, added: int) -> float:
    """Rows that came or went can move any share by this much, however sound they are."""
    return float(added / data.rows + max(0, 1 - (data.rows - added) / before["rows"]))


def lost_link(data: Data, before: Profile, new: Positions | None) -> str | None:
    """Two columns that moved together and no longer do, as after a bad join or a swap."""
    if min(data.rows, before["rows"]) < 2 * FEW_ROWS or data.unit != "rows":
        return None
    links = {name: each["closest"] for name, each in before["columns"].items() if "closest" in each}
    owners, matrix = correlations(data, [name for name in data.columns if name in links])
    turnover = _turnover(data, before, _added(data, before, new))
    for name in sorted(links, key=lambda name: name != data.target):
        other, was = links[name]
        if not (found := matrix[owners == name][:, owners == other]).size:
            continue
        now = float(found.max())
        present = 1 - max(before["columns"][each]["missing"] for each in (name, other))
        # Rows that are known to be the same ones add no noise, but without a trace of them all may be new.
        rows = max(1.0, min(data.rows, before["rows"], CORRELATION_ROWS) * present)
        noise = 6 * (1 - ((was + now) / 2) ** 2) / math.sqrt(rows) * (1 if new is None else 0.5)
        if was - now > max(0.15, 0.2 * was) + turnover + noise:
            figures = f"their correlation is {now:.2f}, against {was:.2f} before"
            return (
                f"{quoted(name)} no longer follows {quoted(other)}: {figures}; look for a bad join or a swap"
            )
    return None


def _one_value(name: str, values: Floats) -> Iterator[Failure]:
    if np.nanmin(values) == np.nanmax(values):
        yield Failure(
            "constant", name, f"{quoted(name)} has one value in 100% of the rows, and had many before"
        )


def _schema(now: Profile, before: Profile, checks: Checks) -> Iterator[Failure]:
    ours, theirs = now["columns"], before["columns"]
    for name in (name for name in theirs if name not in ours and name not in checks.ignore):
        yield Failure("columns", name, f"the column {quoted(name)} is gone")
    for name, column in ours.items():
        if name not in theirs:
            yield Failure("columns", name, f"the column {quoted(name)} is new")
        elif column["kind"] != (kind := theirs[name]["kind"]) and kind != EMPTY:
            if column["kind"] != EMPTY:
                yield Failure("columns", name, f"{quoted(name)} is of type {column['kind']}, and was {kind}")
            elif theirs[name]["missing"] < 0.9:
                figures = f"100% of the rows, against {share(theirs[name]['missing'])} before"
                yield Failure("missing", name, f"{quoted(name)} is missing in {figures}")


def _freshness(data: Data, now: Profile, before: Profile, new: Positions | None) -> Iterator[Failure]:
    if not data.time or data.time != before["time"] or None in (now["newest"], before["newest"]):
        return
    name = data.time
    ours, theirs = (batches.moment(data, each["newest"]) for each in (now, before))
    if now["newest"] < before["newest"]:
        yield Failure("freshness", name, f"the newest {quoted(name)} is {ours}, and was {theirs} before")
    elif now["dated"] and new is not None and before["batches"]["count"] >= 10:
        gap = np.diff(np.sort(np.r_[before["newest"], data.columns[name].values[new]])).max(initial=0)
        if gap > max(_LONG_GAP, 3 * before["longest_gap"]):
            jump = f"jumps by {gap / DAY:,.0f} days on its way from {theirs} to {ours}"
            yield Failure("freshness", name, f"{quoted(name)} {jump}")
    times = data.columns[name].values
    old = np.unique(times[times <= before["newest"]])
    # A sample that has been thinned has longer gaps, but not of several batches.
    least = 3 * max(before["longest_gap"], DAY if now["dated"] else 0)
    if before["batches"]["count"] >= 10 and (gaps := np.diff(old)).max(initial=0) > least:
        start, end = (batches.moment(data, old[gaps.argmax() + each]) for each in (0, 1))
        yield Failure("rows", None, f"the rows between {start} and {end} in {quoted(name)} are gone")


def _row_count(now: Profile, before: Profile, added: int, checks: Checks) -> Iterator[Failure]:
    ours, theirs = now["rows"], before["rows"]
    # An export that holds only the latest period is as large as that period was busy.
    least = 1 / checks.max_scale_newest if now["time"] and added == ours else 1
    if ours < least * (1 - checks.max_shrink) * theirs or ours > checks.max_growth * theirs:
        yield Failure("rows", None, f"there are {ours:,} {now['unit']}, against {theirs:,} before")


def _cut_in_a_row(data: Data, before: Profile) -> Iterator[Failure]:
    """An editor may drop the last line end too, so rows must be lost, or the last row unfinished."""
    if data.ends_line is not False or not before.get("ends_line") or not data.columns:
        return
    name, column = list(data.columns.items())[-1]
    cells = column.values if data.open_partition else column.values[-1:]
    is_unfinished = np.isnan(cells).any() and not before["columns"].get(name, {}).get("missing")
    if data.open_partition:
        if is_unfinished:
            yield Failure("rows", None, f"the partition {quoted(data.open_partition)} breaks off in a row")
    elif is_unfinished or data.rows < before["rows"]:
        figures = f"row {data.rows:,}, and had {before['rows']:,} whole rows before"
        yield Failure("rows", None, f"the file breaks off in {figures}")


def _duplicates(now: Profile, before: Profile, added: int, checks: Checks) -> Iterator[Failure]:
    ours, theirs = (each["duplicates"] / max(each["rows"], 1) for each in (now, before))
    more, growth = now["duplicates"] - before["duplicates"], now["rows"] / before["rows"]
    # Rows that repeat by chance do so more often in a larger table, and in its new rows most of all.
    in_all = more >= 5 and ours > checks.max_duplicates + theirs * max(1.5, growth)
    arrived = max(added, now["rows"] - before["rows"])
    least = 10 if theirs else 1 if now["time"] else 2
    # Where rows come in groups, as bookings do, some days have far more repeats than the rest.
    usual = max(3 * theirs * growth, before.get("worst_duplicates", 0) if now["time"] else 0)
    in_new = arrived and more >= max(least, (4 * checks.max_duplicates + usual) * arrived)
    if in_all or in_new:
        figures = f"{now['duplicates']:,} rows are duplicates, against {before['duplicates']:,} before"
        yield Failure("duplicates", None, figures)


def _distance(values: Floats, quantiles: list[float]) -> float:
    """The largest share of the values that has crossed one of the earlier quantiles."""
    ordered, marks = np.sort(values), np.array(quantiles)
    below = np.searchsorted(ordered, marks - 1e-5 * np.abs(marks), "left") / len(ordered)
    up_to = np.searchsorted(ordered, marks + 1e-5 * np.abs(marks), "right") / len(ordered)
    return float(max((below - LEVELS).max(), (LEVELS - up_to).max()))


def _numbers(
    name: str,
    values: Floats,
    ours: Profile,
    theirs: Profile,
    turnover: float,
    checks: Checks,
    before: Profile,
) -> Iterator[Failure]:
    known = values[~np.isnan(values)]
    earlier = before["rows"] * (1 - theirs["missing"])

    def noise(count: float, earlier_count: float) -> float:
        return turnover + 2 * math.sqrt(1 / max(count, 1) + 1 / max(earlier_count, 1))

    emptied = ours["zeros"] == 1 and (1 - theirs["zeros"]) * earlier >= FEW_ROWS and turnover < 0.2
    # Gaps that an export has filled with 0, in a column that never held one.
    filled = not theirs["zeros"] and ours["zeros"] > checks.max_missing + turnover and earlier >= 5 * FEW_ROWS
    if (
        emptied
        or filled
        or abs(ours["zeros"] - theirs["zeros"]) > checks.max_shift + noise(len(known), earlier)
    ):
        figures = f"{share(ours['zeros'])} of the rows, against {share(theirs['zeros'])} before"
        yield Failure("constant", name, f"{quoted(name)} is 0 in {figures}")
    if not (ours["quantiles"] and theirs["quantiles"]):
        return
    (low, middle, high), was = ours["range"], theirs["quantiles"]
    if low == high and was[2] != was[-3] and turnover < 0.5:
        figures = f"{figure(low)}, and ran from {figure(was[0])} to {figure(was[-1])} before"
        yield Failure("constant", name, f"{quoted(name)} is always {figures}")
    nonzero = known[known != 0]
    if _distance(nonzero, was) <= 0.1 + noise(len(nonzero), earlier * (1 - theirs["zeros"])):
        return
    size, usual = ours["magnitude"][1], theirs["magnitude"][1]
    if max(size / usual, usual / size) >= checks.max_scale:
        yield Failure(
            "scale", name, f"{quoted(name)} is typically {figure(size)}, against {figure(usual)} before"
        )
    elif abs(ours["quantiles"][10] - was[10]) > checks.max_range * max(was[-2] - was[1], 0.25 * usual) or (
        was[0] > 0 > ours["quantiles"][-1]
    ):
        figures = f"{figure(middle)}, against {figure(theirs['range'][1])} before"
        yield Failure("range", name, f"the median of {quoted(name)} is {figures}")


def _categories(
    data: Data, name: str, theirs: Profile, turnover: float, noise: float, checks: Checks, earlier: int
) -> Iterator[Failure]:
    known = theirs["categories"]
    if not (column := as_categories(data.columns[name])):
        return
    found = counts(column)
    shares = dict(zip(column.names, found / max(found.sum(), 1), strict=True))
    unseen = {value: part for value, part in shares.items() if part and value not in known}
    rare = 1 - sum(known.values())
    is_new_class = name == data.target and rare < 1e-4 and sum(unseen.values()) * data.rows >= 3
    if is_new_class or sum(unseen.values()) > rare + checks.max_new_categories + turnover:
        example = quoted(max(unseen, key=lambda value: unseen[value]))
        figures = f"{share(sum(unseen.values()))} of the {data.unit}, against {share(rare)} before"
        yield Failure("categories", name, f"{quoted(name)} has new values, such as {example}, in {figures}")
    present = 1 - theirs["missing"]
    for value, was in known.items():
        now = shares.get(value, 0.0)
        expected = was * present * min(data.rows, earlier)
        vanished = not now and expected >= 15 and was > (0 if name == data.target else 0.02) + turnover / 2
        if vanished or abs(now - was) > checks.max_shift + turnover + noise / 2:
            figures = f"{share(now)} of the {data.unit}, against {share(was)} before"
            yield Failure("categories", name, f"{quoted(name)} is {quoted(value)} in {figures}")


def _leaks(data: Data, now: Profile, before: Profile, checks: Checks) -> Iterator[Failure]:
    """Two columns that suddenly move as one: the usual sign that one is made from the target."""
    for name in sorted(now["columns"], key=lambda name: name != data.target):
        other, ours = now["columns"][name].get("closest", (None, 0))
        theirs = before["columns"].get(name, {}).get("closest", (None, 1))[1]
        if ours >= checks.max_correlation and 5 * (1 - ours**2) < 1 - theirs**2 > 0.02:
            figures = f"with correlation {ours:.3f}, where the closest column had {theirs:.3f} before"
            yield Failure("leak", other, f"{quoted(other)} follows {quoted(name)} {figures}")
            return
