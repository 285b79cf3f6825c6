"""What a reader does with a run's page, in the report and in `isorun ui` alike."""

import base64
import json
import re
import shlex

import pytest
from browser import needs_chromium
from harness import wait_for
from stored_search import BEST, FAILED, HOSTILE, SHORT, write_search

import isorun
from isorun.web.report.table import Column, table_data

pytestmark = needs_chromium
TRIALS = "#board tbody .pinned"


@pytest.fixture(scope="module", params=["report", pytest.param("live", marks=pytest.mark.slow)])
def opened(request, browser, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    write_search(store, "my search")
    with isorun.ui(port=0, store=store) as server:
        report = isorun.load("my search", store=store).report(store / "report.html")
        browser.open(report if request.param == "report" else f"{server.url}runs/my%20search")
        yield store


@pytest.fixture
def page(browser, opened):
    yield browser
    browser.settle()
    assert browser.errors() == []
    browser.js("choices.set(Object.fromEntries([...choices.query.keys()].map((key) => [key, null])))")
    browser.js("showTrial(); showRows(); scrollTo(0, 0)")


def test_pruned_trials_sort_by_the_objective(page):
    page.type("#filter", "status=pruned")
    page.activate("th[data-key=score] button")
    assert page.texts(TRIALS) == ["21", "23", "20", "22"]
    page.press("Enter")
    assert page.texts(TRIALS) == ["22", "20", "23", "21"]


def test_a_pruned_trial_does_not_seem_to_beat_the_winner(page):
    page.activate("th[data-key=score] button")
    assert page.texts(TRIALS)[0] == str(BEST)
    page.type("#filter", "trial=21")
    cells = page.texts("#board tbody td")
    assert cells[:3] == ["", "21", "(0.0020)"] and cells[-1] == "behind the best trial after 1 fold"
    assert "can look better than the winner's" in page.texts("#key")[0]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("units=64", "14 of 30 trials match."),
        ("units = 640", "2 of 30 trials match."),
        ("trial=13", "1 of 30 trials matches."),
        ("Status=Pruned units!=64", "2 of 30 trials match."),
        ("lr>=0.1", "7 of 30 trials match."),
        ("val_loss=0.02", "1 of 30 trials matches."),
        ("failed", "2 of 30 trials match."),
        ("memory>1G", "None of 30 trials matches."),
        ("memory > 150 MiB", "6 of 30 trials match."),
        ("time>40ms", "30 of 30 trials match."),
        ("time<0.1min", "6 of 30 trials match."),
        ("time=10.5s", "24 of 30 trials match."),
        ("val_loss!=0.02", "29 of 30 trials match."),
        ("units==640", "2 of 30 trials match."),
        (
            "memory>lots",
            "Memory needs a size such as 512M or 1.5G in place of lots, so none of 30 trials matches.",
        ),
        ("lr!=small", "lr needs a number in place of small, so none of 30 trials matches."),
        ("trial=99", "None of 30 trials matches."),
        ("unit=64", "No column is named unit, so none of 30 trials matches."),
    ],
)
def test_the_filter_compares_whole_values_and_counts(page, text, count):
    page.type("#filter", text)
    assert page.texts("#count") == [count]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("status=front", [0]),
        ("status!=front", [1, 2]),
        ("loss=mse", [0, 2]),
        ("loss!=mse", [1]),
        ("loss<0.25", [0, 1]),
        ("live!=v1", [1, 2]),
        ("live>v9", [1]),
        ("size>1", "Several columns are named size (write param.size or trial.size)"),
        ("param.size>1", [1]),
        ("trial.size>1", [0, 1, 2]),
        ("started=2026-03-01", [0, 1]),
        ("started>2026-03-01", [2]),
    ],
)
def test_the_filter_reads_labels_versions_dates_and_columns_of_one_name(page, text, found):
    names = {
        "score": "loss",
        "param.loss": "loss",
        "param.size": "size",
        "metric.size": "size",
        "status": "Status",
    }
    columns = [
        *map(Column, names, names.values()),
        Column("live", "Live", unit="version"),
        Column("started", "Started", unit="date"),
    ]
    rows = [
        [
            ("0.1",),
            ("mse",),
            ("1",),
            ("5",),
            (["succeeded", "front"], ""),
            ("v1", "", 1),
            ("2026-03-01 09:00",),
        ],
        [("0.2",), ("mae",), ("2",), ("6",), (["succeeded"], ""), ("v10", "", 10), ("2026-03-01 23:00",)],
        [("0.3",), ("mse",), ("auto",), ("7",), (["pruned"], ""), ("",), ("2026-03-02 01:00",)],
    ]
    script = f"""{{
        const own = table;
        table = {json.dumps(table_data("trial", columns, rows))};
        const {{accepts, problem}} = parseFilter({text!r});
        const found = [0, 1, 2].filter((n) => accepts(table.rows[n]));
        table = own;
        problem ?? found
    }}"""
    assert page.js(script) == found


