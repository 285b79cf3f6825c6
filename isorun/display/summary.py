"""The text that ends a run, and that `isorun show` prints."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from isorun.core.records import RunStatus, Status
from isorun.core.text import format_params, one_line, plain
from isorun.core.units import format_duration, format_size
from isorun.display import failures
from isorun.display.table import aligned
from isorun.results import derived, leaderboard, rerun_command
from isorun.results.leaderboard import Leaderboard, formatter, metric_names
from isorun.results.leaderboard import spread as spread
from isorun.results.result import RunResult, TrialResult

_MAX_METRICS = 4
_MAX_TRIALS = 20


class Table(NamedTuple):
    # The first row is the header.
    rows: list[list[str]]
    above: Sequence[str] = ()
    below: Sequence[str] = ()
    # The number of trials that were left out.
    hidden: int = 0


def command_for(result: RunResult, verb: str) -> str:
    """The command that applies `verb` to this run from the current folder."""
    return " ".join(
        map(rerun_command.quoted, ["isorun", verb, result.name, *rerun_command.store_flag(result)])
    )


def headline(result: RunResult) -> str:
    counts = f"jobs: {_counted(job.status for trial in result.trials for job in trial.jobs)}"
    if result.ensemble:
        counts = f"an ensemble of {len(result.ensemble['members'])}"
    if _is_search(result):
        counts = f"trials: {_counted(trial.status for trial in result.trials)}; {counts}"
    return plain(f"{result.name}: {result.status}" + (f" ({counts})" if result.trials else ""))


def _counted(statuses: Iterable[Status]) -> str:
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])


def _is_search(result: RunResult) -> bool:
    return result.settings.mode == "search"


def problems(result: RunResult) -> list[str]:
    """What went wrong and what to do next. With --quiet, only these lines are printed."""
    lines = failures.failures(result)
    if result.reason:
        lines.append(f"Stopped: {plain(result.reason)}.")
    failed = any(job.status is Status.FAILED for trial in result.trials for job in trial.jobs)
    if result.status is RunStatus.PARTIAL and result.ok:
        lines.append(f"To train the other folds: {command_for(result, 'resume')}")
    if result.status not in (RunStatus.RUNNING, RunStatus.QUEUED) and not result.ok:
        if leaderboard.lacks_objective(result):
            lines.append(f"To carry on: {command_for(result, 'resume')} --maximize METRIC (or --minimize)")
        elif leaderboard.lacks_required_metric(result):
            lines.append(f"To carry on: {command_for(result, 'resume')} --require 'METRIC<=LIMIT'")
        elif failed:
            again = f"{command_for(result, 'resume')} --retry-failed"
            lines.append(f"To rerun what failed: {again} (with --allow-changes after an edit)")
        elif result.status is not RunStatus.COMPLETE:
            lines.append(f"To carry on: {command_for(result, 'resume')}")
    return lines


def _shown(result: RunResult, trial: TrialResult | None) -> TrialResult | None:
    return trial or result.best or result.nearest or (result.trials[0] if len(result.trials) == 1 else None)


def scores(
    result: RunResult, trial: TrialResult | None = None, everything: bool = False
) -> list[list[str] | Table]:
    """The start of the summary, as paragraphs and tables. A notebook shows the same."""
    ranking_metrics = max(2, len(result.objectives.metrics))
    metrics = metric_names(result, None if everything else max(_MAX_METRICS, ranking_metrics))
    parts: list[list[str] | Table] = [[*map(plain, result.outdated)], [headline(result)]]
    parts.append(
        [plain(text) for text in (result.tags and f"Tags: {', '.join(result.tags)}", result.note) if text]
    )
    if len(result.trials) > 1 and trial is None:
        parts.append(_trial_table(result, metrics if everything else metrics[:ranking_metrics], everything))
        parts.append(leaderboard.close_call(result))
    if result.ensemble:
        parts.append(_member_table(result.ensemble["members"]))
    if shown := _shown(result, trial):
        title = "Best: trial" if shown is result.best and len(result.trials) > 1 else "Trial"
        title = "Nearest: trial" if shown is result.nearest else title
        named = [f"{title} {shown.number}  {format_params(shown.params, 600)}"] if shown.params else []
        why = [f"{shown.status.capitalize()}: {one_line(shown.reason)}."] if shown.reason else []
        # A refit's jobs have no scores of their own.
        jobs = _fold_rows(shown, [], "seed") if result.refit else _fold_rows(shown, metrics)
        parts.append(Table([] if result.refit and result.ensemble else jobs, named, why))
        if result.refit and shown.metrics:
            estimates = (f"{name} {spread(shown.metrics.get(name))}" for name in metrics)
            parts.append([plain(f"Estimate from cross-validation: {', '.join(estimates)}")])
    return parts


def how_to_train(result: RunResult, trial: TrialResult | None) -> list[str]:
    if not (trial and _is_search(result)):
        return []
    return [f"To train trial {trial.number}:", f"  {rerun_command.training_command(result, trial)}"]


def _lines(table: Table, result: RunResult) -> list[str]:
    more = [f"({table.hidden:,} more: {command_for(result, 'show')} --all)"] if table.hidden else []
    return [*table.above, *aligned(table.rows), *table.below, *more]


def summary(result: RunResult, trial: TrialResult | None = None, everything: bool = False) -> str:
    """The run as text. `trial` shows that trial's folds, and `everything` lists every trial and metric."""
    shown, parts = _shown(result, trial), scores(result, trial, everything)
    sections = [_lines(part, result) if isinstance(part, Table) else part for part in parts]
    notes = leaderboard.notes(result, "--maximize or --minimize")
    sections += [[*failures.warnings(result), *notes], problems(result)]
    if (
        shown
        and not result.ensemble
        and not shown.discarded
        and any(job.status is Status.SUCCEEDED for job in shown.jobs)
    ):
        first = shown.jobs[0]
        place = first.dir if first.fold is None else f"{first.dir.parent}{os.sep}fold-*"
        sections.append([plain(f"Models: {place}")])
    elif result.trials:
        sections.append([plain(f"Folder: {result.dir}")])
    sections.append(derived.next_commands(result))
    sections.append(how_to_train(result, trial or result.best))
    return "\n\n".join("\n".join(section) for section in sections if section)


