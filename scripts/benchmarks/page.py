"""Measures `isorun ui` in headless Chromium: opening a large run, news of a result, and the cost of watching.

python scripts/benchmarks/page.py [--rounds N] [--jobs N] [--only open|news|report|cost]
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from isorun.core.records import Attempt, JobRecord, Outcome, Report, RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.store.folders import RunFolder
from isorun.store.ledger import Header, LedgerWriter
from isorun.system.lock import Lock

ISORUN = [sys.executable, "-m", "isorun"]
STEPS = 20
# A fixed amount of work, about half a second, with ten reports.
WORKER = """
def train(job):
    for step in range(10):
        sum(range(2_500_000))
        job.report(step, loss=job.params["n"] / (step + 1))
"""
UNTIL = """new Promise((done) => {{
    const check = () => ({}) ? done(performance.now() / 1000) : setTimeout(check, 10);
    check();
}})"""
# Run before the page's own scripts. A chart counts once the frame that holds it has been painted.
STOPWATCH = """
window.shown = {};
const parts = { table: "#board tbody tr", chart: "#progress :is(.dots, .point)", plotly: "#progress .point" };
new MutationObserver(() => {
    for (const [name, selector] of Object.entries(parts)) {
        if (!document.querySelector(selector)) continue;
        delete parts[name];
        requestAnimationFrame(() => setTimeout(() => (shown[name] = performance.now() / 1000)));
    }
}).observe(document, { childList: true, subtree: true });
"""


def add_trial(ledger: LedgerWriter, number: int, folds: int, loss: float) -> None:
    draw = random.Random(number)
    params = {"lr": 10 ** draw.uniform(-5, -1), "dropout": draw.random(), "units": draw.choice([32, 64, 128])}
    ledger.put_trial(TrialRecord(number, params, Status.SUCCEEDED))
    for index in range(folds):
        fold, score = index if folds > 1 else None, loss + draw.random() / 100
        started = 1e9 + 5 * (number * folds + index)
        attempt = Attempt(1, outcome=Outcome.SUCCEEDED, started=started, seconds=19, peak_memory=500 << 20)
        ledger.put_attempt(number, fold, attempt, [[age, (410 + 5 * age) << 20] for age in range(19)])
        ledger.put_job(number, JobRecord(fold, Status.SUCCEEDED, {"val_loss": score, "loss": score / 2}))
        for step in range(STEPS):
            metrics = {"val_loss": score + 1 / (step + 1), "loss": score / 2 + 1 / (step + 1)}
            ledger.add_report(Report(number, fold, 1, step, metrics, 0))


@contextmanager
def large_run(store: Path, jobs: int, folds: int) -> Iterator[LedgerWriter]:
    """A search that is still going."""
    folder = RunFolder(store / f"folds-{folds}")
    folder.path.mkdir(parents=True)
    settings = Settings(mode="search", worker="w.py:train", folds=folds if folds > 1 else None)
    with Lock(folder.lock, "The run"), closing(LedgerWriter(folder.ledger)) as ledger:
        ledger.put_header(Header(settings, {}, RunStatus.RUNNING, None, 1e9, []))
        for number in range(jobs // folds):
            add_trial(ledger, number, folds, 1 + random.Random(-number).random())
        ledger.commit()
        yield ledger


@contextmanager
def server(store: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [*ISORUN, "ui", "--port", "0", "--json", "--store", str(store)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            yield json.loads(process.stdout.readline())["url"], psutil.Process(process.pid)
        finally:
            process.terminate()


def show(name: str, values: list[float], unit: str = "s") -> None:
    print(f"{name:68} {median(values):6.2f} {unit} ({min(values):.2f} to {max(values):.2f})", flush=True)


def measure_large(browser: Any, store: Path, folds: int, options: argparse.Namespace) -> None:
    jobs, rounds, only = options.jobs, options.rounds, options.only
    shape = f"{jobs // folds:,} trials of {folds} fold{'s' * (folds > 1)}"
    with large_run(store, jobs, folds) as ledger:
        openings, delays = [], []
        stopwatch = browser.send("Page.addScriptToEvaluateOnNewDocument", source=STOPWATCH)
        for _ in range(rounds if only in (None, "open") else 0):
            # A new server on a new port, so that neither it nor the browser has anything cached.
            with server(store) as (url, _):
                browser.visit(f"{url}runs/folds-{folds}")
                browser.js(UNTIL.format("shown.plotly"))
                openings.append(browser.js("shown"))
                browser.visit("about:blank")
        browser.send("Page.removeScriptToEvaluateOnNewDocument", **stopwatch)
        parts = {"table": "summary and leaderboard", "chart": "the first chart", "plotly": "it can be zoomed"}
        for part, name in parts.items() if openings else ():
            show(f"Opening {shape}: {name}", [each[part] for each in openings])
        if only in (None, "news"):
            with server(store) as (url, _):
                browser.open(f"{url}runs/folds-{folds}")
                for extra in range(3 * rounds):
                    time.sleep(random.random())
                    add_trial(ledger, number := jobs // folds + extra, folds, -extra)
                    ledger.commit()
                    began = time.monotonic()
                    browser.js(UNTIL.format(f"byId('board').tBodies[0].rows[0].dataset.id == {number}"))
                    delays.append(time.monotonic() - began)
                browser.visit("about:blank")
            show(f"From a commit to the leaderboard, {shape}", delays)
    if only in (None, "report") and folds > 1:
        report, began = store / "report.html", time.monotonic()
        command = [*ISORUN, "show", f"folds-{folds}", "--store", str(store), "--html", str(report)]
        subprocess.run(command, check=True, capture_output=True)
        show(
            f"Writing the report of {shape}, {report.stat().st_size / 1e6:.0f} MB", [time.monotonic() - began]
        )
        browser.open(report)
        show("Loading it, until every chart is drawn", [browser.js("performance.now() / 1000")])
        browser.visit("about:blank")


def measure_cost(browser: Any, folder: Path, rounds: int) -> None:
    """The same grid on every core, by turns unwatched and watched from a browser on this machine."""
    (folder / "w.py").write_text(WORKER)
    cores = len(os.sched_getaffinity(0))
    values = ",".join(map(str, range(12 * cores)))
    seconds: dict[bool, list[float]] = {False: [], True: []}
    shares = []
    with server(folder / "runs") as (url, process):
        for number, watched in enumerate([False, True] * rounds):
            command = [*ISORUN, "run", "w.py", "-p", f"n={values}", "--jobs", str(cores), "-q"]
            if watched:
                browser.open(f"{url}runs/run-{number}?sort=trial")
            began, cpu = time.monotonic(), sum(process.cpu_times()[:2])
            subprocess.run([*command, "--name", f"run-{number}", "--store", "runs"], cwd=folder, check=True)
            seconds[watched].append(time.monotonic() - began)
            if watched:
                shares.append(100 * (sum(process.cpu_times()[:2]) - cpu) / seconds[True][-1])
                browser.js(UNTIL.format("document.querySelector('h1 .complete')"))
                browser.visit("about:blank")
    show(f"{12 * cores} jobs on {cores} cores, unwatched", seconds[False])
    show("The same, with the page open in a browser on the same cores", seconds[True])
    show("The server's CPU meanwhile", shares, "% of a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=["open", "news", "report", "cost"])
    parser.add_argument("--jobs", type=int, default=10_000, help="of the large runs")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[2] / "tests/support"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        with closing(importlib.import_module("browser").Browser(folder / "profile")) as browser:
            browser.resize(1366)
            for folds in (5, 1) if options.only != "cost" else ():
                measure_large(browser, folder / "large", folds, options)
            if options.only in (None, "cost"):
                measure_cost(browser, folder, options.rounds)


if __name__ == "__main__":
    main()
