"""The pages of a nightly model, an ensemble and a front, made by the real commands."""

import json
import shlex

import nightly
import pytest
from browser import needs_chromium
from harness import wait_for

import isorun
from isorun.config.publishing import read_publishing
from isorun.retraining.fleet import state as fleet_state

pytestmark = [needs_chromium, pytest.mark.slow]
# Trial 0 always guesses too high and trial 1 too low, so their blend is exact. Trial 2 is worse and larger.
BIASED = """
    import numpy as np

    def train(job):
        y = np.linspace(0, 10, 40)
        val = job.split(len(y))[1]
        bias = job.params["bias"]
        job.save_oof(y[val] + bias, y=y[val])
        return {"val_mae": abs(bias), "size": {1: 5, -3: 2, 4: 9}[bias]}

    def predict(model_dir, data):
        return np.zeros(1)
"""


def test_a_models_history_and_alarm(browser, project):
    nightly.set_up(project, top="folds = 2")
    assert nightly.retrain(project)["decision"] == "promoted"
    with isorun.ui(port=0, store=project.path / "isorun-runs") as server:
        browser.open(f"{server.url}models")
        browser.open(browser.js("document.querySelector('#board a').href"))
        assert len(browser.trace("history", "promoted")["x"]) == 1
        [tick] = browser.texts("#scores .xtick")
        assert browser.texts("#board tbody")[0].count(tick) == 1
    project.write("train.csv", nightly.rows(300, 2))
    better = nightly.retrain(project)
    project.write("train.csv", nightly.rows(300, 3))
    project.write("crash", "")
    assert nightly.retrain(project, code=1)["decision"] == "failed"
    with isorun.ui(port=0, store=project.path / "isorun-runs") as server:
        browser.open(f"{server.url}models")
        assert browser.texts("h1 .pill") == ["1 of 1 needs a person"]
        row = browser.texts("#board tbody td")
        assert row[:4] == ["nightly", "alarm", "v2", "failed"] and row[6] == f"{better['score']:.4f}"
        browser.open(browser.js("document.querySelector('#board a').href"))
        assert browser.texts(".lead strong") == ["v2"] and browser.texts(".banner.alarm")
        assert browser.texts("#board .pill") == ["failed", "promoted", "promoted"]
        assert browser.trace("history", "promoted")["y"][1] == pytest.approx(better["score"], abs=1e-4)
        assert browser.errors() == []
        browser.open(browser.js("document.querySelector('#row-1 a').href"))
        assert browser.texts("h1 .pill") == ["complete"]


def test_a_front_and_an_ensembles_members(browser, project):
    project.write("train.py", BIASED)
    objectives = ("--minimize", "val_mae", "--minimize", "size")
    project.isorun("run", "train.py", "-p", "bias=1,-3,4", "--folds", 3, *objectives, "--name", "grid")
    blend = project.json("ensemble", "grid", "--name", "blend")
    with isorun.ui(port=0, store=project.path / "isorun-runs") as server:
        browser.open(f"{server.url}runs/grid")
        front = browser.trace("front-1", "front")
        assert (front["x"], front["y"], front["customdata"]) == ([2, 5], [3, 1], [1, 0])
        assert browser.trace("front-1", "beaten")["customdata"] == [2]
        assert browser.texts("#board .pill.flag") == ["front", "front"]
        browser.open(f"{server.url}runs/blend")
        assert browser.texts("#members tbody a") == [f"grid:{each['trial']}" for each in blend["members"]]
        assert browser.texts("#members tbody td:nth-child(2)") == [
            f"{m['weight']:.3f}" for m in blend["members"]
        ]
        assert browser.errors() == []
        browser.open(f"{server.url}compare?run=blend&run=grid")
        assert "blend is better" in browser.texts("#verdict")[0]


