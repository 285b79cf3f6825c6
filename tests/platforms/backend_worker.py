"""Small fits for any Keras backend. With `killed`, the first attempt dies after two epochs."""

import json
import os
import signal
import sys

import keras
import numpy as np

from isorun.job.frameworks.keras import checkpoint_interval

PRELOADED = set(sys.modules)
# On a loaded machine the budget of time would skip saves that these cases count on.
checkpoint_interval._SHARE_OF_TIME = 1e9

# 50 rows leave a last batch of 2, and 7 for validation: neither divides between three devices.
X = np.random.default_rng(0).normal(size=(57, 4)).astype("float32")
Y = X.sum(1, keepdims=True)


def train(job):
    case, trained = job.params["case"], []
    if case == "mixed":
        keras.mixed_precision.set_global_policy("mixed_float16")

    def begin(epoch, logs):
        if epoch == 2 and job.attempt == 1 and job.params["killed"]:
            os.kill(os.getpid(), signal.SIGKILL)
        trained.append(epoch)

    def forget(logs):
        model._initial_epoch = None

    with job.strategy().scope():
        layers = [keras.layers.Dense(3), keras.layers.Dropout(0.3), keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input((4,)), *layers])
        model.compile(keras.optimizers.Adam(0.01), "mse")
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=begin), *job.callbacks()]
    if case == "changed_keras":
        callbacks.append(keras.callbacks.LambdaCallback(on_train_begin=forget))
    options = {"validation_data": (X[50:], Y[50:]), "shuffle": job.params["shuffle"], "callbacks": callbacks}
    history = model.fit(X[:50], Y[:50], batch_size=12, epochs=4, verbose=0, **options)
    model.save(job.dir / "model.keras")
    facts = {
        "weights": np.concatenate([array.ravel() for array in model.get_weights()]).tolist(),
        "trained": trained,
        "replicas": job.strategy().num_replicas_in_sync,
        "imported": sorted(sys.modules.keys() - PRELOADED),
        "backend": keras.config.backend(),
    }
    (job.dir / "facts.json").write_text(json.dumps(facts))
    return history
