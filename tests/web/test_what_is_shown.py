"""Whatever is on the screen belongs to the name above it, also as the store changes under the page."""

import shutil
from contextlib import closing

import pytest
from browser import needs_chromium
from harness import wait_for
from stored_search import BEST, write_search

import isorun
from isorun.core.records import Attempt, JobRecord, Outcome, Report, RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.store import labels
from isorun.store.folders import RETRAIN_FILE, RunFolder
from isorun.store.ledger import Header, LedgerWriter
from isorun.system.lock import Lock
from isorun.web import watched

pytestmark = needs_chromium
# Notes each moment at which the page has another trial's curve or attempts under the heading.
WATCHDOG = """window.wrong = []; new MutationObserver(() => {
    const named = byId('trial-title').textContent.split(' ')[1];
    const drawn = byId('curves').data?.at(-1)?.name.split(' ')[1];
    const listed = byId('attempts').querySelector('a')?.search.match(/trial=(\\d+)/)[1];
    if ((drawn ?? named) !== named || (listed ?? named) !== named) wrong.push([named, drawn, listed]);
}).observe(byId('page'), {childList: true, subtree: true, characterData: true})"""


class Going:
    """A search that this process holds, and adds trials to."""

    def __init__(self, store, name):
        self.folder = RunFolder(store / name)
        self.folder.path.mkdir(parents=True)
        self.lock, self.ledger = Lock(self.folder.lock, "The run"), LedgerWriter(self.folder.ledger)
        settings = Settings(mode="search", worker="w.py:train", minimize="loss")
        self.header = Header(settings, {}, RunStatus.RUNNING, None, 1e9, [])
        self.ledger.put_header(self.header)

    def add(self, number, loss=None, outcome=Outcome.SUCCEEDED):
        status = {None: Status.RUNNING, Outcome.SUCCEEDED: Status.SUCCEEDED}.get(outcome, Status.FAILED)
        self.ledger.put_trial(TrialRecord(number, {"n": number}, status))
        attempt = Attempt(1, outcome=outcome, started=1e9 + number, seconds=1)
        self.ledger.put_attempt(number, None, attempt, [[0, 1 << 20]])
        self.ledger.put_job(number, JobRecord(None, status, {"loss": loss} if loss else {}))
        for step in range(2 if loss else 0):
            self.ledger.add_report(Report(number, None, 1, step, {"loss": loss + 1 - step}, 0))
        self.ledger.commit()

    def close(self):
        self.header.status = RunStatus.COMPLETE
        self.ledger.put_header(self.header)
        self.ledger.commit()
        self.ledger.close()
        self.lock.__exit__()


@pytest.fixture
def server(browser, tmp_path):
    # A page left open by another test would log that its server has gone.
    browser.visit("about:blank")
    with isorun.ui(port=0, store=tmp_path) as server:
        yield server
        browser.visit("about:blank")


