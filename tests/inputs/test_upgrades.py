"""After an upgrade, a model is asked for its earlier answers. It may need no file outside its folder."""

import shutil

import pytest

WORKER = """
import days
def rows(data): return [float(line) for line in open(data).read().split()[1:]]
def train(job): (job.dir / "model").write_text("2")
def predict(model_dir, data):
    return [float((model_dir / "model").read_text()) * days.of(x) for x in rows(data)]
"""


def install(project, version, factor):
    shutil.rmtree(project.path / "lib", ignore_errors=True)
    project.write("lib/days.py", f"def of(x): return {factor} * x")
    project.write(f"lib/day_tools-{version}.dist-info/RECORD", "days.py,,\n")
    project.write(f"lib/day_tools-{version}.dist-info/METADATA", f"Name: day-tools\nVersion: {version}\n")


@pytest.fixture
def nightly(project):
    install(project, "1.0", 1)
    project.env |= {"PYTHONPATH": str(project.path / "lib"), "PYTHONDONTWRITEBYTECODE": "1"}
    project.write("w.py", WORKER)
    project.write("rows.csv", "x\n1.25\n77.125\n")
    project.write("n.toml", 'worker = "w.py"\ndata = "rows.csv"')
    return project


def test_a_run_passes_a_harmless_upgrade_and_refuses_another(nightly):
    nightly.isorun("run", "n.toml", "--name", "r")
    install(nightly, "1.1", 1.000001)
    assert "Warning" not in nightly.isorun("predict", "r", "rows.csv").stderr
    install(nightly, "2.0", 1000)
    assert "day-tools 1.0 to 2.0" in nightly.refused("predict", "r", "rows.csv")
    assert "library day-tools: 1.0 -> 2.0" in nightly.isorun("diff", "r").stdout


@pytest.mark.slow
def test_a_live_model_raises_an_alarm_and_is_trained_again(nightly):
    nightly.isorun("retrain", "n.toml")
    assert list(nightly.path.glob("isorun-runs/.answers/**/rows.csv"))
    assert not list(nightly.path.glob("live.versions/**/rows*"))
    install(nightly, "1.1", 1)
    assert "unchanged" in nightly.isorun("retrain", "n.toml").stdout
    install(nightly, "2.0", 1000)
    assert "day-tools 1.0 to 2.0" in nightly.isorun("models", "n.toml", "--check", code=3).stdout
    assert "no longer gives" in nightly.refused("predict", "live", "rows.csv")
    assert "promoted" in nightly.isorun("retrain", "n.toml").stdout
    nightly.isorun("models", "n.toml", "--check")


@pytest.mark.slow
def test_a_model_that_needs_a_file_outside_its_folder_is_not_published(nightly):
    worker = """
        from pathlib import Path
        def train(job):
            Path("scaler.npy").write_text(str(job.params.get("scale", 1)))
            (job.dir / "w.npy").write_text("2")
        def predict(model_dir, data): return [float(Path("scaler.npy").read_text())] * 2
        """
    nightly.write("w.py", worker)
    nightly.isorun("run", "n.toml", "--name", "r")
    assert "scaler.npy" in nightly.refused("publish", "r", "served")
    done = nightly.isorun("retrain", "n.toml", code=None)
    assert done.returncode and "scaler.npy" in done.stdout + done.stderr
    assert not (nightly.path / "served").exists() and not (nightly.path / "live").exists()
    nightly.write("scaler.npy", "10")
    assert "scaler.npy" in nightly.refused("predict", "r", "rows.csv")


@pytest.mark.slow
def test_with_no_earlier_answers_a_new_release_stops_until_the_model_is_checked(nightly):
    nightly.write("w.py", WORKER + "def evaluate(made, data): return {'first': made[0]}\n")
    nightly.isorun("retrain", "n.toml")
    nightly.isorun("run", "n.toml", "--name", "r")
    for record in list(nightly.path.glob("isorun-runs/**/.answers")):  # As on another machine.
        shutil.rmtree(record)
    install(nightly, "1.0.1", 1)
    nightly.isorun("predict", "live", "rows.csv")
    nightly.isorun("models", "n.toml", "--check")
    install(nightly, "2.0", 1000)
    for name in ("live", "r"):
        message = nightly.refused("predict", name, "rows.csv")
        assert "day-tools 1.0 to 2.0" in message and "--unchecked" in message
    assert "--worker" in nightly.refused("publish", "r", "served")
    assert nightly.json("evaluate", "live", "rows.csv")["metrics"] == {"first": 2500}
    assert "2500" in nightly.isorun("predict", "live", "rows.csv", "--unchecked").stdout
    assert "day-tools 1.0 to 2.0" in nightly.isorun("models", "n.toml", "--check", code=3).stdout
    assert "promoted" in nightly.isorun("retrain", "n.toml").stdout
    nightly.isorun("models", "n.toml", "--check")


@pytest.mark.slow
def test_a_run_without_data_is_asked_about_the_table_that_it_read(nightly):
    nightly.write("w.py", WORKER.replace("def train(job): ", "def train(job): rows('rows.csv'); "))
    nightly.isorun("run", "w.py", "--name", "r")
    install(nightly, "2.0", 1)
    assert "Warning" not in nightly.isorun("predict", "r", "rows.csv").stderr
    install(nightly, "2.0.1", 1000)
    assert "no longer gives" in nightly.refused("predict", "r", "rows.csv")
