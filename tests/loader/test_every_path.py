"""`predict`, `load_model`, a folder's own loader and MLflow give one answer, and it is the right one."""

import ast
import io
import json
import subprocess
import sys
import urllib.request
from collections import Counter
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from mlflow_servers import free_port, mlflow_server, model_server

import isorun
from isorun.trained.publish import loader_file

# A nearest-neighbour model, whose folds disagree. `form` chooses what predict returns.
WORKER = """
    import json
    import numpy as np
    import pandas as pd

    def nearest(known, x):
        return known.iloc[np.abs(x[:, None] - known.x.to_numpy()).argmin(1)]

    def train(job):
        table, form = pd.read_csv(job.data), job.params["form"]
        by = {"ordered": True} if form == "ordered" else {"stratify": table.code}
        fit, val = job.split(len(table), **by)
        known = table.iloc[fit[job.repeat :: 1 + job.repeat]]
        known = known.assign(y=known.y + job.params.get("shift", 0))
        known.to_csv(job.dir / "known.csv", index=False)
        (job.dir / "form").write_text(form)
        if form == "blend":
            job.save_oof(table.y[val] + job.params["shift"], y=table.y[val])
        return {"val_loss": 1.0}

    def predict(model_dir, data):
        table, form = pd.read_csv(data), (model_dir / "form").read_text()
        if form == "frame":
            table = table.sort_values("x")
        near = nearest(pd.read_csv(model_dir / "known.csv"), table.x.to_numpy())
        y, name = near.y.to_numpy(), near.name.to_numpy()
        return {
            "frame": lambda: pd.DataFrame({"key": table.key.to_numpy(), "y": y, "name": name}),
            "dict": lambda: {"y": y.tolist(), "name": name.tolist()},
            "outputs": lambda: [y[:, None], np.c_[y, -y]],
            "text": lambda: name,
            "codes": lambda: near.code.to_numpy(dtype=float),
        }.get(form, lambda: y)()

    def evaluate(predictions, data):
        return {"mae": np.abs(predictions - pd.read_csv(data).y).mean()}
"""
# For each: the form, and what else the nightly file says.
CASES = {
    **{form: (form, "") for form in ("array", "frame", "dict", "outputs", "text", "codes", "ordered")},
    "refit": ("array", "[refit]\nseeds = 2"),
    "ensemble": ("blend", "[grid]\nshift = [-1, 1]\n[ensemble]"),
}
OWN_LOADER = """
import importlib, sys, pandas
sys.modules["isorun"] = None
sys.path.insert(0, "live")
model = importlib.import_module("isorun_model").load("live")
assert model.predict("new.csv").equals(model.predict(pandas.read_csv("new.csv")))
print(model.predict("new.csv").to_csv(index=False))
"""
# How the manual of release 0.1.0 served a folder.
FIRST_SERVE_PY = """
import importlib
import json
import sys
from pathlib import Path

folder = Path("live").resolve()
manifest = json.loads((folder / "manifest.json").read_text())
sys.path.insert(0, str(folder / "worker"))
worker = importlib.import_module(manifest["worker"]["module"] or Path(manifest["worker"]["file"]).stem)
parts = [worker.predict(folder / name, Path("new.csv")) for name in manifest["models"]]
if hasattr(mean := parts[0], "columns"):
    for name in mean.select_dtypes("float"):  # Ids and labels stay as they are.
        mean[name] = sum(part[name] for part in parts) / len(parts)
else:
    mean = sum(parts) / len(parts)
print(*mean)
"""


def table(rows, seed):
    random = np.random.default_rng(seed)
    code = 2 * random.integers(2, size=rows)
    columns = {"key": random.permutation(rows), "x": random.random(rows), "y": random.random(rows)}
    return pd.DataFrame({**columns, "code": code, "name": np.where(code, "fraud", "ok")}).round(4)


def publish(project, case, more=""):
    form, rest = CASES[case]
    project.write("train.py", WORKER)
    table(60, 0).to_csv(project.path / "train.csv", index=False)
    (new := table(25, 1)).to_csv(project.path / "new.csv", index=False)
    start = f'worker = "train.py"\ndata = "train.csv"\nfolds = 3\n{more}\n[params]\nform = "{form}"\n'
    project.write("nightly.toml", start + rest)
    project.isorun("retrain", "nightly.toml")
    return new


def expected(project, case, new):
    """Worked out from the saved rows alone."""
    saved = sorted((project.path / "live").glob("**/known.csv"))
    assert len(saved) == {"refit": 2, "ensemble": 6}.get(case, 3)
    known = map(pd.read_csv, saved[-1:] if case == "ordered" else saved)
    near = [each.iloc[[(each.x - x).abs().argmin() for x in new.x]] for each in known]
    y = np.mean([each.y for each in near], axis=0)
    name, code = (
        [Counter(row).most_common(1)[0][0] for row in zip(*(each[column] for each in near), strict=True)]
        for column in ("name", "code")
    )
    assert case == "ordered" or len({tuple(each.y) for each in near}) > 1
    return pd.DataFrame(
        {
            "frame": {"key": new.key, "y": y, "name": name},
            "dict": {"y": y, "name": name},
            "outputs": {"output_0": y, "output_1_0": y, "output_1_1": -y},
            "text": {"prediction": name},
            "codes": {"prediction": np.array(code, dtype=float)},
        }.get(case, {"prediction": y})
    )


