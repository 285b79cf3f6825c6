"""Isolated loops in a real kernel."""

import json
import tempfile

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient


def run_cells(project, *cells):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    with tempfile.TemporaryDirectory(prefix="kernel-") as folder:
        manager = AsyncKernelManager(transport="ipc", ip=f"{folder}/k", connection_file=f"{folder}/k.json")
        client = NotebookClient(notebook, km=manager, startup_timeout=300)
        client.execute(cwd=str(project.path), env={**project.env, "IPYTHONDIR": folder}, cleanup_kc=True)
    return [cell.outputs for cell in notebook.cells]


def text_of(outputs):
    return "".join(output.get("text", "") for output in outputs)


_LOOP = """
for n in isorun.isolate(range(5)):
    seen.append(os.getpid())
    with open("note", "w") as file:
        print("pass", n)
    if n == 1: break
else:
    print("no break")
"""
_TIMED = """%%time
for n in isorun.isolate([7]):
    display({"text/html": f"<b>{n}</b>"}, raw=True)
assert n == 7 and len({*seen, os.getpid()}) == 3
"""


def test_a_cell_prints_displays_and_breaks_as_usual(project):
    _, loop, timed = run_cells(project, "import os, isorun\nseen = []", _LOOP, _TIMED)
    assert text_of(loop) == "pass 0\npass 1\n"
    assert timed[0].data == {"text/html": "<b>7</b>"}


_SETUP = """
import json, isorun, keras, numpy as np, psutil, tensorflow as tf

x = np.random.default_rng(0).normal(size=(64, 8, 8, 1)).astype("float32")
y = (x.mean(axis=(1, 2)) > 0).astype("float32")
tf.reduce_sum(x)
kernel, results = psutil.Process().pid, {}
"""
_FOLDS = """
keras.utils.set_random_seed(0)
models, memory = [], []
for fold in EACH(range(10)):
    layers = [keras.layers.Conv2D(8, 3), keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((8, 8, 1)), *layers])
    model.compile("adam", "mse", jit_compile=True)
    history = model.fit(x, y, verbose=0, shuffle=False)
    models.append(model)
    memory.append(sum(psutil.Process(pid).memory_info().rss >> 20 for pid in {kernel, psutil.Process().pid}))
results["EACH"] = memory, [model(x[:4]).numpy().ravel().tolist() for model in models]
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_ten_compiled_folds_that_keep_their_models_leave_the_memory_flat(project):
    cells = (_FOLDS.replace("EACH", each) for each in ("isorun.isolate", "iter"))
    results = json.loads(text_of(run_cells(project, _SETUP, *cells, "print(json.dumps(results))")[-1]))
    (flat, isolated), (growing, plain) = results["isorun.isolate"], results["iter"]
    print("MiB, isolated:", flat, "plain:", growing)
    assert flat[-1] - flat[1] < 15 < 40 < growing[-1] - growing[1]
    assert isolated == [pytest.approx(row, rel=1e-5, abs=1e-6) for row in plain]