def test_show_more_keeps_the_keyboards_place(page):
    page.activate("#more")
    rows = page.texts(TRIALS)
    assert len(rows) == 30 and page.js("document.activeElement.textContent") == rows[10]
    page.press("Enter")
    assert page.texts("#trial-title")[0].startswith(f"Trial {rows[10]} ")
    assert page.js("document.activeElement.textContent") == rows[10]


def test_a_failure_has_its_parameters_its_trials_and_a_command_to_paste(page, opened):
    [command] = page.texts("article .command")
    words = ["isorun", "replay", "my search", "--trial", "4", "--fold", "0", "--pdb", "--store", str(opened)]
    assert shlex.split(command) == words
    assert "units=640" in page.texts("article p code")[0]
    assert page.texts("article li a") == [f"trial {number}" for number in FAILED]
    assert HOSTILE in page.texts("article h3")[0] and page.texts("main img") == []
    page.activate("article a[data-trial='9']")
    assert page.texts("#trial-title") == ["Trial 9 failed"]
    assert page.js("document.activeElement.id") == "trial" and page.js("isInView('curves')")


def test_a_very_short_attempt_is_in_the_memory_charts(page):
    page.js(f"choose({SHORT})")
    page.settle()
    for chart in ("growth", "memory"):
        assert page.trace(chart, "too short to sample")["customdata"] == [SHORT] * 3
        assert "too short to sample" in page.texts(f"#{chart}-legend")[0]
    assert page.trace("memory", "too short to sample")["x"] == pytest.approx(
        [63.5 / 60, 67.5 / 60, 71.5 / 60]
    )
    assert page.trace("memory", "other trials")["x"][:3] == pytest.approx([0, 0, 1 / 60])


def test_a_zoomed_log_axis_has_ticks_and_a_double_click_only_undoes_the_zoom(page):
    page.js(
        "Plotly.relayout('axis-0', {'xaxis.range': [-2.9, -2.1], 'yaxis.range': [-1.9, -0.1]}).then(() => 0)"
    )
    page.settle()
    assert page.js("byId('axis-0').layout.xaxis.type") == "log"
    assert len(page.texts("#axis-0 .xtick")) >= 2 and len(page.texts("#axis-0 .ytick")) >= 2
    page.js("Plotly.relayout('progress', {'xaxis.range': [0, 5]}).then(() => 0)")
    page.settle()
    place = page.centre_of("#progress .subplot.xy .trace:nth-child(1) .point")
    page.mouse("mouseMoved", *place)
    wait_for(lambda: page.texts(".hovertext"))
    # Sent from inside the page with its clock stopped, as a busy machine would stretch two real clicks apart.
    page.js(
        f"""{{
            const [clientX, clientY] = {place}, now = Date.now(), getTime = Date.prototype.getTime;
            const target = document.querySelector('#progress .nsewdrag');
            Date.prototype.getTime = () => now;
            for (const detail of [1, 2]) for (const kind of ['mousedown', 'mouseup'])
                target.dispatchEvent(new MouseEvent(kind, {{bubbles: true, detail, clientX, clientY}}));
            Date.prototype.getTime = getTime;
        }}"""
    )
    wait_for(lambda: not page.js("choices.get('zoom.progress')"), 20)
    page.js("new Promise((done) => setTimeout(done, DOUBLE_CLICK + 200))")
    assert page.js("state.trial") == BEST


def test_a_click_in_a_chart_leads_to_the_trials_curves(page):
    page.js("redraw()")
    page.settle()
    place = page.centre_of("#progress .subplot.xy2 .point")
    page.mouse("mouseMoved", *place)
    wait_for(lambda: page.texts(".hovertext"))
    page.click(*place)
    wait_for(lambda: page.texts("#jump:not([hidden])") == ["Trial 4: see its curves"], 20)
    page.activate("#jump")
    assert page.js("isInView('curves')")


def test_every_row_prints(page):
    page.js("addEventListener('beforeprint', () => window.printed = byId('board').tBodies[0].rows.length)")
    assert re.match(rb"%PDF", base64.b64decode(page.send("Page.printToPDF")["data"]))
    assert page.js("printed") == 30
    wait_for(lambda: len(page.texts(TRIALS)) == 10, 20)


def test_a_phone_is_told_that_the_table_scrolls(page):
    hint = "document.querySelector('#leaderboard .sideways').offsetHeight"
    assert page.js(hint) == 0
    page.resize(360)
    wait_for(lambda: page.js(hint) and page.js("document.documentElement.scrollWidth") == 360, 20)
    page.resize(1366)


def test_back_restores_the_trial_the_metric_and_the_filter(page):
    page.js("choose(3)")
    page.select("metric", 1)
    page.type("#filter", "units=640")
    page.js("choose(2)")
    page.js("history.back()")
    wait_for(lambda: page.js("state.trial") == 3, 20)
    page.visit("about:blank")
    history = page.send("Page.getNavigationHistory")
    page.send("Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"])
    wait_for(lambda: page.js("document.body?.ariaBusy") == "false")
    assert page.js("[state.trial, byId('metric').value]") == [3, "val_accuracy"]
    assert page.trace("curves", "fold 0")["y"] == [step / 8 for step in range(8)]
    assert page.texts(TRIALS) == ["4", "9"]
