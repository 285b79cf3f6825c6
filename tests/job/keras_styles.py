"""Ways of training and saving a Keras model. Run as a script, it prints what isorun scores for each.

The validation targets are half the training targets, so the validation loss falls and then rises.
Each style leaves the model that it means in `model.keras`, which is then reloaded and evaluated.
"""

import json
import os
import sys

import numpy as np

sys.path.append(os.path.join(os.path.dirname(__file__), "..", "support"))
from scoring import settled

from isorun import Job
from isorun.job.frameworks.keras.fit_hooks import FitHooks
from isorun.job.scores.fits import FitLog

keras = __import__(os.environ.get("KERAS_PACKAGE", "keras"))
callbacks = keras.callbacks

X = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
Y = X.sum(1, keepdims=True)
VAL = (X, Y / 2)
STYLES = {}


def style(function):
    STYLES[function.__name__] = function
    return function


def network(middle=(), **optimizer):
    model = keras.Sequential([keras.Input((3,)), *middle, keras.layers.Dense(1, kernel_initializer="zeros")])
    return compiled(model, **optimizer)


def compiled(model, metrics=("mae",), **optimizer):
    model.compile(keras.optimizers.SGD(0.13, **optimizer), "mse", metrics=list(metrics), run_eagerly=True)
    return model


def fit(model, *extra, epochs=5, **options):
    options = {"validation_data": VAL, **options}
    return model.fit(X, Y, batch_size=32, epochs=epochs, verbose=0, callbacks=list(extra), **options)


def restoring(patience=2, **options):
    return callbacks.EarlyStopping(patience=patience, restore_best_weights=True, **options)


def keeping(job, name="model.keras", **options):
    return callbacks.ModelCheckpoint(str(job.dir / name), save_best_only=True, **options)


def saved(job, history, model=None):
    (model or history.model).save(job.dir / "model.keras")
    return history


@style
def plain(job):
    return saved(job, fit(network()))


@style
def stop_fires(job):
    return saved(job, fit(network(), restoring(), *job.callbacks(), epochs=20))


@style
def stop_never_fires(job):
    return saved(job, fit(network(), *job.callbacks(), restoring(50)))


@style
def stop_without_restoring(job):
    return saved(job, fit(network(), callbacks.EarlyStopping(patience=1)))


@style
def watches_another_metric(job):
    return saved(job, fit(network(), restoring(monitor="val_mae", mode="min", start_from_epoch=2)))


@style
def returns_nothing(job):
    saved(job, fit(network(), restoring(), *job.callbacks()))


@style
def returns_nothing_without_callbacks(job):
    saved(job, fit(network(), restoring()))


@style
def returns_the_lists(job):
    return saved(job, fit(network(), restoring())).history


@style
def returns_something_else(job):
    return {"parameters": saved(job, fit(network(), restoring())).model.count_params()}


@style
def returns_the_minimum(job):
    return {"val_loss": min(saved(job, fit(network(), restoring())).history["val_loss"])}


@style
def returns_the_last_entries(job):
    return {name: values[-1] for name, values in saved(job, fit(network(), restoring())).history.items()}


@style
def returns_the_last_entry_rounded(job):
    return {"val_loss": round(saved(job, fit(network(), restoring())).history["val_loss"][-1], 4)}


@style
def evaluates_itself(job):
    model = fit(network(), keeping(job, "other.keras")).model
    model.save(job.dir / "model.keras")
    return {"val_loss": model.evaluate(*VAL, verbose=0)[0]}


@style
def evaluates_a_model_that_it_saves_by_hand(job):
    model = fit(network(), keeping(job, "best.keras")).model
    sys.modules["keras.src.saving.saving_lib"].save_model(model, job.dir / "model.keras")
    return {"val_loss": model.evaluate(*VAL, verbose=0)[0]}


@style
def best_checkpoint_alone(job):
    return fit(network(), keeping(job), *job.callbacks())


@style
def best_checkpoint_and_its_minimum(job):
    history = fit(network(), keeping(job))
    history.model.save(job.dir / "last.keras")
    return {"val_loss": min(history.history["val_loss"])}


@style
def best_checkpoint_and_final_model(job):
    return saved(job, fit(network(), keeping(job, "best.keras")))


@style
def best_and_last_checkpoints(job):
    return fit(network(), keeping(job), callbacks.ModelCheckpoint(str(job.dir / "last.keras")))


@style
def best_weights_loaded_back(job):
    history = fit(network(), keeping(job, "best.weights.h5", save_weights_only=True))
    history.model.load_weights(job.dir / "best.weights.h5")
    return saved(job, history)


