"""The page and `show --watch`, following a real run."""

import shutil
import subprocess

import pytest
from browser import needs_chromium
from harness import COMMAND, wait_for
from stored_search import write_search

import isorun

# Each trial reports, and then waits until the test lets it end.
WORKER = """
    import os, time

    def train(job):
        n = job.params["n"]
        print("<b>begun</b>", n)
        job.report(0, loss=10 - n)
        for name in (f"step-{n}", f"end-{n}"):
            while not os.path.exists(name):
                time.sleep(0.02)
            print("passed", name)
            job.report(1 + name.startswith("end"), loss=5 - n)
        if n == 2:
            raise ValueError("too deep")
        return {"loss": 5 - n}
"""


@pytest.fixture
def release(project):
    """Starts a grid of four trials. Call it with the names of the files that let them go on."""
    project.write("train.py", WORKER)
    process = project.spawn("run", "train.py", "-p", "n=0,1,2,3", "--jobs", 1, "--name", "r")
    wait_for(lambda: "begun" in (project.path / "err.txt").read_text())

    def release(*names):
        for name in names:
            project.write(name, "")
        return process

    yield release
    release(*(f"{kind}-{n}" for kind in ("step", "end") for n in range(4))).wait()
    project.assert_nothing_left()


@needs_chromium
def test_news_arrives_and_the_readers_choices_stay(browser, project, release):
    store = project.path / "isorun-runs"
    release("step-0", "end-0")
    with isorun.ui(port=0, store=store) as server:
        wait_for(lambda: isorun.load("r", store=store).best)
        browser.open(f"{server.url}runs/r?trial=1&sort=-trial&filter=n>0")
        browser.js("byId('trial').scrollIntoView()")
        wait_for(lambda: (browser.trace("curves", "trial 1") or {}).get("y") == [9])
        browser.js("Plotly.relayout('curves', {'xaxis.range': [0, 5]}).then(() => 0)")
        browser.js("document.querySelector('#row-3 button').focus({preventScroll: true})")
        place = "byId('trial').getBoundingClientRect().top | 0"
        before = browser.js(place)

        release("step-1")
        wait_for(lambda: browser.trace("curves", "trial 1")["y"] == [9, 4])
        wait_for(lambda: browser.js("byId('growth').data?.[0].y.length"))
        release("end-1", "step-2", "end-2")
        wait_for(lambda: "too deep" in browser.texts("#failures")[0])
        assert browser.texts(".lead strong") == ["4"]
        assert browser.texts("#board tbody .pinned") == ["3", "2", "1"]
        assert browser.js("byId('curves').layout.xaxis.range") == [0, 5]
        assert browser.js("document.activeElement.closest('tr').id") == "row-3"
        assert abs(browser.js(place) - before) <= 2
        assert browser.errors() == []
        assert all(url.startswith(server.url) for url in browser.requests())

        wait_for(lambda: isorun.load("r", store=store).trials[3].jobs[0].attempts)
        browser.open(f"{server.url}runs/r/log?trial=3")
        process = release("step-3", "end-3")
        wait_for(lambda: browser.texts("#log") == ["<b>begun</b> 3\npassed step-3\npassed end-3"])
        process.wait()
        shutil.rmtree(store / "r")
        wait_for(lambda: "It may have been deleted" in browser.texts("#problem")[0])
    wait_for(lambda: "The server has stopped" in browser.texts("#problem")[0])
    assert "passed end-3" in browser.texts("#log")[0]


@needs_chromium
@pytest.mark.slow
def test_from_an_empty_store_to_two_runs_compared_by_keyboard(browser, tmp_path):
    with isorun.ui(port=0, store=tmp_path / "store") as server:
        browser.open(server.url, width=360)
        assert "There are no runs" in browser.texts("main")[0]
        for name, shift in (("a & <b>", 0), ("ü?#%", 1)):
            write_search(tmp_path, name, shift).path.rename(
                server.store.mkdir(exist_ok=True) or server.store / name
            )
        wait_for(lambda: browser.texts("#board tbody .pinned") == ["ü?#%", "a & <b>"])
        browser.js("document.querySelector('#board input').focus()")
        for key in (" ", "Tab", "Tab", " "):
            browser.press(key)
        browser.activate("#compare")
        wait_for(
            lambda: browser.js("location.pathname.endsWith('/compare') && document.body?.ariaBusy") == "false"
        )
        assert browser.trace("folds", "a & <b>")["y"] == [0.01, 0.02, 0.03]
        assert browser.trace("curves", "ü?#%")["y"][-1] == pytest.approx(1.02)
        assert browser.js("document.documentElement.scrollWidth") == 360
        browser.activate("#side-by-side a")
        wait_for(lambda: browser.texts("h1") == ["ü?#% complete"])
        assert browser.errors() == []


def test_show_watch_follows_a_run_and_ends_with_its_summary(project, release):
    release("step-0", "end-0")
    wait_for(lambda: "</b> 1" in (project.path / "err.txt").read_text())
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    watcher = subprocess.Popen([*COMMAND, "show", "r", "--watch"], cwd=project.path, env=project.env, **pipes)
    assert any(line == "[trial 1] <b>begun</b> 1\n" for line in watcher.stderr)
    release(*(f"{kind}-{n}" for kind in ("step", "end") for n in range(4)))
    events, summary = watcher.stderr.read(), watcher.stdout.read()
    assert watcher.wait() == 0
    assert "[trial 0]" not in events and events.count("[trial 3] passed end-3") == 1
    assert "[trial 2] exception" in events and "Best so far: trial 3, loss 2" in events
    assert summary == project.isorun("show", "r").stdout
