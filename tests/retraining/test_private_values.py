"""A profile's values stay in the store, and a live model's damage is noticed cheaply."""

import json
import os
import shutil

import pytest
from nightly import retrain, set_up

from isorun.config.publishing import read_publishing
from isorun.loader import checksums
from isorun.retraining import damage, private_values, prometheus, status


def test_a_published_profile_has_no_value_and_is_whole_again_with_the_store(tmp_path):
    columns = {
        "pay": {"kind": "number", "missing": 0.1, "range": [30000.0, 41234.0, 987654.0], "quantiles": [31.0]},
        "mail": {"kind": "text", "missing": 0.0, "categories": {"a@x.invalid": 1.0}},
    }
    profile, store, versions = {"unit": "rows", "columns": columns}, str(tmp_path / "s"), tmp_path / "v"
    public = private_values.public(profile, store, versions)
    assert public["columns"] == {
        "pay": {"kind": "number", "missing": 0.1, "bounds": [20000.0, 1e6]},
        "mail": {"kind": "text", "missing": 0.0},
    }
    versions.mkdir()
    whole = private_values.whole(public, None, versions)
    assert whole["columns"] == columns and private_values.public(whole, None, versions) == public
    shutil.rmtree(store)
    assert private_values.whole(public, store, versions) == public


def test_a_check_reads_only_touched_files_and_a_lost_store_stops_no_night(project, monkeypatch):
    def alarms():
        [model] = status.of_file(read_publishing(str(project.path / "nightly.toml"))).models
        return [alarm["message"] for alarm in model["alarms"]]

    set_up(project, gate="")
    retrain(project)
    shutil.rmtree(project.path / "isorun-runs")
    assert "quantiles" not in (project.path / "live/manifest.json").read_text()
    assert retrain(project, "--force")["decision"] == "promoted"
    read, digest = [], checksums._sha256
    monkeypatch.setattr(checksums, "_sha256", lambda path: read.append(path) or digest(path))
    assert (alarms(), read) == ([], [])
    (weights := project.path / "live/model/weights.npy").chmod(0o640)
    assert (alarms(), alarms(), len(read)) == ([], [], 1)
    before = weights.stat()
    weights.write_bytes(bytes(before.st_size))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "weights.npy with other content" in json.dumps(alarms())
    assert damage.if_whole(str(project.path / "live")) is None
    assert damage.if_whole(str(project.path / "live.versions/v1"))


def test_the_prometheus_file_replaces_no_data(tmp_path):
    (data := tmp_path / "train.csv").write_text("x,y\n")
    with pytest.raises(FileExistsError):
        prometheus.write(data, [], {})
    assert data.read_text() == "x,y\n"
