"""A run's failures and warnings: each distinct cause once, with its remedy and a log."""

from __future__ import annotations

from isorun.core.text import one_line, plain, plural
from isorun.results import failures as causes
from isorun.results.result import RunResult

_MAX_CAUSES = 10


def _where(labels: list[str]) -> str:
    return labels[0] if len(labels) == 1 else f"{plural(len(labels), 'job')}, first {labels[0]}"


def failures(result: RunResult) -> list[str]:
    groups = causes.failures(result)
    lines = []
    for cases in groups[:_MAX_CAUSES]:
        _, job, last = cases[0]
        where = _where([case.label for case in cases])
        lines.append(f"Failed ({where}): {last.outcome}: {one_line(last.message or '', 1200)}")
        lines += [f"  {plain(last.remedy)}"] if last.remedy else []
        lines.append(f"  Log: {plain(str(job.log()))}")
    if len(groups) > _MAX_CAUSES:
        lines.append(f"And {plural(len(groups) - _MAX_CAUSES, 'more cause')}: see `isorun show --json`.")
    return lines


def warnings(result: RunResult) -> list[str]:
    found = causes.warnings(result)[:_MAX_CAUSES]
    return [f"Warning ({_where(labels)}): {one_line(message, 600)}." for message, labels in found]
