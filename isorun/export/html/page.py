"""`show --html`: one file that holds the run, its charts and the code that draws them."""

from __future__ import annotations

import base64
import hashlib
import json
import time
from collections import Counter
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

import isorun
from isorun.core import text, units
from isorun.export.html import failures, leaderboard, parameters, payload, timeline
from isorun.results import failures as causes
from isorun.results.leaderboard import stored_notes
from isorun.results.result import RunResult

_SCRIPTS = ("plotting.js", "scores.js", "attempts.js", "page.js")
_MAX_PARAMETER_COLUMNS = 12


def write(result: RunResult, path: Path, trial: int | None = None) -> None:
    """The page opens on `trial`, or on the best one."""
    path.write_text(render(result, trial), encoding="utf-8", errors="replace")


def render(result: RunResult, trial: int | None = None) -> str:
    scripts = [get_plotlyjs(), "\n".join(map(_source, _SCRIPTS))]
    template = _environment().from_string(_source("page.html.j2"))
    return template.render(
        **_facts(result, trial),
        style=_source("page.css"),
        scripts=scripts,
        hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
        version=isorun.__version__,
        now=time.time(),
    )


def _facts(result: RunResult, trial: int | None) -> dict[str, Any]:
    settings, cases = result._header.settings, causes.cases(result)
    axes = parameters.axes([each.params for each in result.trials], settings.params)
    table = leaderboard.Table(result, trial, min(len(axes), _MAX_PARAMETER_COLUMNS))
    shares = parameters.importance(axes, table.scores | table.estimates)
    axes.sort(key=lambda axis: -shares.get(axis.name, 0))
    times = timeline.lay_out(cases)
    chosen = table.rows[0].trial.number if trial is None and table.rows else trial
    data = payload.build(result, table, times, axes, chosen)
    best = result.best.params if result.best else {}
    shown, hidden = failures.failures(cases, result.dir)
    return {
        "result": result,
        "settings": settings,
        "worker": " ".join(settings.command or [Path(settings.worker or "").name]),
        "counts": Counter(each.status.value for each in result.trials),
        "job_counts": Counter(job.status.value for each in result.trials for job in each.jobs),
        "board": table,
        "columns": [axis.name for axis in axes[:_MAX_PARAMETER_COLUMNS]],
        "axes": axes,
        "varied": {axis.name: best[axis.name] for axis in axes if axis.name in best},
        "shares": shares,
        "timeline": times,
        "peak": max((case.attempt.peak_memory or 0 for case in cases), default=0),
        "ooms": sum("oom" in attempt for attempt in data["attempts"]),
        "leaks": sum("leak" in attempt for attempt in data["attempts"]),
        "failures": shown,
        "more_failures": hidden,
        "warnings": causes.warnings(result),
        "notes": stored_notes(result),
        "data": data,
        # With no "<" in it, no text can end the script element that holds the data.
        "data_json": json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    }


def _source(name: str) -> str:
    return resources.files("isorun.export.html").joinpath("assets", name).read_text(encoding="utf-8")


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        line=text.one_line,
        number=text.format_number,
        value=text.format_value,
        params=text.format_params,
        plural=text.plural,
        size=units.format_size,
        duration=units.format_duration,
        date=lambda when: time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(when)),
    )
    return environment
