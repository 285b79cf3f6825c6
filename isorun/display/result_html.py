"""A result as HTML for a notebook. It uses the notebook's own styles, so it suits light and dark themes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape

from isorun.core.records import JobKey, RunStatus, Status
from isorun.core.text import format_number, format_params, format_value, one_line, plain
from isorun.core.units import format_duration, format_size
from isorun.core.worker_ref import WorkerRef
from isorun.results import leaderboard, rerun_command
from isorun.results.leaderboard import spread
from isorun.results.result import RunResult, TrialResult

_MAX_TRIALS = 20
_MAX_FOLDS = 20
_MAX_METRICS = 6
_MAX_PARAMS = 12
_MAX_FAILURES = 10
# Notebooks render text between dollar signs as math, except inside elements of these classes.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def _text(value: object) -> str:
    return escape(plain(str(value)))


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return (
        f'<table class="dataframe {_NO_MATH}"><thead>{line("th", head)}</thead><tbody>{body}</tbody></table>'
    )


def preformatted(lines: Iterable[str]) -> str:
    text = _text("\n".join(lines))
    return f'<pre style="white-space: pre-wrap; margin: 0.5em 0">{text}</pre>' if text else ""


def result_html(result: RunResult) -> str:
    counts = Counter(job.status for trial in result.trials for job in trial.jobs)
    jobs = ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])
    parts = [f"<p><b>{_text(note)}</b></p>" for note in result.outdated]
    parts += [f"<p><b>{_text(result.name)}</b>: {result.status}{f' (jobs: {jobs})' if jobs else ''}</p>"]
    metrics = leaderboard.metric_names(result, _MAX_METRICS)
    if result.ensemble:
        members = [
            [f"{each['run']}:{each['trial']}", f"{each['weight']:.3f}", format_params(each["params"])]
            for each in result.ensemble["members"]
        ]
        parts.append(table(["member", "weight", "parameters"], members))
    if len(result.trials) > 1:
        parts += [_trials(result, metrics), preformatted(leaderboard.close_call(result))]
    if shown := result.best or (result.trials[0] if len(result.trials) == 1 else None):
        if len(result.trials) > 1 or shown.params:
            title = "Best: trial" if len(result.trials) > 1 else "Trial"
            parts.append(f"<p><b>{title} {shown.number}</b> {_text(format_params(shown.params, 600))}</p>")
        # A refit's jobs have no scores of their own.
        parts.append(_folds(shown, [] if result.refit else metrics))
        if result.refit and shown.metrics:
            scores = (f"{name} {spread(shown.metrics.get(name))}" for name in metrics)
            parts.append(preformatted([f"Estimate from cross-validation: {', '.join(scores)}"]))
    lines = [
        *leaderboard.notes(result, "maximize= or minimize="),
        *_problems(result),
        f"Folder: {result.dir}",
    ]
    if result.best and result.settings.mode == "search":
        lines += [
            f"To train trial {result.best.number}:",
            f"  {rerun_command.training_command(result, result.best)}",
        ]
    parts.append(preformatted(lines))
    return f'<div class="{_NO_MATH}">{"".join(parts)}</div>'


def _more(count: int, what: str, where: str) -> str:
    return f"<p>And {count:,} more {what}: see <code>{where}</code>.</p>" if count > 0 else ""


def _trials(result: RunResult, metrics: list[str]) -> str:
    trials = leaderboard.Leaderboard(result).rows
    params = list(dict.fromkeys(name for row in trials for name in row.trial.params))[:_MAX_PARAMS]
    rows = [
        [
            str(row.trial.number),
            row.trial.status,
            f"{row.jobs_done}/{len(row.trial.jobs)}",
            *map(row.score_text, metrics),
            *(one_line(format_value(row.trial.params.get(name, "")), 60) for name in params),
        ]
        for row in trials[:_MAX_TRIALS]
    ]
    head = ["trial", "status", "jobs", *metrics, *params]
    return table(head, rows) + _more(len(trials) - _MAX_TRIALS, "trials", "result.to_frame()")


def _folds(trial: TrialResult, metrics: list[str]) -> str:
    rows = []
    for job in trial.jobs[:_MAX_FOLDS]:
        last = job.attempts[-1] if job.attempts else None
        rows.append(
            [
                "" if job.fold is None else str(job.fold),
                job.status,
                *(format_number(job.metrics[name]) if name in job.metrics else "" for name in metrics),
                format_size(last.peak_memory) if last and last.peak_memory else "",
                format_duration(last.seconds) if last and last.seconds is not None else "",
            ]
        )
    if len(trial.jobs) > 1 and trial.metrics and metrics:
        rows.append(["", "mean ± std", *(spread(trial.metrics.get(name)) for name in metrics), "", ""])
    head = ["fold", "status", *metrics, "peak memory", "time"]
    return table(head, rows) + _more(len(trial.jobs) - _MAX_FOLDS, "folds", "result.trials")


def _problems(result: RunResult) -> list[str]:
    """Each distinct failure and warning, named for the first job that had it."""
    failures: dict[object, str] = {}
    warnings: dict[object, str] = {}
    for trial in result.trials:
        for job in trial.jobs:
            label = JobKey("", trial.number, job.fold).label
            if job.status is Status.FAILED:
                last = job.attempts[-1]
                lines = [
                    f"Failed ({label}): {last.outcome}: {one_line(last.message or '', 600)}",
                    last.remedy,
                ]
                failures.setdefault(last.message, "\n  ".join([*filter(None, lines), f"Log: {job.log()}"]))
            for warning in (warning for attempt in job.attempts for warning in attempt.warnings):
                warnings.setdefault(
                    warning["kind"], f"Warning ({label}): {one_line(warning['message'], 600)}."
                )
    found = [*list(failures.values())[:_MAX_FAILURES], *warnings.values()]
    found += [f"Stopped: {result.reason}."] if result.reason else []
    if result.status is not RunStatus.RUNNING and not result.ok:
        again = ", retry_failed=True" if failures else ""
        if failures and WorkerRef.parse(result.settings.worker).is_pickle:
            again = f", worker={rerun_command.function_name(result)}{again}, allow_changes=True"
        again = ', maximize="METRIC"' if leaderboard.lacks_objective(result) else again
        found.append(
            f"To carry on: isorun.resume({result.name!r}{again}{rerun_command.store_keyword(result)})"
        )
    return found
