"""Tell the user how a training file was read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from .features import MAX_LEVELS, Column
from .reader import CATEGORY, NUMBER, Floats, Labels, Values, Verdict, quote
from .shared import counted, listed
from .target import Target

_RECENT_DAYS = (25_569, 51_136)  # 1970 to 2039, as a spreadsheet counts days.
_CONVENTIONS = {"comma": "decimal comma", "dmy": "day first", "mdy": "month first"}


def describe(
    values: Values,
    target: Target,
    y: Floats,
    verdicts: Mapping[str, Verdict],
    columns: Mapping[str, Column],
    roles: Mapping[str, str | None],
) -> str:
    """`roles` names the id, group and time columns."""
    table = values.table
    task = f"classification of {listed(map(quote, target.classes))}" if target.classes else "regression"
    task += " of log(1 + target)" * target.log
    lines = [f"target: {quote(target.name)}{_details(values, target.name, None, verdicts)}, {task}"]
    lines += [f"{role}: {quote(name)}" for role, name in roles.items() if name]
    kinds = defaultdict(list)
    for name, verdict in verdicts.items():
        if name in columns:
            kinds[verdict.kind].append(quote(name) + _details(values, name, columns[name], verdicts))
        elif name not in (target.name, *roles.values()):
            kinds["not used"].append(f"{quote(name)} ({verdict.reason or verdict.kind})")
    for kind, entries in kinds.items():
        lines += _wrapped(kind, entries)
    lines += dict.fromkeys(table.notes)
    if doubtful := [quote(name) for name, column in columns.items() if _may_be_days(column, verdicts[name])]:
        lines.append(
            f"Read as numbers, though they could be a spreadsheet's dates: {listed(doubtful)}. "
            "If they are, give -p datetime=NAME."
        )
    if len(unlabelled := np.flatnonzero(np.isnan(y))):
        marks = sorted(set(table.columns[target.name].take(unlabelled).unique().to_pylist()) - {""})
        lines.append(
            f"Neither trained on nor validated, with no target: {counted(len(unlabelled), 'row')} "
            f"({table.where(unlabelled)})."
        )
        if marks and target.classes:
            lines.append(
                f"Taken for no target: {listed(map(quote, marks))}. For a class, give -p not_missing=VALUE."
            )
    return "\n  ".join([f"Read {table.source} ({table.form}): {counted(len(table), 'row')}", *lines])


def _details(values: Values, name: str, column: Column | None, verdicts: Mapping[str, Verdict]) -> str:
    details = [_CONVENTIONS.get(values.used.get(name, ""), "")]
    if column is not None:
        if isinstance(column, Labels) and verdicts[name].kind == CATEGORY:
            count = len(column.counts().keys() - {""})
            details.append(
                counted(count, "value") + f", the commonest {MAX_LEVELS} used" * (count > MAX_LEVELS)
            )
        missing = np.count_nonzero(values.missing(name, quantity=not isinstance(column, Labels)))
        details += [verdicts[name].reason, f"{missing:,} missing" if missing else ""]
    return f" ({', '.join(filter(None, details))})" if any(details) else ""


def _may_be_days(column: Column, verdict: Verdict) -> bool:
    if isinstance(column, Labels) or verdict.kind != NUMBER:
        return False
    return bool(_RECENT_DAYS[0] <= np.fmin.reduce(column) and np.fmax.reduce(column) <= _RECENT_DAYS[1])


def _wrapped(kind: str, entries: list[str]) -> list[str]:
    lines = [f"{kind}:"]
    for index, entry in enumerate(entries):
        if index and len(lines[-1]) + len(entry) > 90:
            lines.append(" ")
        lines[-1] += f" {entry}{',' * (index < len(entries) - 1)}"
    return lines
