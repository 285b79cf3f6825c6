"""Publishing to a real MLflow server on loopback, and the manual's hook for TensorFlow Serving."""

import json
import re
import subprocess
import sys

import pytest
from harness import ROOT
from mlflow_servers import free_port, mlflow_server
from shops import alarms, export, night, sales, set_up

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

READER = """
    import json, sys, mlflow, pandas

    mlflow.set_tracking_uri(sys.argv[1])
    client = mlflow.MlflowClient()
    champion = client.get_model_version_by_alias("nightly", "champion")
    versions = sorted(each.tags["isorun_version"] for each in client.search_model_versions())
    sys.modules["isorun"] = None
    model = mlflow.pyfunc.load_model("models:/nightly@champion")
    [predicted] = model.predict(pandas.DataFrame({"visitors": [1]}))
    print(json.dumps([versions, champion.tags["isorun_version"], predicted]))
"""


def registry(project, uri):
    project.write("reader.py", READER)
    command = [sys.executable, "reader.py", uri]
    return json.loads(subprocess.check_output(command, cwd=project.path, env=project.env).splitlines()[-1])


@pytest.fixture
def with_mlflow(project):
    from importlib.util import find_spec

    if not find_spec("mlflow"):
        pytest.skip("needs the extra mlflow")
    project.env["MLFLOW_DISABLE_TELEMETRY"] = "true"
    export(project, sales("a", 30))


def slope(project):
    return json.loads((project.path / "live/model/model.json").read_text())["slope"]


def test_an_outage_of_mlflow_is_caught_up_and_a_rollback_moves_the_alias(project, with_mlflow):
    port = free_port()
    uri = f"http://user:s3cret@127.0.0.1:{port}"
    set_up(project, tables=f'[publish]\nkeep = 1\nmlflow = "{uri}"')
    for luck in "123":
        project.write("luck", luck)
        models, mail = night(project, "--force")
        assert models[None]["decision"] == "promoted" and "MLflow is not up to date" in mail
    assert alarms(project) == {None: ["mlflow"]}
    assert "s3cret" not in mail + (project.path / "live.versions/history.json").read_text()
    with mlflow_server(project, port):
        assert night(project)[1] == "" and alarms(project) == {}
        project.isorun("rollback", "nightly.toml")
        assert registry(project, uri) == [["1", "2", "3"], "2", slope(project)]


def test_mlflow_in_a_file(project, with_mlflow):
    set_up(project, tables='[publish]\nmlflow = "sqlite:///mlflow.db"')
    assert night(project)[1] == ""
    assert registry(project, "sqlite:///mlflow.db") == [["1"], "1", slope(project)]


def test_the_hook_for_tensorflow_serving(project):
    page = (ROOT / "docs/guides/deployment.md").read_text()
    project.write("to_serving.py", re.search(r'title="to_serving.py"\n(.*?)```', page, re.S)[1])
    worker = """
        import keras

        def train(job):
            weight = keras.initializers.Constant(job.params["weight"])
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer=weight)])
            model.export(job.dir / "saved_model")
    """
    project.write("train.py", worker)
    for weight in (2, 3):
        hook = '[publish]\non_promote = ["python", "to_serving.py", "serving"]'
        project.write("nightly.toml", f'worker = "train.py"\n[params]\nweight = {weight}\n{hook}')
        assert night(project)[1] == ""
    project.isorun("rollback", "nightly.toml")
    newest = max((project.path / "serving").iterdir(), key=lambda folder: int(folder.name))
    script = f"import tensorflow as tf; model = tf.saved_model.load({str(newest)!r})"
    script += "; print(model.serve([[5.0]]).numpy().item())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "10.0"
