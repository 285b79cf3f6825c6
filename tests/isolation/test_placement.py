"""Pooled calls and suggestions where a run's jobs can be: on GPUs, on Ray, and under a notebook's kernel."""

import subprocess
import sys
import tempfile
from contextlib import closing

import nbformat
import pytest
from gpus import Machine
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nodes import Cluster


def run_script(project, text, *arguments):
    command = [sys.executable, project.write("script.py", text), *arguments]
    done = subprocess.run(command, cwd=project.path, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def test_calls_that_run_at_once_get_a_gpu_each(project):
    Machine(project)
    output = run_script(
        project,
        """
        import isorun
        from helpers import gpus, note, notes, until

        def work(number):
            note(number)
            until(lambda: len(notes()) == 2)
            return gpus()

        with isorun.Executor(max_workers=2) as pool:
            print(*sorted(pool.map(work, range(2))))
        """,
    )
    assert output.split() == ["GPU-aaaa", "GPU-bbbb"]


@pytest.mark.slow
def test_questions_and_arrays_reach_a_node_that_shares_no_disk(project, tmp_path_factory):
    pytest.importorskip("ray")
    with closing(Cluster(hidden=tmp_path_factory.getbasetemp())) as cluster:
        cluster.add("head")
        project.env |= cluster.variables | {"TMPDIR": str(project.path)}
        run_script(
            project,
            """
            import os, sys
            import isorun, numpy as np, optuna

            data = np.arange(500_000)

            def objective(trial):
                trial.set_user_attr("node", os.environ.get("NODE"))
                return data[trial.suggest_int("row", 0, 400_000)]

            def train(job):
                return {"loss": job.suggest_float("x", 0, 1)}

            study = optuna.create_study()
            isorun.isolate(study, ray=sys.argv[1], jobs=1).optimize(objective, n_trials=2)
            for trial in study.trials:
                assert (trial.value, trial.user_attrs["node"]) == (trial.params["row"], "head"), trial
            result = isorun.search(train, trials=2, folds=2, pruner="none", ray=sys.argv[1])
            assert len({trial.params["x"] for trial in result.trials}) == 2
            assert all(job.metrics["loss"] == t.params["x"] for t in result.trials for job in t.jobs)
            """,
            cluster.address,
        )


_CELL = """
import isorun, joblib, keras, keras_tuner, numpy as np, optuna
from optuna_integration import KerasPruningCallback
from sklearn.model_selection import cross_validate

x = np.ones((8, 2), "float32")
keras.ops.sum(x)
keras.config.set_dtype_policy("mixed_bfloat16")

def build(hp=None, X=None, y=None):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model

def objective(trial):
    trial.set_user_attr("policy", (model := build()).dtype_policy.name)
    model.fit(x, x[:, 0], epochs=3, verbose=0, callbacks=[KerasPruningCallback(trial, "loss")])

study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=-1))
isorun.isolate(study, threads=1).optimize(objective, n_trials=1)
[trial] = study.trials
assert (trial.state.name, trial.last_step, trial.user_attrs) == ("PRUNED", 0, {"policy": "mixed_bfloat16"})
keras.config.set_dtype_policy("float32")

tuner = keras_tuner.RandomSearch(build, "loss", max_trials=1)
isorun.isolate(tuner, threads=1).search(x, x[:, 0], verbose=0)
assert tuner.oracle.get_best_trials()[0].status == "COMPLETED"

with isorun.joblib_backend(threads=1):
    scores = cross_validate(keras.wrappers.SKLearnRegressor(build), x, x[:, 0], cv=2, error_score="raise")
assert np.isfinite(scores["test_score"]).all()

with isorun.Executor() as pool:
    pool.submit(print, "from a child")
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_all_four_work_in_a_kernel_that_has_used_tensorflow(project):
    pytest.importorskip("optuna_integration")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(_CELL)])
    with tempfile.TemporaryDirectory(prefix="kernel-") as folder:
        manager = AsyncKernelManager(transport="ipc", ip=f"{folder}/k", connection_file=f"{folder}/k.json")
        client = NotebookClient(notebook, km=manager, startup_timeout=300)
        client.execute(cwd=str(project.path), env={**project.env, "IPYTHONDIR": folder}, cleanup_kc=True)
    assert "from a child" in "".join(output.get("text", "") for output in notebook.cells[0].outputs)
