"""One file, and a model for each shop."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from harness import ROOT, wait_for
from shops import FLEET, GATE, alarms, day, decisions, export, night, sales, set_up

from isorun.retraining.fleet.members import part_path


def model(project, folder):
    return json.loads((project.path / folder / "model/model.json").read_text())


def test_a_fleet_through_good_and_bad_nights(project):
    set_up(project, "refit = true", FLEET + GATE + '[publish]\nprometheus = "fleet.prom"')
    export(project, sales("a", 60), sales("b", 60), sales("../c", 60), sales("d", 60))
    models, mail = night(project)
    assert decisions(models) == dict.fromkeys(["../c", "a", "b", "d"], "promoted") and mail == ""
    assert os.path.dirname(models["../c"]["path"]) == str(project.path / "live")
    assert [model(project, f"live/a/{part}")["rows"] for part in (".", "gated")] == [60, 46]

    # One shop is in other units, one crashes, one is gone and one has just opened.
    project.write("crash-d", "")
    export(project, sales("a", 61), sales("b", 61, visitors=1000), sales("d", 61), sales("e", 61, start=58))
    models, mail = night(project, code=1)
    assert models.pop("a")["decision"] in ("promoted", "kept")
    assert decisions(models) == {"b": "held", "d": "failed", "e": "unchanged", "../c": "held"}
    for part in ("nightly/b: held", "'visitors' is typically 1", "New: e.", "Vanished: ../c.", "5 models"):
        assert part in mail
    assert "nightly/a" not in mail
    assert alarms(project) == {"b": ["held"], "d": ["failed"], "../c": ["vanished"]}
    assert 'isorun_retrain_needs_attention{model="nightly/b"} 1.0' in project.lines("fleet.prom")

    (project.path / "crash-d").unlink()
    assert "--member" in project.refused("rollback", "nightly.toml")
    accepted = project.json("accept", "nightly.toml")["models"]
    assert [each["member"] for each in accepted] == ["../c", "b", "d"] and alarms(project) == {}
    models, mail = night(project)
    assert (models["a"]["decision"], models["b"]["decision"], mail) == ("unchanged", "promoted", "")
    assert model(project, "live/b")["slope"] == pytest.approx(0.01, rel=0.1)
    # A warm start must not bring the holdout into the model that the gate scores.
    assert [model(project, f"live/b/{part}")["previous"] for part in (".", "gated")] == [day(59), day(45)]
    assert project.json("rollback", "nightly.toml", "--member", "b")["models"][0]["live"] == 1


def test_a_member_is_published_while_another_trains(project):
    set_up(project)
    project.write("nightly.toml", 'worker = "train.py"\njobs = 2\n[fleet]\nfiles = "shops/*.csv"\n' + GATE)
    for shop in "ab":
        export(project, sales(shop, 40), name=f"shops/{shop}.csv")
    project.write("pause-a", "")
    process = project.spawn("retrain", "nightly.toml", "--quiet")
    wait_for((project.path / "live/b").exists)
    assert "The fleet nightly is in use" in project.isorun("retrain", "nightly.toml", code=75).stderr
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 143
    (project.path / "pause-a").unlink()
    assert decisions(night(project)[0]) == {"a": "promoted", "b": "unchanged"}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_kills_leave_every_live_model_whole(project):
    set_up(project, "refit = true\njobs = 2", FLEET + GATE + "[publish]\nkeep = 1")
    draw, shops, kills = random.Random(0), "abcde", 0
    for days in (50, 60, 70):
        export(project, *(sales(shop, days) for shop in shops))
        for patience in range(1, 100):
            process = project.spawn("retrain", "nightly.toml", "--quiet")
            # Wait for some member's draft, so that the kill falls near a publication.
            wait_for(lambda: process.poll() is not None or any(project.path.glob("live/*/.scrap-draft/*")))  # noqa: B023
            time.sleep(draw.uniform(0, 0.3 * patience))
            process.kill()
            code = process.wait()
            project.assert_nothing_left(60)
            for link in (path for path in project.path.glob("live/*") if path.is_symlink()):
                manifest = json.loads((link / "manifest.json").read_text())
                assert model(project, link)["rows"] == manifest["data"]["rows"]
                assert model(project, link / "gated")["rows"] == manifest["data"]["rows"] - 14
            if code != -signal.SIGKILL:
                break
            kills += 1
        assert code == 0 and alarms(project) == {}
    for member in project.json("models", "nightly.toml")["models"]:
        assert [entry["version"] for entry in member["history"]] == [1, 2, 3]
    print(f"{kills} kills")
    assert kills >= 3


@pytest.mark.parametrize("shops", [2, pytest.param(40, marks=[pytest.mark.slow, pytest.mark.timeout(1200)])])
def test_the_example_is_one_file_and_one_cron_line(project, shops):
    shutil.copytree(ROOT / "examples/shops", project.path, dirs_exist_ok=True)
    line = project.isorun("retrain", "nightly.toml", "--print-cron").stdout.split(" ", 5)[5]
    for days_ago in ("1", "0") if shops == 40 else ("0",):
        env = {"TEST_MARK": project.mark, "SHOPS": str(shops), "SHOPS_DAYS_AGO": days_ago}
        env["PATH"] = os.path.dirname(sys.executable)
        text = (project.path / "nightly.toml").read_text()
        project.write("nightly.toml", text.replace('"60h"', '"84h"'))
        done = subprocess.run(["/bin/sh", "-c", line], env=env, cwd="/", capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert len(list(project.path.glob("live/shop-??/model/weights.npy"))) == shops
    assert alarms(project) == {}


def test_rows_without_a_member_are_mailed_only_when_there_are_more(project):
    set_up(project, tables=FLEET)
    export(project, sales("a", 5), sales("", 2))
    assert "2 rows with no 'shop'" in night(project)[1]
    assert night(project)[1] == ""
    export(project, sales("a", 5), sales("", 3))
    assert "3 rows with no 'shop'" in night(project)[1]


def test_members_keep_their_own_rows_on_a_disk_that_ignores_case(tmp_path):
    paths = [part_path(tmp_path, value, "data", "sales.csv") for value in ("Leeds", "LEEDS")]
    assert str(paths[0]).casefold() != str(paths[1]).casefold()
