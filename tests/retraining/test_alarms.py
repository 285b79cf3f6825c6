"""An alarm stays until its cause is gone or a person accepts it."""

import errno
import json
import os
import shutil
import time

import pytest
from harness import wait_for
from shops import GATE, alarms, export, night, sales, set_up

import isorun
from isorun.retraining import alarms as rules
from isorun.retraining.history import Decision, Entry, History

PROMETHEUS = '[publish]\nprometheus = "m.prom"\n'
PLAIN = 'worker = "train.py"\ndata = "data.txt"\n'
DAY = 86_400


def gauge(project, name, **labels):
    from prometheus_client.parser import text_string_to_metric_families

    families = text_string_to_metric_families((project.path / "m.prom").read_text())
    samples = (sample for family in families for sample in family.samples if sample.name == f"isorun_{name}")
    [value] = (sample.value for sample in samples if labels.items() <= sample.labels.items())
    return value


@pytest.fixture
def plain(project, monkeypatch):
    """A model with no table and no gate, which the Python API retrains quickly."""
    project.write("train.py", "def train(job):\n    (job.dir / 'model').write_text(job.data.read_text())")
    project.write("data.txt", "1")
    project.write("nightly.toml", PLAIN + PROMETHEUS)
    monkeypatch.chdir(project.path)
    return project


def retrain(**options):
    return isorun.retrain("nightly.toml", quiet=True, **options).models[0]


def kinds():
    return [alarm["kind"] for alarm in isorun.models("nightly.toml").models[0]["alarms"]]


def edit_history(project, **changes):
    path = project.path / "live.versions/history.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_rejection_outlasts_a_night_on_which_nothing_changed(project):
    set_up(project, tables=GATE + PROMETHEUS)
    export(project, sales("a", 60))
    night(project)
    success = gauge(project, "retrain_last_success_timestamp_seconds")
    project.write("luck", "2")
    assert night(project, "--force", code=3)[0][None]["decision"] == "rejected"
    assert night(project)[0][None]["decision"] == "unchanged"
    assert alarms(project) == {None: ["rejected"]}
    assert (
        gauge(project, "retrain_decision", decision="rejected")
        == gauge(project, "retrain_needs_attention")
        == 1
    )
    assert gauge(project, "retrain_last_success_timestamp_seconds") == success
    project.isorun("accept", "nightly.toml")
    assert alarms(project) == {} and gauge(project, "retrain_needs_attention") == 0


def test_a_failure_ends_when_its_cause_does(plain):
    retrain()
    (plain.path / "data.txt").rename("away")
    with pytest.raises(isorun.UsageError, match="does not exist"):
        retrain()
    assert kinds() == ["failed"]
    (plain.path / "away").rename("data.txt")
    assert retrain()["decision"] == "unchanged" and isorun.models().ok


def test_cron_that_has_stopped(plain):
    assert kinds() == ["no_model"]
    retrain()
    assert gauge(plain, "retrain_next_start_due_timestamp_seconds") == pytest.approx(
        time.time() + 1.5 * DAY, abs=300
    )
    for days_ago, found in (([4, 3, 2], ["stopped"]), ([17, 10, 3], []), ([30, 4, 3, 2], ["stopped"])):
        edit_history(plain, starts=[time.time() - days * DAY for days in days_ago])
        assert kinds() == found
    plain.write("nightly.toml", PLAIN + '[checks]\nmax_silence = "3d"')
    assert kinds() == []


def test_inputs_that_no_longer_change():
    history = History("m", [Entry(Decision.PROMOTED, "", n, time=n * DAY, run="r") for n in range(1, 9)])
    assert [[alarm.kind for alarm in rules.of_history(history, n * DAY)] for n in (12, 16)] == [[], ["stale"]]