def assert_same(found, wanted):
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, check_column_type=False, rtol=1e-12)


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[pytest.mark.slow] * (case in ("array", "text", "outputs"))) for case in CASES],
)
def test_predict_and_both_loaders_agree(project, case):
    new = publish(project, case)
    wanted = expected(project, case, new)
    assert_same(pd.read_csv(io.StringIO(project.isorun("predict", "live", "new.csv").stdout)), wanted)
    model = isorun.load_model(project.path / "live")
    assert_same(model.predict(project.path / "new.csv"), wanted)
    assert_same(model.predict(new.set_axis(new.index[::-1])), wanted.set_axis(new.index[::-1]))
    printed = subprocess.check_output([sys.executable, "-c", OWN_LOADER], cwd=project.path, text=True)
    assert_same(pd.read_csv(io.StringIO(printed)), wanted)
    if case in ("array", "ordered", "refit", "ensemble"):
        printed = subprocess.check_output([sys.executable, "-c", FIRST_SERVE_PY], cwd=project.path, text=True)
        assert list(map(float, printed.split())) == pytest.approx(wanted.prediction.tolist())
    store = project.path / "isorun-runs"
    run = max(isorun.list_runs(store=store), key=lambda result: result.created)
    assert_same(isorun.load_model(run.name, store=store).predict(new), wanted)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.skipif(not find_spec("mlflow"), reason="needs the extra mlflow")
def test_a_real_mlflow_server_agrees(project):
    registry = free_port()
    project.env |= {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{registry}", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with mlflow_server(project, registry):
        for case in CASES:
            new = publish(project, case, f'publish.mlflow = "http://127.0.0.1:{registry}"')
            with model_server(project, port := free_port(), "models:/nightly@champion"):
                body = json.dumps({"dataframe_records": new.to_dict("records")}).encode()
                request = urllib.request.Request(
                    f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
                )
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                    answer = json.load(response)["predictions"]
            wanted = expected(project, case, new)
            found = pd.DataFrame(np.hstack(answer) if case == "outputs" else answer)
            assert_same(found.set_axis(wanted.columns, axis=1), wanted)


def test_evaluate_scores_a_run_a_folder_and_an_older_version(project):
    new = publish(project, "array")
    first = (expected(project, "array", new).prediction - new.y).abs().mean()
    [run] = isorun.list_runs(store=project.path / "isorun-runs")
    project.write("nightly.toml", (project.path / "nightly.toml").read_text() + "shift = 10")
    project.isorun("retrain", "nightly.toml")
    assert project.json("evaluate", "live", "new.csv")["metrics"]["mae"] > 9
    older = project.json("evaluate", "nightly.toml", "new.csv", "--version", 1)
    assert (older["version"], older["rows"], older["metrics"]) == (1, 25, {"mae": pytest.approx(first)})
    assert f"mae  {first:.4f}" in project.isorun("evaluate", run.name, "new.csv").stdout
    assert "Choose from: 1, 2" in project.refused("evaluate", "live", "new.csv", "--version", 7)


def test_two_models_and_their_caller_share_no_module(project, monkeypatch):
    worker = """
        import pickle

        def train(job):
            from scaling import Scale
            (job.dir / "model").write_bytes(pickle.dumps(Scale()))

        def predict(model_dir, data):
            return [pickle.loads((model_dir / "model").read_bytes()).factor]
    """
    for factor in (2, 3):
        project.write(f"{factor}/image.py", worker)
        project.write(f"{factor}/scaling.py", f"class Scale:\n    factor = {factor}")
        project.isorun("run", f"{factor}/image.py", "--name", f"r{factor}")
        project.isorun("publish", f"r{factor}", f"served{factor}")
    monkeypatch.setitem(sys.modules, "scaling", callers := object())
    path = sys.path[:]
    models = [isorun.load_model(project.path / f"served{factor}") for factor in (2, 3)]
    models.append(isorun.load_model("r2", store=project.path / "isorun-runs"))
    # A user's image.py is not the built-in worker, and so gets the array as it is.
    assert [model.predict(np.ones((1, 1))).prediction[0] for model in models * 2] == [2, 3, 2] * 2
    assert sys.modules["scaling"] is callers and "image" not in sys.modules and sys.path == path


def test_the_joined_loader_defines_each_name_once_and_imports_no_isorun():
    body = ast.parse(loader_file.text()).body
    names = [node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    assert len(names) == len(set(names)) and "load" in names
    assert "from isorun" not in loader_file.text()
