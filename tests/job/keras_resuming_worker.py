"""Each case trains twice: unbroken, and killed on its first attempt. Both must end alike."""

import json
import os
import signal
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from isorun.job.frameworks.keras import checkpoint_interval, random_streams

# On a loaded machine the budget of time would skip saves that these cases count on.
checkpoint_interval._SHARE_OF_TIME = 1e9

X = np.random.default_rng(0).normal(size=(32, 4)).astype("float32")
Y = X.sum(1, keepdims=True)


class Watcher(keras.callbacks.Callback):
    """Counts the epochs that really train, and kills the first attempt before the one numbered `at`."""

    def __init__(self, job, at=None):
        super().__init__()
        self.job, self.at, self.trained = job, at, 0

    def on_epoch_begin(self, epoch, logs=None):
        if self.trained == self.at:
            die(self.job)
        self.trained += 1


def doomed(job):
    return job.attempt == 1 and not job.unbroken


def die(job):
    if doomed(job):
        os.kill(os.getpid(), signal.SIGKILL)


def network(optimizer=None, units=3, front=None, **options):
    front = [keras.Input((4,))] if front is None else front
    model = keras.Sequential([*front, keras.layers.Dense(units), keras.layers.Dense(1)])
    model.compile(optimizer or keras.optimizers.Adam(0.01), "mse", **options)
    return model


def fit(model, callbacks, epochs=4, batch_size=16, **options):
    return model.fit(X, Y, batch_size, epochs, 0, callbacks, **options)


def unbuilt_with_dropout(job, watcher):
    model = network(front=[keras.layers.Dropout(0.3)])
    return fit(model, [watcher(2), *job.callbacks()])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1)

    def call(self, x):
        return self.dense(x)


def subclassed(job, watcher):
    model = Subclassed()
    model.compile(keras.optimizers.SGD(0.01, momentum=0.9), "mse")
    return fit(model, [watcher(2), *job.callbacks()])


def accumulating_and_loss_scaled(job, watcher):
    steps = 2 if job.attempt > 1 else None
    adam = keras.optimizers.Adam(0.01, gradient_accumulation_steps=steps)
    model = network(keras.optimizers.LossScaleOptimizer(adam, initial_scale=4.0), run_eagerly=True)
    return fit(model, [watcher(2), *job.callbacks()], batch_size=16 // (steps or 1))


def scaled_rate(job, watcher):
    """The second attempt asks for half the rate. The unbroken one halves it at the same epoch."""
    schedule = keras.callbacks.LearningRateScheduler(
        lambda epoch, rate: rate / 2 if epoch == 1 or (epoch == 2 and job.attempt == 1) else rate
    )
    model = network(keras.optimizers.SGD(0.01 / job.attempt), run_eagerly=True)
    return fit(model, [watcher(2), *job.callbacks(), schedule])


def two_phases(job, watcher, lists=1):
    model, callbacks = network(), [watcher(4), *job.callbacks()]
    model.layers[0].trainable = False
    first = fit(model, callbacks, epochs=3).history["loss"]
    model.layers[0].trainable = True
    model.compile(keras.optimizers.RMSprop(0.001), "mse", run_eagerly=True)
    history = fit(model, callbacks[:1] + job.callbacks() if lists == 2 else callbacks)
    history.history["first"] = first
    return history


def two_phases_two_lists(job, watcher):
    return two_phases(job, watcher, lists=2)


def stopped_then_killed(job, watcher):
    def stop(epoch, logs):
        model.stop_training = epoch == 1

    model = network(run_eagerly=True)
    history = fit(model, [watcher(), *job.callbacks(), keras.callbacks.LambdaCallback(on_epoch_end=stop)])
    die(job)
    return history


def companions(job, watcher):
    """The score is best in epoch 1, and the kill comes between that and the early stop."""
    best = job.dir / "best.weights.h5"
    watch = {"monitor": "score", "mode": "min"}
    callbacks = [
        watcher(3),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=abs(epoch - 1))),
        *job.callbacks(),
        keras.callbacks.EarlyStopping(**watch, patience=4, restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau(**watch, patience=2),
        keras.callbacks.CSVLogger(job.dir / "appended.csv", append=True),
        keras.callbacks.CSVLogger(job.dir / "overwritten.csv"),
        keras.callbacks.ModelCheckpoint(best, **watch, save_best_only=True, save_weights_only=True),
    ]
    model = network(run_eagerly=True)
    history = fit(model, callbacks, epochs=20)
    restored = model.get_weights()
    model.load_weights(best)
    assert all(map(np.array_equal, restored, model.get_weights()))
    return history


def mirrored(job, watcher):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = network(front=[keras.Input((4,)), keras.layers.BatchNormalization()])
    return fit(model, [watcher(2), *job.callbacks()])


def tabular(job, watcher):
    sys.path.append(str(Path(__file__).parents[2] / "workers"))
    from tabular import train

    watching, callbacks = watcher(2), job.callbacks()
    job.params, job.callbacks = {"epochs": 4, "dropout": 0.2}, lambda: [watching, *callbacks]
    job.returned = {**train(job), "loss": watching.model.history.history["loss"][-1]}
    return watching.model.history


def torn(job, watcher):
    for path in job.checkpoint_dir.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    return fit(network(run_eagerly=True), [watcher(2), *job.callbacks()])


def mismatched(job, watcher):
    units = 5 if doomed(job) else 3
    return fit(network(units=units, run_eagerly=True), [watcher(2), *job.callbacks()])


def nan_weights(job, watcher):
    def spoil(epoch, logs):
        if epoch == 2 and doomed(job):
            model.weights[1].assign([np.nan] * 3)

    model = network(run_eagerly=True)
    return fit(model, [watcher(3), keras.callbacks.LambdaCallback(on_epoch_end=spoil), *job.callbacks()])


def hidden_shuffle_count(job, watcher):
    """As if a later Keras had renamed the private count of epochs by which it shuffles."""
    random_streams.ShuffleCount.get = lambda self: None
    return fit(network(run_eagerly=True), [watcher(2), *job.callbacks()])


def train(job):
    watchers = []

    def watcher(at=None):
        watchers.append(Watcher(job, at))
        return watchers[-1]

    case, _, job.unbroken = job.params["case"].partition("-")
    history = getattr(sys.modules[__name__], case)(job, watcher)
    weights = np.concatenate([array.ravel() for array in history.model.get_weights()]).tolist()
    facts = {"weights": weights, "history": history.history, "epochs": history.epoch}
    (job.dir / "facts.json").write_text(json.dumps({**facts, "trained": watchers[0].trained}))
    return getattr(job, "returned", None)