@pytest.mark.parametrize("large", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_curves_are_never_another_trials(browser, server, monkeypatch, large):
    if large:
        monkeypatch.setattr(watched, "_LARGE_RUN", 1)
    with closing(Going(server.store, "r")) as run:
        run.add(0, 5)
        run.add(1, 6)
        browser.open(f"{server.url}runs/r")
        browser.resize(1366, 400)
        assert browser.trace("curves", "trial 0")["y"] == [6, 5] and not browser.js("isInView('curves')")
        browser.js(WATCHDOG)
        run.add(2, 3)
    wait_for(lambda: browser.texts("#trial-title") == ["Trial 2 best"])
    wait_for(lambda: browser.trace("curves", "trial 2") and browser.trace("timeline", "trial 2"))
    assert browser.trace("curves", "trial 2")["y"] == [4, 3] and browser.texts("#trial-params") == ["n=2"]

    # An answer that comes after the reader has moved on is not drawn.
    browser.js("choose(1); setTimeout(() => choose(0), 2)")
    wait_for(lambda: browser.trace("curves", "trial 0"))
    browser.settle()
    assert browser.errors() == []

    browser.js("fetched.clear()")
    server.stop()
    browser.js("choose(1)")
    wait_for(lambda: browser.texts("#attempts") == ["This cannot be shown until the server answers."])
    assert browser.texts("#curves") == browser.texts("#growth") == browser.texts("#attempts")
    assert browser.js("wrong") == []


@pytest.mark.slow
def test_a_run_that_takes_anothers_name_shows_none_of_its_charts(browser, server, tmp_path_factory):
    write_search(server.store, "r")
    browser.open(f"{server.url}runs/r")
    new = write_search(tmp_path_factory.mktemp("other"), "r", shift=1)
    shutil.rmtree(server.store / "r")
    new.path.rename(server.store / "r")
    wait_for(lambda: browser.texts(".lead strong") == ["1.0200 ± 0.0100"])
    assert (browser.trace("curves", "fold 0") or {"y": [1.01]})["y"][-1] == 1.01
    wait_for(lambda: browser.trace("curves", "fold 0"))
    assert browser.trace("curves", "fold 0")["y"][-1] == 1.01


@pytest.mark.parametrize("kind", ["report", pytest.param("live", marks=pytest.mark.slow)])
def test_an_address_opens_on_the_trial_that_it_names(browser, server, kind):
    write_search(server.store, "r")
    report = isorun.load("r", store=server.store).report(server.store / "r.html")
    browser.open(f"{report.as_uri() if kind == 'report' else server.url + 'runs/r'}?trial=3")
    assert browser.js("[isInView('trial-title'), isInView('summary')]") == [True, False]
    assert browser.js("document.title") == "Trial 3 · r · isorun"
    for asked in ("999", "length"):
        browser.js(f"choices.set({{trial: '{asked}'}}); showPage()")
        browser.settle()
        assert browser.texts("#trial-title") == [f"This run has no trial {asked}"]
        assert browser.js("[byId('curves').offsetHeight, document.querySelector('.chosen')]") == [0, None]
    browser.js(f"choose({BEST})")
    browser.settle()
    assert browser.trace("curves", "fold 0")["y"][-1] == 0.01 and browser.errors() == []


def test_the_first_chart_needs_no_plotly(browser, server):
    write_search(server.store, "r")
    browser.send("Network.setBlockedURLs", urls=["*plotly.js"])
    try:
        browser.visit(f"{server.url}runs/r")
        dots = browser.js("Array.from(document.querySelectorAll('.sketch .dots'), e => e.getAttribute('d'))")
    finally:
        browser.send("Network.setBlockedURLs", urls=[])
    # The pruned trials, the complete ones, the chosen one's ring, and the failed ones.
    assert [path.count("M") for path in dots] == [4, 24, 1, 2]
    heights = [float(dot.split(",")[1].partition("m")[0]) for dot in dots[1].split("M")[1:]]
    assert f",{max(heights)}m" in dots[2]


def test_a_paused_log_stands_still_but_its_status_does_not(browser, server):
    with closing(Going(server.store, "r")) as run:
        run.add(0, outcome=None)
        log = server.store / "r/attempts/trial-0/job.1/output.log"
        log.parent.mkdir(parents=True)
        log.write_text("line\n" * 300)
        browser.open(f"{server.url}runs/r/log")
        note = "document.querySelector('#output nav').innerText"
        assert "following" in browser.js(note)
        browser.js("byId('log').scrollTo(0, 50)")
        wait_for(lambda: "paused" in browser.js(note))
        log.write_text("line\n" * 300 + "last words\n")
        run.add(0, outcome=Outcome.KILLED)
    wait_for(lambda: browser.texts("h1 .pill") == ["killed"])
    assert "following" not in browser.js(note) and "last words" not in browser.texts("#log")[0]
    assert browser.js("byId('log').scrollTop") == 50
    browser.js("byId('log').scrollTo(0, 1e6)")
    wait_for(lambda: browser.texts("#log")[0].endswith("last words"))
    browser.open(server.url)
    assert browser.texts("#board .pill.failed") == ["failed"]


def test_the_list_on_a_phone(browser, server):
    long = "a-very-long-name-" * 4
    for shift, name in enumerate((long, "b", "gone", "night-1", "night-2")):
        folder = write_search(server.store, name, shift)
        if name.startswith("night"):
            (folder.path / RETRAIN_FILE).write_text('{"file": "nightly.toml"}')
    browser.open(server.url, width=360)
    names = "#board tbody .pinned"
    assert browser.texts(names) == ["gone", "b", long]
    assert browser.texts("#nightly") == ["Show 2 nightly runs"]
    link = "document.querySelector('#board tr:last-child a')"
    assert (
        browser.js(f"{link}.scrollWidth > {link}.clientWidth && getComputedStyle({link}).textOverflow")
        == "ellipsis"
    )
    # 24 trials of 3 folds, and 6 that ended after one, of which 2 failed.
    assert browser.texts("#row-b td")[browser.texts("#board th").index("Jobs")] == "76/78"

    browser.js("document.querySelectorAll('#board input').forEach((box) => box.click())")
    assert browser.texts("#compare") == ["Compare 3 runs"] and browser.js("isInView('compare')")
    shutil.rmtree(server.store / "gone")
    labels.change(RunFolder(server.store / "b"), add=["wide", "<i>"], note="Tuesday's " + "x" * 60 + " idea")
    wait_for(lambda: browser.texts("#compare") == ["Compare 2 runs"] and browser.texts(".tag"))
    assert browser.texts("#row-b .tag") == ["wide", "<i>"]
    for text in ("tags=wide", "idea"):
        browser.type("#filter", text)
        assert browser.texts(names) == ["b"]
    browser.type("#filter", "night")
    assert browser.texts("#nightly") == ["Show 2 nightly runs (2 matching)"]
    browser.js("byId('folded').click()")
    assert browser.texts(names) == ["night-2", "night-1"]

    browser.activate("#compare")
    wait_for(
        lambda: browser.js("location.pathname.endsWith('/compare') && document.body?.ariaBusy") == "false"
    )
    assert browser.js("[document.documentElement.scrollWidth, document.querySelector('.wide')]") == [
        360,
        None,
    ]
    assert browser.errors() == []
