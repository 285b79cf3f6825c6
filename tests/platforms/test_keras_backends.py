"""Real fits on each Keras backend that is installed. scripts/platforms runs these on several stacks."""

import json
from importlib import metadata, util
from pathlib import Path

import pytest
from harness import Project, jobs_of, outcomes_of, warnings_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

WORKER = Path(__file__).with_name("backend_worker.py")
KERAS = tuple(map(int, metadata.version("keras").split(".")[:2]))


def needs(*packages):
    return [
        pytest.param(name, marks=pytest.mark.skipif(not util.find_spec(name), reason="absent"))
        for name in packages
    ]


def fits(project, backend, *options, code=0):
    """Each job by its case and whether it was killed, with the facts that it wrote."""
    project.env["KERAS_BACKEND"] = backend
    # Older versions shuffle inside tf.data on TensorFlow, with a state that cannot be saved.
    shuffle = backend != "tensorflow" or KERAS >= (3, 16)
    flags = [f"-pshuffle={str(shuffle).lower()}", "--retry-delay=0", "--threads=1", "--max-failures=0"]
    found = {}
    for trial in project.json("run", WORKER, *options, *flags, code=code)["trials"]:
        [job] = trial["jobs"]
        facts = Path(job["dir"], "facts.json")
        key = trial["params"]["case"], trial["params"]["killed"]
        found[key] = job | (json.loads(facts.read_text()) if facts.exists() else {})
    return found


@pytest.fixture(scope="module", params=needs("tensorflow", "jax", "torch"))
def jobs(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp(request.param))
    found = fits(project, request.param, "-pcase=plain,mixed", "-pkilled=false,true")
    assert {job["backend"] for job in found.values()} == {request.param}
    return found


@pytest.mark.parametrize("case", ["plain", "mixed"])
def test_a_resumed_fit_equals_an_unbroken_one(jobs, case):
    unbroken, killed = jobs[case, False], jobs[case, True]
    assert outcomes_of(killed) == ["killed", "succeeded"] and not warnings_of(killed) - {"memory_growth"}
    assert (unbroken["trained"], killed["trained"]) == ([0, 1, 2, 3], [2, 3])
    assert killed["weights"] == unbroken["weights"]
    assert killed["metrics"] == unbroken["metrics"]


def test_a_job_is_forked_and_imports_no_framework(jobs):
    job = jobs["plain", False]
    assert job["attempts"][0]["start"] == "fork" and len(job["imported"]) < 40, job["imported"]


def test_a_fit_that_does_not_continue_at_its_epoch_fails_aloud(project):
    [job] = fits(project, "tensorflow", "-pcase=changed_keras", "-pkilled=true", code=1).values()
    assert outcomes_of(job) == ["killed", "exception"]
    assert "from after epoch 2, but training went on with epoch 1" in job["attempts"][1]["message"]
    assert not list(project.path.rglob("*.ckpt"))


@pytest.mark.skipif(not util.find_spec("jax"), reason="absent")
def test_jax_trains_on_three_devices_as_on_one_and_resumes(project):
    [single] = fits(project, "jax", "-pcase=plain", "-pkilled=false").values()
    project.env["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
    unbroken, killed = fits(project, "jax", "-pcase=plain", "-pkilled=false,true").values()
    assert (single["replicas"], unbroken["replicas"]) == (1, 3)
    assert unbroken["weights"] == pytest.approx(single["weights"], abs=1e-5)
    assert (killed["trained"], killed["weights"]) == ([2, 3], unbroken["weights"])


@pytest.mark.skipif(not util.find_spec("jax"), reason="absent")
def test_jax_variables_take_effect_and_its_own_force_no_exec(project):
    worker = """
    import os
    os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
    import jax

    def train(job):
        assert jax.config.jax_numpy_rank_promotion == "raise"
    """
    project.write("early.py", worker)
    project.write("late.py", "import importlib, tensorflow\ndef train(job): importlib.import_module('jax')")
    project.env.pop("TF_CPP_MIN_LOG_LEVEL", None)
    for name in ("early.py", "late.py"):
        assert jobs_of(project.json("run", name))[0]["attempts"][0]["start"] == "fork"


@pytest.mark.skipif(not util.find_spec("tf_keras"), reason="absent")
def test_tf_keras_reports_and_is_pruned_and_says_that_it_has_no_checkpoints(project):
    worker = """
    import numpy as np
    import tf_keras as keras

    def train(job):
        x = np.ones((8, 2))
        model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.01), "mse", run_eagerly=True)
        return model.fit(x, x[:, 0] * (1 + job.trial), epochs=12, verbose=0, callbacks=job.callbacks())
    """
    project.write("w.py", worker)
    line = ["search", "w.py", "-px=0..1", "--trials=8", "--minimize=loss", "--jobs=1", "--stall-timeout=5m"]
    jobs = jobs_of(project.json(*line, "--sampler=random", "--pruner=median"))
    assert (outcomes_of(jobs[0]), outcomes_of(jobs[-1])) == (["succeeded"], ["pruned"])
    assert jobs[0]["metrics"]["loss"] == pytest.approx(0.94**22, rel=1e-3)
    assert "checkpoint_skipped" in warnings_of(jobs[0]) and jobs[0]["attempts"][0]["start"] == "fork"


@pytest.mark.parametrize("backend", needs("jax", "torch"))
def test_tabular_scores_as_on_tensorflow(project, backend):
    project.env["KERAS_BACKEND"] = backend
    [trial] = project.json("run", "tabular", "--folds=5")["trials"]
    assert trial["metrics"]["val_accuracy"]["mean"] >= 0.93