def test_data_that_is_too_old_is_held_although_unchanged(plain):
    retrain()
    plain.write("nightly.toml", PLAIN + '[checks]\nmax_age = "36h"')
    assert retrain()["decision"] == "unchanged"
    edit_history(plain, data_time=time.time() - 2 * DAY)
    for _ in range(2):
        assert "48 hours old, against a max_age of 36 hours" in retrain()["reason"] and kinds() == ["held"]
    isorun.accept("nightly.toml")
    assert retrain()["decision"] == "unchanged" and kinds() == []


def test_only_the_failed_hook_is_tried_again(plain):
    hooks = '[["sh", "-c", "echo >> first"], ["sh", "-c", "test -e up && cat >> second"]]'
    plain.write("nightly.toml", f"{PLAIN}[publish]\non_promote = {hooks}")
    assert [len(retrain()["warnings"]) for _ in range(2)] == [1, 1] and kinds() == ["hook"]
    plain.write("up", "")
    assert [retrain()["warnings"] for _ in range(2)] == [[], []] and kinds() == []
    assert plain.lines("first") == [""] and [
        json.loads(line)["version"] for line in plain.lines("second")
    ] == [1]


@pytest.mark.parametrize("key", ["prepare", "[publish]\non_promote"])
def test_a_kill_during_a_command_leaves_no_orphan(plain, key):
    plain.write(
        "nightly.toml", f'{PLAIN}{key} = ["timeout", "999", "sh", "-c", "sleep 999 & touch in; wait"]'
    )
    process = plain.spawn("retrain", "nightly.toml")
    wait_for((plain.path / "in").exists)
    process.kill()
    process.wait()
    plain.assert_nothing_left(30)


def test_a_damaged_history_is_a_failure(plain):
    retrain()
    path = plain.path / "live.versions/history.json"
    sound = json.loads(path.read_text())
    wrong = [{"last_version": "7"}, {"lineage": None}, {"runs": [1]}, {"entries": [], "unfinished": True}]
    wrong += [
        {"entries": [sound["entries"][0] | each]} for each in ({"time": "x"}, {"time": 1e99}, {"warnings": 3})
    ]
    for text in ("", "[]", *(json.dumps(sound | each) for each in wrong)):
        path.write_text(text)
        model = retrain()
        assert (model["decision"], model["live"]) == ("failed", 1) and "history.json is damaged" in model[
            "reason"
        ]
        assert gauge(plain, "retrain_decision", decision="failed") == 1 and kinds() == ["damaged"]


def test_a_history_that_cannot_be_written_is_a_failure(plain, monkeypatch):
    retrain()
    replace = os.replace

    def full_disk(source, target):
        if str(target).endswith("history.json"):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", full_disk)
    for data in ("1", "2"):
        plain.write("data.txt", data)
        model = retrain()
        assert (model["decision"], model["live"]) == ("failed", 1) and "Cannot write" in model["reason"]
        assert gauge(plain, "retrain_decision", decision="failed") == 1


def test_a_version_that_lacks_a_part_does_not_go_live_and_a_pinned_one_stays(plain):
    plain.write("nightly.toml", PLAIN + "folds = 2\n[publish]\nkeep = 1")
    retrain()
    assert isorun.pin("nightly.toml", 1) == [1]
    assert [retrain(force=True)["live"] for _ in range(3)] == [2, 3, 4]
    assert isorun.models("nightly.toml").models[0]["versions"] == [1, 3, 4]
    shutil.rmtree("live.versions/v3/fold-1")
    os.remove("live.versions/v1/fold-0/model")
    for verb, version, lacks in ((isorun.rollback, None, "fold-1"), (isorun.promote, 1, "fold-0/model")):
        with pytest.raises(isorun.StoreError, match=f"lacks {lacks}"):
            verb("nightly.toml", version)
    os.remove("live/worker/train.py")
    assert os.readlink("live") == "live.versions/v4" and kinds() == ["damaged"]


def test_a_disk_without_links_is_refused_before_training(plain, monkeypatch):
    def as_on_google_drive(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "symlink", as_on_google_drive)
    with pytest.raises(isorun.UsageError, match="must be a symbolic link"):
        retrain()
    assert not (plain.path / "isorun-runs").exists()
