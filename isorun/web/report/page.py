"""`show --html`: one file that holds the run, its charts and the code that draws them."""

from __future__ import annotations

import base64
import hashlib
import time
from pathlib import Path

from plotly.offline import get_plotlyjs

from isorun.export.curves import Curves
from isorun.results.result import RunResult
from isorun.store.ledger import Ledger
from isorun.web.report import templates
from isorun.web.report.view import RunView

# The rows that a reader without JavaScript gets.
STATIC_ROWS = 200
_CURVE_POINTS = 300_000


def write(result: RunResult, path: Path, trial: int | None = None) -> None:
    """The page opens on `trial`, or on the best one."""
    path.write_text(render(result, trial), encoding="utf-8", errors="replace")


def render(result: RunResult, trial: int | None = None) -> str:
    view = RunView(result, trial)
    importance = view.importance()
    shares = dict(importance["shares"])
    view.axes.sort(key=lambda axis: -shares.get(axis.name, 0))
    context = view.context()
    with Ledger(result.folder.ledger) as ledger:
        context["data"] |= view.curves(Curves(ledger.reports()), view.chosen, _CURVE_POINTS)
        context["data"] |= {"attempts": view.attempts(ledger.memory()), "importance": importance}
    scripts = [f"{templates.script()}\nstartPage();", get_plotlyjs()]
    template = templates.environment().get_template("run.html.j2")
    return template.render(
        **context,
        layout="report.html.j2",
        static_rows=STATIC_ROWS,
        style=templates.asset("page.css"),
        scripts=scripts,
        hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
        now=time.time(),
    )