def _member_table(members: list[dict[str, Any]]) -> Table:
    rows = [
        [f"{each['run']}:{each['trial']}", f"{each['weight']:.3f}", format_params(each["params"])]
        for each in members
    ]
    return Table([["member", "weight", "parameters"], *rows])


def _size(size: int) -> str:
    return format_size(size) if size else ""


def _trial_table(result: RunResult, metrics: list[str], everything: bool) -> Table:
    trials = result.trials
    shown = Leaderboard(result).rows[: None if everything else _MAX_TRIALS]
    # Parameters that are the same in every trial are shown once, with the best trial.
    first = result.trials[0].params
    shared = {
        name
        for name, value in first.items()
        if result.best and all(name in t.params and repr(t.params[name]) == repr(value) for t in trials)
    }
    rows = [["trial", "status", "", "folds", *metrics, "peak memory", "parameters"]]
    for row in shown:
        trial = row.trial
        folds = f"{row.jobs_done}/{len(trial.jobs)}" if len(trial.jobs) > 1 else ""
        scores = [row.score_text(name) for name in metrics]
        params = format_params({name: value for name, value in trial.params.items() if name not in shared})
        mark = "front" if row.on_front else f"misses {', '.join(row.unmet)}" if row.unmet else ""
        mark = ", ".join(filter(None, (mark, row.version)))
        peak = "" if "peak_memory" in metrics else _size(row.peak_memory)
        rows.append([str(trial.number), trial.status, mark, folds, *scores, peak, params])
    return Table(rows, hidden=len(trials) - len(shown))


def _fold_rows(trial: TrialResult, metrics: list[str], heading: str = "fold") -> list[list[str]]:
    rows = [[heading, "status", *metrics, "epoch", "batch", "attempts", "peak memory", "time"]]
    retried = any(len(job.attempts) > 1 for job in trial.jobs)
    for job in trial.jobs:
        last = job.attempts[-1] if job.attempts else None
        batch = str(last.batch_size) if last and last.batch_size else ""
        if last and last.batch_size != last.requested_batch_size:
            batch += f" (asked {last.requested_batch_size})"
        rows.append(
            [
                "" if job.fold is None else str(job.fold),
                f"failed: {last.outcome}" if last and job.status is Status.FAILED else job.status,
                *(
                    formatter(trial, name)(job.metrics[name]) if name in job.metrics else ""
                    for name in metrics
                ),
                str(job.epoch or ""),
                batch,
                str(len(job.attempts)) if retried else "",
                _size(max((attempt.peak_memory or 0 for attempt in job.attempts), default=0)),
                format_duration(last.seconds) if last and last.seconds is not None else "",
            ]
        )
    if len(trial.jobs) > 1 and trial.metrics and metrics:
        rows.append(
            [
                "",
                "mean ± std",
                *(spread(trial.metrics.get(name), formatter(trial, name)) for name in metrics),
                *[""] * 5,
            ]
        )
    return rows
