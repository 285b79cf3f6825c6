"""The Python API under a real Jupyter kernel, which is reached through files' sockets alone."""

import tempfile
from contextlib import contextmanager

import nbformat
import pytest
from harness import ROOT, jobs_of, outcomes_of, wait_for
from jupyter_client import AsyncKernelManager, KernelManager
from nbclient import NotebookClient

EXAMPLE = ROOT / "docs/examples/folds.ipynb"

# Cells that follow the example's, in the same kernel, as importing TensorFlow is slow.
_HELD_OBJECTS = """
from tensorflow import keras as lazy
from isorun.pickling.digests import by_name

x = images[:2].reshape(2, -1)[:, :13]

@keras.saving.register_keras_serializable()
class Double(keras.layers.Layer):
    def call(self, inputs):
        return 2 * inputs

class Shift(keras.layers.Layer):
    def call(self, inputs):
        return inputs + 1

def new_base(seed):
    keras.utils.set_random_seed(seed)
    rows = keras.Input((13,))
    return keras.Model(rows, Shift()(Double()(keras.layers.Dense(2)(rows))))

@tf.function
def clip(value):
    if value > 1:
        value = tf.constant(1.0)
    return value

base, factor, count = new_base(1), tf.constant(3.0), tf.Variable(2.0)
clip(factor)

def apply():
    assert lazy.utils.get_registered_object("Custom>Double") is Double
    return (base(x[:1]) * factor * count * clip(factor)).numpy(), base

scores, returned = isorun.call(apply)
assert abs(scores - 6 * base(x[:1]).numpy()).max() < 0.1 and type(returned.layers[-1]) is Shift

before = by_name(apply)
base, factor = new_base(1), tf.constant(3.0)
assert by_name(apply) == before
base, factor = new_base(2), tf.constant(4.0)
assert {name for name, digest in by_name(apply).items() if digest != before[name]} == {"base", "factor"}

dataset = tf.data.Dataset.range(3)
try:
    isorun.run(lambda job: dataset)
except isorun.UsageError as error:
    print(error)
"""


@contextmanager
def _kernel_options(project):
    # A socket's path has a short limit, which pytest's folders can pass.
    with tempfile.TemporaryDirectory(prefix="kernel-") as folder:
        env = {**project.env, "IPYTHONDIR": folder}
        yield {"transport": "ipc", "ip": f"{folder}/k", "connection_file": f"{folder}/k.json"}, env


def test_the_example_has_no_outputs():
    notebook = nbformat.read(EXAMPLE, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.timeout(900)
def test_the_example_trains_blends_and_predicts_after_the_kernel_used_tensorflow(project):
    notebook = nbformat.read(EXAMPLE, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(_HELD_OBJECTS))
    with _kernel_options(project) as (options, env):
        client = NotebookClient(notebook, km=AsyncKernelManager(**options), startup_timeout=300)
        client.execute(cwd=str(project.path), env=env, cleanup_kc=True)
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    setup, _, run, curves, blend, predicted, held = outputs
    assert any("own TensorFlow made (1500, 8, 8, 1)" in output.get("text", "") for output in setup)
    progress, table = (output.data["text/html"] for output in run)
    assert "10/10 jobs" in progress and "Epoch 5/5" in progress
    assert "<th>val_accuracy</th>" in table and table.count("<td>succeeded</td>") == 2 + 5
    assert curves[-1].data["text/html"].count("<td>") == 5 * 5
    assert "<th>weight</th>" in blend[-1].data["text/html"]
    assert float("".join(output.get("text", "") for output in predicted).split()[-1]) > 0.88
    assert "dataset (a _RangeDataset) cannot be sent" in "".join(output.get("text", "") for output in held)
    document = project.json("show", "digits")
    attempts = [attempt for job in jobs_of(document) for attempt in job["attempts"]]
    assert len({attempt["pid"] for attempt in attempts}) == 10
    assert {attempt["start"] for attempt in attempts} == {"fork"}
    assert document["trials"][0]["metrics"]["val_accuracy"]["mean"] > 0.9


_CELL = """
import os, time, isorun
secret = "beside the function"

def train(job):
    print("<b>fold</b>", job.fold)
    job.report(0, loss=0.25)
    while job.fold == 1 and not os.path.exists("go"):
        time.sleep(0.05)
    return {"score": 1 / (2 - job.fold)}

isorun.run(train, folds=3, jobs=1, name="live")
"""


def _messages(client, request):
    """The output of that request, until it is over. No other request may get any."""
    while True:
        message = client.get_iopub_msg(timeout=200)
        ours = message["parent_header"].get("msg_id") == request
        if message["msg_type"] in (
            "stream",
            "display_data",
            "update_display_data",
            "execute_result",
            "error",
        ):
            assert ours
            yield message["content"]
        elif ours and message["content"].get("execution_state") == "idle":
            return


def _html(content):
    return content.get("data", {}).get("text/html", "")


def test_progress_is_live_and_an_interrupted_cell_resumes_in_a_new_kernel(project):
    with _kernel_options(project) as (options, env):
        manager = KernelManager(**options)
        manager.start_kernel(cwd=str(project.path), env=env)
        client = manager.client()
        client.start_channels()
        try:
            client.wait_for_ready(200)
            output = _messages(client, client.execute(_CELL))
            wanted = ("<td>trial 0 fold 1</td>", "<td>loss=0.2500</td>", "&lt;b&gt;fold&lt;/b&gt; 1")
            assert any(all(part in _html(content) for part in wanted) for content in output)
            manager.interrupt_kernel()
            assert list(output)[-1]["ename"] == "KeyboardInterrupt"
            document = project.json("show", "live", code=None)
            assert document["status"] == "interrupted"
            pid = jobs_of(document)[1]["attempts"][0]["pid"]
            assert pid not in [process.pid for process in project.survivors()]

            manager.restart_kernel(now=True)
            client.wait_for_ready(200)
            project.write("go", "")
            table = _html(list(_messages(client, client.execute(_CELL)))[-1])
            assert "ZeroDivisionError" in table and "retry_failed=True" in table
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
    first, second, third = jobs_of(project.json("show", "live", code=None))
    assert (outcomes_of(first), outcomes_of(second)) == (["succeeded"], ["interrupted", "succeeded"])
    assert 'return {"score": 1 / (2 - job.fold)}' in third["attempts"][0]["stack"]
    assert b"beside the function" not in (project.path / "isorun-runs/live/function.pickle").read_bytes()
    wait_for(lambda: not project.survivors())
