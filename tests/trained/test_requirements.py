"""requirements.txt names what a model imports to predict, and is enough to predict."""

import io
import subprocess
import sys
import venv
from importlib import metadata

import pandas as pd
import pytest

from isorun.trained.publish import requirements

TRAINS = "def train(job):\n    import lightgbm\n"


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (TRAINS + "def predict(m, d):\n    import helper\n    return helper.read(d)", ["pillow"]),
        (TRAINS + "def predict(m, d):\n    return pickle.loads(m)", ["lightgbm"]),
        ("import sklearn.svm, os, isorun\nif TYPE_CHECKING:\n    import scipy", ["scikit-learn"]),
        ("import keras\ndef predict(m, d):\n    pd.read_excel(d)", ["keras", "openpyxl", "tensorflow"]),
    ],
)
def test_only_what_prediction_can_import_is_listed(tmp_path, monkeypatch, source, names):
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    (tmp_path / "worker").mkdir()
    (tmp_path / "worker/train.py").write_text(source)
    if "helper" in source:
        (tmp_path / "worker/helper.py").write_text("def read(d):\n    from PIL import Image")
    found = requirements.lines(tmp_path, {"worker": {"file": "train.py", "module": None}})
    assert found == sorted(f"{name}=={metadata.version(name)}" for name in ["numpy", "pandas", *names])


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", ["trees", "net"])
def test_a_new_environment_predicts_from_the_requirements_alone(project, kind):
    rows = [f"{n % 7},{'abc'[n % 3]},{int(n % 7 + n * 5 % 11 > 8)}\n" for n in range(120)]
    project.write("rows.csv", "x,kind,y\n" + "".join(rows))
    project.isorun(
        "run",
        "tabular",
        "--data",
        "rows.csv",
        "-p",
        "target=y",
        "-p",
        f"model={kind}",
        "--folds",
        2,
        "--name",
        "r",
    )
    project.isorun("publish", "r", "served")
    listed = (project.path / "served/requirements.txt").read_text()
    assert [name in listed for name in ("lightgbm", "keras", "tensorflow")] == [
        kind == "trees",
        *[kind != "trees"] * 2,
    ]
    venv.create(project.path / "fresh", symlinks=True)
    python = project.path / "fresh/bin/python"
    install = ["install", "--quiet", "--no-compile", "-r", project.path / "served/requirements.txt"]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    script = "import isorun_model as m; m.load('.').predict('../rows.csv').to_csv('../made.csv', index=False)"
    subprocess.run([python, "-c", script], cwd=project.path / "served", check=True)
    wanted = pd.read_csv(io.StringIO(project.isorun("predict", "r", "rows.csv").stdout))
    pd.testing.assert_frame_equal(pd.read_csv(project.path / "made.csv"), wanted, atol=1e-5)