def test_a_fleet_at_a_glance(browser, project):
    nightly.set_up(project)
    for name in ("north", "<b> & south"):
        project.write(f"stores/{name}.csv", nightly.rows(300, len(name)))
    project.write("stores/broken.csv", "a,b,c,y\nnot,a,number,0\n")
    project.write("nightly.toml", f'worker = "train.py"\n[fleet]\nfiles = "stores/*.csv"\n{nightly.GATE}')
    project.isorun("retrain", "nightly.toml", code=1)
    with isorun.ui(port=0, store=project.path / "isorun-runs") as server:
        browser.open(f"{server.url}models")
        assert browser.texts(".fleet .failed") == ["⚠ broken"]
        assert browser.texts(".fleet .succeeded") == ["<b> & south", "north"]
        browser.screenshot(project.path / "fleet.png")
        browser.open(browser.js("document.querySelector('.fleet .succeeded').href"))
        assert browser.texts(".lead strong") == ["v1"] and browser.errors() == []


def test_a_rolled_back_model_has_its_newest_score_and_a_damaged_one_is_still_live(browser, project):
    nightly.set_up(project)
    first = nightly.retrain(project)
    project.write("train.csv", nightly.rows(300, 2))
    project.write("holdout.csv", nightly.rows(300, 5))
    second = nightly.retrain(project)
    assert second["live"] == 2 and second["live_score"] != first["score"]
    nightly.retrain(project, verb="rollback")
    with isorun.ui(port=0, store=project.path / "isorun-runs") as server:
        browser.open(f"{server.url}models")
        assert browser.texts("#board tbody td")[6] == f"{second['live_score']:.4f}"
        browser.type("#filter", "live!=v1")
        assert browser.texts("#count") == ["None of 1 model matches."]
        browser.open(f"{server.url}models/nightly")
        assert f"accuracy {second['live_score']:.4f}" in browser.texts("#live-score")[0]
        assert browser.trace("history", "rolled_back") is None
        assert browser.texts("#remedies code") == [f"isorun promote {project.path / 'nightly.toml'}"]
        history = json.loads((project.path / "live.versions/history.json").read_text())
        history["entries"][1] |= {"served_version": 2, "served_score": 0.5, "served_rows": 40}
        project.write("live.versions/history.json", json.dumps(history))
        [served] = wait_for(lambda: browser.texts("#served"))
        assert "v2 scored 0.5000 on 40 new rows" in served
        assert wait_for(lambda: browser.trace("history", "served, on new rows"))["y"] == [0.5]
        browser.open(f"{server.url}models")
        assert browser.texts("#board tbody td")[7] == "0.5000 (v2)"
        browser.open(f"{server.url}models/nightly")
        project.write("live.versions/history.json", "{")
        wait_for(lambda: browser.texts(".tile strong") == ["v1", *["Unknown"] * 3])
        project.write("nightly.toml", "worker = ")
        wait_for(lambda: browser.texts(".tile strong") == ["Unknown"] * 4)


def test_a_fleets_held_and_waiting_members(browser, project):
    nightly.set_up(project)
    for name in ("north", "south"):
        project.write(f"stores/{name}.csv", nightly.rows(300, len(name), (1, 1, 0.3)))
    project.write("nightly.toml", f'worker = "train.py"\n[fleet]\nfiles = "stores/*.csv"\n{nightly.GATE}')
    project.isorun("retrain", "nightly.toml")
    publishing = read_publishing(str(project.path / "nightly.toml"))
    state = fleet_state.load(publishing)
    state.members, state.waiting = [*state.members, "west"], ["west"]
    fleet_state.save(publishing, state)
    with isorun.ui(port=0, store=project.path / "isorun-runs") as server:
        browser.open(f"{server.url}models")
        assert browser.texts(".fleet a") == ["north", "south", "west (waiting)"]
        assert browser.texts("#board tbody td:nth-child(2)") == ["ok", "ok", "waiting"]
        browser.js("document.querySelector('.fleet a').focus()")
        project.write("stores/south.csv", nightly.rows(20, 1))
        project.isorun("retrain", "nightly.toml", code=3)
        wait_for(lambda: browser.texts(".fleet a")[0] == "⚠ south")
        assert browser.js("document.activeElement.textContent") == "north"
        browser.screenshot(project.path / "fleet.png")
        browser.open(f"{server.url}models/nightly/south")
        assert browser.texts(".tile strong")[1] == "held"
        [command] = browser.texts("#remedies code")
        [before] = project.json("models", "--member", "south")["models"]
        project.isorun(*shlex.split(command)[1:])
        [after] = project.json("models", "--member", "south")["models"]
        assert not after["alarms"] and after["last_success"] == before["last_success"]
