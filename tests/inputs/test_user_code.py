"""The user's code is fingerprinted, guarded on resume and published, however it is imported."""

import json
import os
import subprocess
import sys

import pytest

from isorun.core.settings import Settings
from isorun.inputs import fingerprints, source_scan

WORKER = """
import importlib, os, sys
from pathlib import Path
{setup}

def gain():
    {importing}
    return prep.GAIN

def train(job):
    (job.dir / "model").write_text(str(gain()))
    return {{"gain": gain()}}

def predict(model_dir, data):
    return [gain(), 0.5]
"""
STATIC, COMPUTED = "from forecast import prep", "prep = importlib.import_module('forecast.' + 'prep')"
WAYS = {
    "PYTHONPATH": ("", STATIC),
    "editable install": ("", STATIC),
    "computed name": ("", COMPUTED),
    "path from __file__": ("ROOT = Path(__file__).parents[1]\nsys.path.insert(0, str(ROOT / 'src'))", STATIC),
    "relative path": ("sys.path.insert(0, 'src')", STATIC),
    "computed path": ("for name in ['src']:\n    sys.path.insert(0, os.path.abspath(name))", STATIC),
}
# What serving code does: it knows only the manifest.
SERVE = """
import json, sys
from pathlib import Path
folder = Path("live").resolve()
manifest = json.loads((folder / "manifest.json").read_text())
sys.path.insert(0, str(folder / "worker"))
worker = __import__(Path(manifest["worker"]["file"]).stem)
print(worker.predict(folder / manifest["models"][0], None)[0])
"""


def served(project):
    options = {"cwd": project.path, "env": project.env, "text": True}
    return float(subprocess.check_output([sys.executable, "-P", "-c", SERVE], **options))


def predicted(project):
    project.write("rows.csv", "x\n1\n2\n")
    project.isorun("predict", "live", "rows.csv", "-o", "out.csv")
    return float(project.lines("out.csv")[1].split(",")[-1])


@pytest.mark.parametrize("way", WAYS)
def test_code_in_another_folder_is_guarded_and_published(project, way):
    setup, importing = WAYS[way]
    project.write("scripts/train.py", WORKER.format(setup=setup, importing=importing))
    project.write("src/forecast/__init__.py", "")
    project.write("src/forecast/unit.txt", "1")
    prep = "import pathlib\nGAIN = {} * float(pathlib.Path(__file__).with_name('unit.txt').read_text())"
    project.write("src/forecast/prep.py", prep.format(2))
    project.write("nightly.toml", 'worker = "scripts/train.py"')
    if way == "editable install":
        project.write("lib/forecast.pth", str(project.path / "src"))
        project.write("lib/forecast-1.dist-info/RECORD", "forecast.pth,,\n")
        project.write("lib/sitecustomize.py", "import os, site; site.addsitedir(os.path.dirname(__file__))")
    if not setup:
        project.env["PYTHONPATH"] = str(project.path / ("lib" if way == "editable install" else "src"))
    assert "unit.txt, which would not be published" in project.refused("retrain", "nightly.toml", code=1)
    project.write("nightly.toml", 'worker = "scripts/train.py"\npublish.include = ["src/forecast/unit.txt"]')
    first = project.json("retrain", "nightly.toml")
    assert "unchanged" in json.dumps(project.json("retrain", "nightly.toml"))
    assert "promoted" in json.dumps(first)
    project.isorun("run", "scripts/train.py", "--name", "r")

    project.write("src/forecast/prep.py", prep.format(30))
    assert "prep.py" in project.refused("resume", "r")
    assert (predicted(project), served(project)) == (2, 2)
    assert "prep.py changed" in project.isorun("retrain", "nightly.toml", "--dry-run").stdout
    project.isorun("retrain", "nightly.toml")
    project.env.pop("PYTHONPATH", None)
    (project.path / "src").rename(project.path / "gone")
    assert served(project) == 30


@pytest.mark.parametrize("worker", ["proj.train:train", "proj/train.py"])
@pytest.mark.parametrize("importing", ["from .models import prep", "from proj.models import prep"])
def test_a_worker_inside_a_package_trains_and_is_served(project, worker, importing):
    project.write("proj/__init__.py", "")
    project.write("proj/models/__init__.py", "")
    project.write("proj/models/prep.py", "GAIN = 2.0")
    project.write("proj/train.py", WORKER.format(setup=importing, importing=""))
    project.write("nightly.toml", f'worker = "{worker}"')
    project.isorun("retrain", "nightly.toml")
    project.write("proj/models/prep.py", "GAIN = 30.0")
    assert (predicted(project), served(project)) == (2, 2)


@pytest.mark.parametrize("folder", ["lib", "."])
def test_an_installed_distribution_is_a_library_wherever_it_lies(project, monkeypatch, folder):
    project.write(f"{folder}/bigtool/__init__.py", "from . import part")
    project.write(f"{folder}/bigtool/part.py", "")
    project.write(f"{folder}/bigtool-1.dist-info/RECORD", "bigtool/__init__.py,,\nbigtool/part.py,,\n")
    project.write("lib/mine.py", "")
    worker = project.write("w.py", "import bigtool, mine\ndef train(job): pass")
    monkeypatch.syspath_prepend(project.path / "lib")
    found = source_scan.inspect(Settings(worker=f"{worker}:train", cwd=str(project.path)))
    assert (list(found.files), list(found.imported)) == (["w.py"], ["mine"])
    assert ("bigtool" in found.vendored) == (folder == ".")


def test_code_that_a_job_generates_is_no_input(project):
    project.write(
        "w.py",
        """
        import importlib, sys
        def train(job):
            (job.dir / "generated.py").write_text(f"FOLD = {job.fold}")
            sys.path.append(str(job.dir))
            return {"fold": importlib.import_module("generated").FOLD}
        """,
    )
    project.isorun("run", "w.py", "--folds", 2, "--name", "r")
    (project.path / "isorun-runs/r/trial-0/fold-0/generated.py").unlink()
    assert "hange" not in project.isorun("resume", "r").stderr


def test_a_changed_linked_file_is_refused_on_resume(project):
    project.write("rows.csv", "1")
    project.write("s.py", "print('loss:', open('rows.csv').read())")
    project.isorun("run", "--name", "r", "--link", "rows.csv", "--", sys.executable, "s.py")
    project.isorun("resume", "r")
    project.write("rows.csv", "2")
    assert "rows.csv" in project.refused("resume", "r")


def test_many_small_files_are_read_once_and_a_backdated_edit_is_noticed(tmp_path, monkeypatch):
    for number in range(1100):
        (tmp_path / f"{number}.txt").write_text("a")
    first = fingerprints.fingerprint(str(tmp_path))
    with monkeypatch.context() as patched:
        patched.setattr(fingerprints, "_digest", None)
        assert fingerprints.fingerprint(str(tmp_path)) == first
        patched.setattr(fingerprints, "_read", {})
        assert fingerprints.fingerprint(str(tmp_path), first) == first
    before = (edited := tmp_path / "7.txt").stat()
    edited.write_text("b")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fingerprints.fingerprint(str(tmp_path), first).digest != first.digest
    edited.write_text("a")
    assert fingerprints.fingerprint(str(tmp_path), first).digest == first.digest