@style
def best_model_reloaded_and_saved(job):
    history = fit(network(), keeping(job, "best.keras"))
    keras.models.save_model(keras.models.load_model(job.dir / "best.keras"), job.dir / "model.keras")
    return history


@style
def best_model_saved_through_tensorflow(job):
    from tensorflow.keras.models import load_model, save_model

    history = fit(network(), keeping(job, "best.keras"))
    save_model(load_model(job.dir / "best.keras"), job.dir / "model.keras")
    return history


@style
def own_callback_restores(job):
    class Restore(callbacks.Callback):
        best = np.inf

        def on_epoch_end(self, epoch, logs):
            if logs["val_loss"] < self.best:
                self.best, self.weights = logs["val_loss"], self.model.get_weights()
            else:
                self.model.set_weights(self.weights)
                self.model.stop_training = True

    return saved(job, fit(network(), Restore()))


@style
def one_fit_for_each_epoch(job):
    model, best = network(), np.inf
    for epoch in range(4):
        loss = fit(model, epochs=1).history["val_loss"][0]
        job.report(epoch, val_loss=loss)
        if loss < best:
            best = loss
            model.save(job.dir / "model.keras")


@style
def moving_average(job):
    return saved(job, fit(network(use_ema=True, ema_momentum=0.8), *job.callbacks()))


@style
def best_moving_average(job):
    return fit(network(use_ema=True, ema_momentum=0.5), callbacks.SwapEMAWeights(True), keeping(job))


@style
def restores_what_a_callback_changed(job):
    model = network([frozen := keras.layers.Dense(3, kernel_initializer="identity", trainable=False)])
    change = callbacks.LambdaCallback(on_epoch_end=lambda *_: frozen.kernel.assign(frozen.kernel * 1.001))
    return saved(job, fit(model, change, restoring()))


@style
def validates_every_other_epoch(job):
    return saved(job, fit(network(), validation_freq=2))


@style
def backed_up(job):
    history = fit(network(), callbacks.BackupAndRestore(str(job.dir / "backup")), restoring())
    return saved(job, history)


@style
def wrapped_for_serving(job):
    history = fit(network([keras.layers.BatchNormalization()]), restoring())
    return saved(job, history, compiled(keras.Sequential([keras.Input((3,)), history.model])))


def two_stages(job, *second):
    model = network([keras.layers.Dense(3, kernel_initializer="identity", trainable=False)])
    first = fit(model, *job.callbacks(), epochs=1)
    model.layers[0].trainable = True
    return first, saved(job, fit(compiled(model), *second, *job.callbacks(), initial_epoch=1))


@style
def fine_tuned(job):
    return two_stages(job, restoring())[1]


@style
def fine_tuned_but_returns_the_first_history(job):
    return two_stages(job)[0]


@style
def second_model_is_the_one(job):
    fit(network(), epochs=1)
    saved(job, fit(network(), restoring(), *job.callbacks()))


@style
def refitted_without_validation(job):
    model = fit(network(), *job.callbacks(), epochs=2).model
    saved(job, fit(model, *job.callbacks(), epochs=2, validation_data=None))


@style
def refitted_and_evaluated(job):
    refitted_without_validation(job)
    model = compiled(keras.models.load_model(job.dir / "model.keras", compile=False))
    return {"val_loss": model.evaluate(*VAL, verbose=0)[0]}


@style
def changed_after_the_fit(job):
    history = fit(network())
    history.model.set_weights([weights / 2 for weights in history.model.get_weights()])
    return saved(job, history)


@style
def returns_an_unsaved_minimum(job):
    return {"val_loss": np.min(saved(job, fit(network())).history["val_loss"])}


@style
def measures_by_calling_the_model(job):
    history = saved(job, fit(network(), restoring()))
    history.model(X)
    # A measurement that equals the last epoch's by chance. The test expects no warning that it is replaced.
    return {"val_mae": history.history["val_mae"][-1] + 0.0}


def main():
    hooks = FitHooks(FitLog())
    hooks.install(keras)
    found = {}
    for name in sys.argv[1:] or STYLES:
        job, reported = Job.local(), {}
        hooks._log = job._fits
        job._channel.report = lambda _, values, *__, into=reported, **___: into.update(values)
        returned, warnings = settled(job, STYLES[name](job), reported, ["val_loss"])
        if returned.errors:
            found[name] = {"epoch": None, "warnings": [returned.errors[0]["message"].split(",")[0]]}
            continue
        loaded = compiled(keras.models.load_model(job.dir / "model.keras", compile=False))
        found[name] = {
            "scored": returned.metrics["val_loss"],
            "saved": loaded.evaluate(*VAL, verbose=0)[0],
            "epoch": returned.epoch,
            "fit_epochs": returned.fit_epochs,
            "warnings": warnings,
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
