"""The work that every runner in benchmark.py does: small nets on scikit-learn's 8x8 digits."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold

if TYPE_CHECKING:
    from isorun import Job


def _fit(layers: list[Any], fold: int, lr: float, jit: bool, callbacks: Sequence[Any]) -> tuple[Any, float]:
    digits = load_digits()
    x, y = (digits.images[..., None] / 16).astype("float32"), digits.target
    fit, val = list(StratifiedKFold(5, shuffle=True, random_state=0).split(x, y))[fold]
    model = keras.Sequential([keras.Input((8, 8, 1)), *layers, keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(lr), "sparse_categorical_crossentropy", jit_compile=jit)
    model.fit(x[fit], y[fit], epochs=5, batch_size=32, verbose=0, callbacks=list(callbacks))
    return model, float((keras.ops.convert_to_numpy(model(x[val])).argmax(1) == y[val]).mean())


def conv_net(fold: int, jit: bool, folder: Path, callbacks: Sequence[Any] = ()) -> float:
    """The reference job. It leaves the model, and a hash of its weights, in `folder`."""
    keras.utils.set_random_seed(fold)
    layers = [
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(64, "relu"),
    ]
    model, accuracy = _fit(layers, fold, 1e-3, jit, callbacks)
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.keras")
    weights = b"".join(weight.tobytes() for weight in model.get_weights())
    (folder / "weights.sha256").write_text(hashlib.sha256(weights).hexdigest())
    return accuracy


def dense_net(fold: int, lr: float, units: int) -> float:
    """One fold of a search's trial."""
    keras.utils.set_random_seed(fold)
    return _fit([keras.layers.Flatten(), keras.layers.Dense(units, "relu")], fold, lr, False, ())[1]


def train(job: Job) -> dict[str, float]:
    job.params.get("repeat")
    return {"val_accuracy": conv_net(job.fold or 0, job.params["jit"], job.dir, job.callbacks())}


def tune(job: Job) -> dict[str, float]:
    return {"val_accuracy": dense_net(job.fold or 0, job.params["lr"], job.params["units"])}
