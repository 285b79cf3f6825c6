"""`show --html` on real runs, opened in headless Chromium."""

import json
import signal

import pytest
from browser import CHROMIUM, Browser, needs_chromium
from harness import Project, jobs_of, outcomes_of, wait_for

pytestmark = needs_chromium

HOSTILE = '</script><b>x</b><a href="#a">y</a>&amp;%{x}'
SEARCHED = f"""
    import time

    def train(job):
        batch = job.batch_size(64)
        if job.trial == 1 and batch > 32:
            raise MemoryError
        if job.trial == 2:
            print("\\x1b[31mlast words", {HOSTILE!r})
            raise ValueError({HOSTILE!r})
        top = [0.8, 0.9, 0, 0.85, 0.7, 0.75, 0.82, 0.1][job.trial] + job.fold / 100
        leaked = []
        for epoch in range(10):
            if job.trial == 0:
                leaked.append(b"x" * (8 << 20))
                time.sleep(0.03)
            job.report(epoch, score=top * epoch / 9, **{{{HOSTILE!r}: float("nan") if epoch == 4 else epoch}})
        return {{"score": top, {HOSTILE!r}: job.params["lr"], "kind": len(job.params["kind"])}}
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    assert CHROMIUM, "CI must have Chromium on PATH"
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def export(project, name, *options):
    project.isorun("show", name, "--html", f"{name}.html", *options)
    return project.path / f"{name}.html"


def assert_clean(browser, path):
    assert browser.errors() == []
    assert browser.requests() == [path.as_uri()]


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("search"))
    project.write("train.py", SEARCHED)
    space = ("-p", "lr=log:1e-4..1e-1", "-p", f"kind=plain,{json.dumps('<i>a</i>' + HOSTILE)}")
    options = ("--folds", 4, "--trials", 8, "--jobs", 1, "--maximize", "score", "--name", "s")
    document = project.json("search", "train.py", *space, *options)
    yield document, export(project, "s")
    project.assert_nothing_left()


@pytest.fixture(scope="module")
def opened(browser, search):
    browser.open(search[1])


@pytest.mark.usefixtures("opened")
class TestSearch:
    """These share one load of the page, and each leaves the best trial chosen."""

    @pytest.fixture(autouse=True)
    def clean(self, browser, search):
        yield
        if browser.js("state.trial") != 1:
            browser.js("choose(1)")
        browser.settle()
        assert_clean(browser, search[1])

    def test_every_chart_is_drawn_with_a_pruned_a_failed_and_a_backed_off_trial(self, browser, search):
        trials = search[0]["trials"]
        assert (trials[2]["status"], trials[7]["status"]) == ("failed", "pruned")
        assert outcomes_of(trials[1]["jobs"][0]) == ["host_oom", "succeeded"]
        drawn = browser.js(
            "Array.from(document.querySelectorAll('.chart:has(.scatterlayer path)'), chart => chart.id)"
        )
        assert drawn == ["progress", "curves", "growth", "axis-0", "axis-1", "memory", "timeline"]
        assert sorted(browser.texts(".shares span")) == ["kind", "lr"]
        assert browser.trace("progress", "best so far")["y"] == pytest.approx([0.815, 0.915, 0.915])
        assert browser.trace("progress", "pruned")["y"][-1] == pytest.approx(0.115)
        assert 7 in browser.trace("progress", "pruned")["customdata"]
        assert browser.trace("progress", "failed")["customdata"] == [2]
        assert browser.trace("memory", "out of memory")["customdata"] == [1]
        assert set(browser.trace("memory", "leak")["customdata"]) == {0}
        assert browser.trace("curves", "fold 1")["y"] == pytest.approx(
            [0.91 * n / 9 for n in range(10)], 1e-4
        )
        assert browser.js("[run.slots, run.attempts.length]") == [
            ["slot 1"],
            sum(len(job["attempts"]) for job in jobs_of(search[0])),
        ]

    def test_the_leaderboard_has_each_fold_and_sorts(self, browser):
        best = browser.texts("#board tbody tr:first-child td")
        assert best[:7] == ["1", "1", "0.9150 ± 0.0129", "0.9000", "0.9100", "0.9200", "0.9300"]
        assert "succeeded batch cut to 32" in best
        browser.js("document.querySelector('th.pinned').click(); document.querySelector('th.pinned').click()")
        assert browser.texts("td.pinned") == list("76543210")
        browser.js("document.querySelector('#board th').click()")
        assert browser.texts("td.pinned")[0] == "1"

    def test_failures_show_their_cause_and_log(self, browser):
        final, retried = browser.texts("article")
        assert f"ValueError: {HOSTILE}" in final and "Failed: trial 2 fold 0" in final
        assert browser.texts("article pre")[0].startswith(f"last words {HOSTILE}\nTraceback")
        assert "host_oom" in retried and "Retried: trial 1 fold 0" in retried

    def test_a_click_on_a_point_chooses_its_trial(self, browser):
        place = browser.centre_of("#progress .subplot.xy2 .point")
        browser.mouse("mouseMoved", *place)
        wait_for(lambda: browser.texts(".hovertext"))
        for kind in ("mousePressed", "mouseReleased"):
            browser.mouse(kind, *place, button="left", clickCount=1)
        wait_for(lambda: browser.texts("#trial-title") == ["Trial 2 failed"])
        browser.settle()
        assert browser.texts("#curves") == ["Trial 2 has not reported score."]
        assert browser.texts("#attempts td.prose")[0].startswith(f"ValueError: {HOSTILE}")

    def test_users_text_stays_text(self, browser):
        assert HOSTILE in browser.texts("#metric option")
        assert "<i>a</i></scrip…" in browser.texts("#parameters .xtick")
        browser.select("metric", 1)
        browser.settle()
        browser.js("Plotly.Fx.hover('curves', [{curveNumber: 1, pointNumber: 2}])")
        [label] = wait_for(lambda: browser.texts("#curves .hovertext"))
        assert HOSTILE.replace(" ", "") in label.replace(" ", "")
        assert browser.texts("main a[href='#a'], main b:not(.legend b, .shares b), main script") == []
        browser.select("metric", 0)

    def test_the_two_charts_of_the_run_zoom_together(self, browser):
        browser.js("Plotly.relayout('timeline', {'xaxis.range': [0.1, 0.2]}).then(() => 0)")
        browser.settle()
        assert browser.js("byId('memory').layout.xaxis.range") == [0.1, 0.2]
        browser.js("Plotly.relayout('memory', {'xaxis.autorange': true}).then(() => 0)")
        browser.settle()
        assert browser.js("byId('timeline').layout.xaxis.range[0]") == 0

    def test_the_slots_answer_the_pointer(self, browser):
        browser.mouse("mouseMoved", *browser.centre_of("#timeline .nsewdrag"))
        [label] = wait_for(lambda: browser.texts("#timeline .hovertext"))
        assert label.startswith("Trial") and "batch" in label

    def test_a_phone_does_not_scroll_sideways(self, browser):
        browser.resize(360)
        wait_for(lambda: browser.js("document.documentElement.scrollWidth") == 360)
        assert browser.js("byId('progress').clientWidth") > 300
        browser.resize(1366)


@pytest.mark.slow
def test_one_job_with_no_reports_and_no_objective(browser, project):
    project.write("train.py", "def train(job): return 3.5")
    project.isorun("run", "train.py", "--name", "one")
    browser.open(path := export(project, "one"))
    assert_clean(browser, path)
    assert browser.texts(".lead strong") == ["3.5000"]
    assert browser.texts("#curves")[0].startswith("Nothing was reported")
    assert browser.texts("#failures .empty") == ["No attempt has failed."]


@pytest.mark.slow
def test_a_grid_in_which_all_fails_opens_on_the_trial_asked_for(browser, project):
    project.write("train.py", "def train(job): raise KeyError(job.params['n'])")
    values = ",".join(map(str, range(12)))
    project.isorun("run", "train.py", "-p", f"n={values}", "--max-failures", 99, "--name", "bad", code=1)
    browser.open(path := export(project, "bad", "--trial", 11))
    assert_clean(browser, path)
    assert browser.texts(".lead p") == ["No trial has succeeded."]
    assert browser.texts("#trial-title") == ["Trial 11 failed"]
    [cause] = browser.texts("article")
    assert "and 9 more" in cause
    visible = "#board tbody tr:not([hidden]) .pinned"
    assert len(browser.texts(visible)) == 10
    browser.js("byId('more').click()")
    assert len(browser.texts(visible)) == 12
    browser.js(
        "byId('filter').value = 'n=10'; byId('filter').dispatchEvent(new Event('input', {bubbles: true}))"
    )
    assert browser.texts(visible) == ["10"]


@pytest.mark.slow
def test_a_run_that_is_going_and_then_killed_and_resumed(browser, project):
    project.write(
        "train.py",
        """
        import pathlib, time

        def train(job):
            for epoch in range(4):
                job.report(epoch, loss=job.attempt * 10 - epoch)
            if job.attempt == 1:
                time.sleep(1.1)
                job.report(4, loss=6)
                pathlib.Path("waiting").touch()
                time.sleep(600)
        """,
    )
    process = project.spawn("run", "train.py", "--name", "r")
    try:
        wait_for(lambda: (project.path / "waiting").exists() or process.poll() is not None)
        assert process.poll() is None, project.lines("err.txt")
        browser.open(path := export(project, "r"))
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()
    assert_clean(browser, path)
    assert "still going" in browser.texts("main > .banner")[0]
    assert browser.trace("timeline", "running")

    project.isorun("resume", "r")
    browser.open(export(project, "r"))
    assert_clean(browser, path)
    assert browser.trace("curves", "trial 0")["y"] == [20, 19, 18, 17]
    assert browser.trace("timeline", "interrupted")
    assert browser.texts("#timeline .annotation")[0].startswith("paused")
