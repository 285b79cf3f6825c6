"""Real Keras in forked children and in new interpreters."""

from pathlib import Path

import pytest
from harness import jobs_of, outcomes_of

WORKER = """
import hashlib
import keras, numpy as np, tensorflow as tf

def train(job):
    x = np.random.rand(64, 6, 6, 1).astype("float32")
    y = (x.mean(axis=(1, 2, 3)) > 0.5).astype(int)
    fit, val = job.split(len(y), stratify=y)
    layers = [keras.layers.Conv2D(2, 3), keras.layers.Flatten(), keras.layers.Dropout(0.2), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((6, 6, 1)), *layers])
    model.compile("sgd", "mse", jit_compile=True)
    history = model.fit(x[fit], y[fit], epochs=2, batch_size=64, callbacks=job.callbacks())
    weights = b"".join(weight.tobytes() for weight in model.get_weights())
    (job.dir / "weights").write_text(hashlib.sha256(weights + tf.random.normal([2]).numpy().tobytes()).hexdigest())
    cache = job.dir.parent.parent / "cache" / ".xla"
    (job.dir / "compiled").write_text(str(len(list(cache.glob("*")))))
    tf.kept = tf.io.TFRecordWriter(str(job.dir / "records"))
    tf.kept.write(b"left open")
    return history
"""  # noqa: E501


@pytest.mark.slow
def test_both_starts_give_the_same_weights_with_and_without_shared_compiled_code(project):
    project.write("w.py", WORKER)
    line = ("run", "w.py", "--folds", "2", "--threads", "1", "--name")
    forked = project.isorun(*line, "fork", "--jobs", "1")
    project.isorun(*line, "exec", "--start", "exec", "--no-xla-cache")
    seen = {}
    for start in ("fork", "exec"):
        jobs = jobs_of(project.json("show", start))
        seen[start] = [Path(job["dir"], "weights").read_text() for job in jobs]
        for job in jobs:
            assert job["attempts"][0]["start"] == start and job["metrics"]["loss"] > 0
            assert b"left open" in Path(job["dir"], "records").read_bytes()
            assert (Path(job["dir"], "compiled").read_text() != "0") == (start == "fork")
    assert seen["fork"] == seen["exec"] and len(set(seen["fork"])) == 2
    shown = [line for line in forked.stderr.splitlines() if line.startswith("[trial 0 fold 0]")]
    assert len(shown) == 6, shown  # The start, two lines for each epoch, and the end.
    assert "absl::InitializeLog" in project.isorun("logs", "fork").stdout


@pytest.mark.slow
def test_a_crash_beside_shared_compiled_code_is_tried_once_without_it(project):
    project.write(
        "w.py",
        """
        import os, pathlib
        def train(job):
            if flags := os.environ.get("TF_XLA_FLAGS"):
                cache = pathlib.Path(flags.split("'")[1])
                cache.mkdir(parents=True)
                (cache / "entry.pb").touch()
                os.abort()
        """,
    )
    assert outcomes_of(jobs_of(project.json("run", "w.py"))[0]) == ["crash", "succeeded"]
