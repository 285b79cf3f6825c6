"""Real Keras jobs that run out of memory, leak and diverge, in one run under one cap."""

import re

import pytest
from harness import Project, jobs_of, outcomes_of, warnings_of

WORKER = """
import time
import keras, numpy as np, tensorflow as tf
from keras import layers

X = np.random.rand(2048, 8).astype("float32")
HOARD = []

def fit(job, hidden, rows, epochs, callbacks=(), loss="mse"):
    size = job.batch_size(rows)
    model = keras.Sequential([keras.Input((8,)), *hidden, layers.Dense(1)])
    model.compile(keras.optimizers.SGD(gradient_accumulation_steps=job.accumulation_steps), loss)
    callbacks = [*callbacks, *job.callbacks()]
    return model.fit(X[:rows], X[:rows, 0], size, epochs, verbose=0, callbacks=callbacks)

def big_batch(job):
    return fit(job, [layers.RepeatVector(12288), layers.GlobalAveragePooling1D()], 2048, 1)

def leaks(job):
    def leak(epoch, logs):
        HOARD.append(b"x" * (40 << 20))
        time.sleep(0.05)
    history = fit(job, [], 8, 24, [keras.callbacks.LambdaCallback(on_epoch_end=leak)])
    return {"epochs": len(history.history["loss"])}

def steady(job):
    return fit(job, [], 8, 24)

def exhausted(job):
    tf.zeros([2**24, 2**24])

class Greedy(layers.Layer):
    def call(self, x):
        return x + np.zeros((2**24, 2**24))

def numpy_in_a_layer(job):
    Greedy()(X)

def infinite(job):
    return fit(job, [], 8, 10**9, loss=lambda y, p: p * 0 + np.inf)

def train(job):
    return globals()[job.params["case"]](job)
"""
CASES = ["exhausted", "big_batch", "leaks", "steady", "numpy_in_a_layer", "infinite"]

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("keras-memory"))
    project.write("train.py", WORKER)
    return project


@pytest.fixture(scope="module")
def run(project):
    options = ["--name", "a", "--max-memory", "700M", "--jobs", 1, "--threads", 1, "--device", "cpu"]
    done = project.isorun("run", "train.py", "-p", "case=" + ",".join(CASES), *options, code=1)
    return done, dict(zip(CASES, jobs_of(project.json("show", "a", code=None)), strict=True))


def test_a_batch_over_the_cap_backs_off_and_the_result_says_so(run):
    done, jobs = run
    job = jobs["big_batch"]
    assert job["status"] == "succeeded" and set(outcomes_of(job)[:-1]) == {"host_oom"}
    assert job["attempts"][-1]["batch_size"] < job["attempts"][-1]["requested_batch_size"] == 2048
    assert "batch_backoff" in warnings_of(job)
    assert "memory ran out at batch size 2048" in done.stdout


@pytest.mark.parametrize(
    ("case", "words"), [("exhausted", "ResourceExhaustedError"), ("numpy_in_a_layer", "MemoryError")]
)
def test_real_allocation_failures_are_host_oom(run, case, words):
    [attempt] = run[1][case]["attempts"]
    assert attempt["outcome"] == "host_oom" and words in attempt["message"]


def test_a_leak_is_warned_of_and_finishes_under_a_cap_that_it_crosses_twice(run):
    done, jobs = run
    job = jobs["leaks"]
    assert job["metrics"] == {"epochs": 24} and outcomes_of(job).count("host_oom") >= 2
    assert {attempt["batch_size"] for attempt in job["attempts"]} == {8}
    warning = re.search(
        r"Warning: trial 2: memory grows 4\d MiB per epoch, and reaches the limit", done.stderr
    )
    assert warning.start() < done.stderr.index("[trial 2] host_oom")


def test_a_healthy_fit_is_not_flagged(run):
    assert outcomes_of(run[1]["steady"]) == ["succeeded"] and not warnings_of(run[1]["steady"])


def test_an_infinite_loss_ends_the_job_as_diverged(run):
    assert outcomes_of(run[1]["infinite"]) == ["diverged"]


@pytest.mark.slow
def test_probe_cuts_an_endless_fit_short_and_stops_at_the_size_of_the_data(project):
    found = project.json("probe", "train.py", "-p", "case=infinite")
    assert [trial["outcome"] for trial in found["trials"]] == ["diverged"]
    assert (found["max_batch_size"], found["limited_by"]) == (8, "data")
