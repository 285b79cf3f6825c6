"""A result as HTML for a notebook. It uses the notebook's own styles, so it suits light and dark themes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from isorun.core.records import RunStatus, Status
from isorun.core.text import plain
from isorun.core.worker_ref import WorkerRef
from isorun.display import failures, summary
from isorun.display.table import filled_columns
from isorun.results import leaderboard, rerun_command
from isorun.results.result import RunResult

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
    """The terminal's summary, with real tables and with its advice in Python's terms."""
    lines = [
        *failures.warnings(result),
        *leaderboard.notes(result, "maximize= or minimize="),
        *failures.failures(result),
        *([f"Stopped: {result.reason}."] if result.reason else []),
        *_how_to_carry_on(result),
        f"Folder: {result.dir}",
        *summary.how_to_train(result, result.best),
    ]
    return f'<div class="{_NO_MATH}">{"".join(map(_html, [*summary.scores(result), lines]))}</div>'


def _html(part: list[str] | summary.Table) -> str:
    if not isinstance(part, summary.Table):
        return preformatted(part)
    rows = list(zip(*filled_columns(part.rows), strict=True))
    more = (
        f"<p>And {part.hidden:,} more trials: see <code>result.to_frame()</code>.</p>" if part.hidden else ""
    )
    return (
        preformatted(part.above)
        + (table(rows[0], rows[1:]) if rows else "")
        + preformatted(part.below)
        + more
    )


def _how_to_carry_on(result: RunResult) -> list[str]:
    if result.status is RunStatus.RUNNING or result.ok:
        return []
    failed = any(job.status is Status.FAILED for trial in result.trials for job in trial.jobs)
    again = ", retry_failed=True" if failed else ""
    if failed and WorkerRef.parse(result.settings.worker).is_pickle:
        again = f", worker={rerun_command.function_name(result)}{again}, allow_changes=True"
    again = ', maximize="METRIC"' if leaderboard.lacks_objective(result) else again
    return [f"To carry on: isorun.resume({result.name!r}{again}{rerun_command.store_keyword(result)})"]
