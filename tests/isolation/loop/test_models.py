"""Loops that train real models, each in a script of its own."""

import textwrap
from pathlib import Path

import pytest
from gpus import Machine
from programs import python

_KERAS = """
import keras, numpy as np, tensorflow as tf

x = np.random.default_rng(0).normal(size=(16, 3)).astype("float32")
y = (x[:, :1] > 0).astype("float32")

def runtime_started():
    from tensorflow.python.eager import context
    return context.context()._initialized

def weighted(factor):
    return lambda true, predicted: factor * tf.reduce_mean((true - predicted) ** 2)

class Shift(keras.layers.Layer):
    def call(self, rows):
        return rows + 1
"""


def program(text):
    return _KERAS + textwrap.dedent(text)


@pytest.mark.slow
def test_keras_folds_equal_the_plain_ones_and_their_models_wait_until_they_are_used(project):
    text = """
        def folds(each):
            keras.backend.clear_session()
            keras.utils.set_random_seed(0)
            models, logs, oof, strategy = [], [], np.zeros((16, 1)), tf.distribute.get_strategy()
            stop = keras.callbacks.EarlyStopping("loss")
            for fold in each(range(2)):
                with strategy.scope():
                    inputs = keras.Input((3,))
                    hidden = keras.layers.Dropout(0.5)(Shift()(keras.layers.Dense(4)(inputs)))
                    head = keras.layers.Dense(1, activation="sigmoid")
                    model = keras.Model(inputs, head(keras.layers.Lambda(lambda t: tf.tanh(t))(hidden)))
                    optimizer = keras.optimizers.SGD()
                    model.compile(optimizer, weighted(2), metrics=[keras.metrics.AUC()])
                rows = tf.data.Dataset.from_tensor_slices((x, y)).batch(8)
                history = model.fit(rows, verbose=0, callbacks=[stop], shuffle=False)
                oof[fold::2] = model(x[fold::2]) + keras.random.normal((1,)) + tf.random.normal((1,))
                models.append(model)
                logs.append(history.history)
            if each is isorun.isolate:
                assert isinstance(model, keras.Model) and history.epoch == [0] and not runtime_started()
                assert "could not come back" in str(refusal(list, rows))
            drawn = [np.random.rand(), float(keras.random.normal(())), float(tf.random.normal(()))]
            predicted = [model(x).numpy().tolist() for model in models]
            assert type(model) is keras.src.Functional and model.history.history == logs[-1]
            head.set_weights([0 * weight for weight in head.get_weights()])
            after = model(x[:1]).numpy().item(), int(optimizer.iterations), keras.layers.Dense(1).name
            return logs, oof.tolist(), predicted, drawn, after, np.random.rand(), stop.best

        isolated, plain = folds(isorun.isolate), folds(iter)
        assert isolated == plain, (isolated, plain)
        """
    python(project, program(text))
    assert not any((project.path / "tmp").iterdir())


@pytest.mark.slow
def test_keras_models_from_before_the_loop_or_from_an_earlier_pass_go_on_training(project):
    text = """
        def train(each):
            keras.backend.clear_session()
            keras.utils.set_random_seed(0)
            inputs, layer, scale = keras.Input((3,)), keras.layers.Dense(2), keras.layers.Normalization()
            code = layer(keras.layers.Dropout(0.3)(inputs))
            whole, encoder = keras.Model(inputs, keras.layers.Dense(3)(code)), keras.Model(inputs, code)
            whole.compile("adam", "mse")
            taped = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
            adam = keras.optimizers.Adam(0.1)
            mean, steps, seen, late = keras.metrics.Mean(), tf.Variable(0), [], None
            for fold in each(range(3)):
                scale.adapt(x + fold)
                if fold == 1:
                    whole.layers[-1].trainable = False
                    whole.compile(keras.optimizers.Adam(0.1), "mae")
                whole.fit(scale(x), x, batch_size=8, verbose=0, shuffle=False)
                seen += [encoder(x[:1]).numpy(), layer.get_weights()[0]]
                mean.update_state(fold)
                with tf.GradientTape() as tape:
                    error = tf.reduce_mean(taped(x) ** 2)
                adam.apply(tape.gradient(error, taped.trainable_variables), taped.trainable_variables)
                seen.append(taped(x[:1]).numpy())
                steps.assign_add(1)
                if late is None:
                    late = keras.Sequential([keras.layers.Dense(1)])
                    late.compile("adam", "mse")
                late.fit(x, y, verbose=0, shuffle=False)
            whole.fit(x, x, batch_size=8, verbose=0, shuffle=False)
            for _ in each(range(1)):
                layer.trainable = False
                seen.append([len(encoder.trainable_weights), len(whole.trainable_weights)])
            return [*seen, encoder(x), whole(x), scale(x), late(x), mean.result(), steps.numpy()]

        for number, pair in enumerate(zip(train(isorun.isolate), train(iter), strict=True)):
            np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6, err_msg=str(number))
        """
    python(project, program(text))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_the_models_of_passes_share_the_layers_from_before_the_loop(project, backend):
    pytest.importorskip(backend)
    project.env["KERAS_BACKEND"] = backend
    text = """
        def train(each):
            keras.backend.clear_session()
            keras.utils.set_random_seed(0)
            Dense, inputs = keras.layers.Dense, keras.Input((3,))
            frozen = Dense(3, trainable=False)
            base = keras.Model(inputs, Dense(2, name="code")(frozen(inputs)))
            first = Dense(2)
            grown, models = keras.Sequential([keras.Input((3,)), first]), []
            for fold in each(range(3)):
                if fold == 0:
                    model = keras.Sequential([keras.Input((3,)), base, Dense(1)])
                    grown.add(last := Dense(1))
                elif fold == 1:
                    model = keras.Model(base.input, Dense(1)(base.output))
                else:
                    model = keras.Model(own := keras.Input((3,)), Dense(1)(base(own)))
                model.compile("adam", "mse")
                model.fit(x, y, verbose=0, shuffle=False)
                models.append(model)
            for layer in (first, last):
                layer.set_weights([1 + weight for weight in layer.get_weights()])
            results = [grown(x), *(model(x) for model in models)]
            assert models[0].layers[0] is base and frozen in models[1].layers and not frozen.trainable
            models[1].fit(x, y, verbose=0, shuffle=False)
            inner = keras.Model(models[1].input, models[1].get_layer("code").output)
            models[2].save("model.keras")
            return [*results, base(x), inner(x), models[0](x), keras.saving.load_model("model.keras")(x)]

        for number, pair in enumerate(zip(train(isorun.isolate), train(iter), strict=True)):
            np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6, err_msg=str(number))
        """
    python(project, program(text))


@pytest.mark.slow
def test_tensorflow_never_repeats_its_numbers_or_loses_what_is_open(project):
    text = """
        noise = tf.function(lambda: tf.random.normal((), seed=3))

        def draw(each, function):
            tf.random.set_seed(0)
            drawn = []
            for fold in each(range(2)):
                drawn.append(float(function(fold)))
            return drawn

        def innocent(fold):
            shuffled = next(iter(tf.data.Dataset.range(9).shuffle(9, seed=1)))
            own = tf.random.normal((), seed=fold) + float(shuffled)
            tf.random.set_seed(0)
            return own + tf.random.normal((), seed=7) + noise()

        assert "with seed=1" in str(refusal(draw, isorun.isolate, lambda _: tf.random.normal((), seed=1)))
        assert "tf.function" in str(refusal(draw, isorun.isolate, lambda _: noise()))
        reseeded = lambda fold: tf.random.set_seed(fold) or noise()
        assert "under another seed" in str(refusal(draw, isorun.isolate, reseeded))
        with tf.summary.create_file_writer("logs").as_default():
            assert "tf.summary writer" in str(refusal(isorun.call, lambda: tf.summary.scalar("a", 1, 0)))
            assert isorun.call(abs, -1) == 1
        assert draw(isorun.isolate, innocent) == draw(iter, innocent)
        """
    python(project, program(text))


@pytest.mark.slow
def test_an_open_mlflow_run_and_autologging_go_on_in_a_pass(project):
    pytest.importorskip("mlflow")
    project.env["MLFLOW_DISABLE_TELEMETRY"] = "true"
    python(
        project,
        """
        import mlflow
        from sklearn.linear_model import Ridge

        mlflow.set_tracking_uri("sqlite:///mlflow.db")
        mlflow.set_experiment("folds")
        with mlflow.start_run() as parent:
            for fold in isorun.isolate(range(2)):
                mlflow.log_metric("loss", fold, step=fold)
                with mlflow.start_run(nested=True):
                    mlflow.log_param("fold", fold)
            mlflow.sklearn.autolog(log_models=False, log_datasets=False, log_post_training_metrics=False)
            isorun.call(Ridge(3).fit, [[0], [1]], [0, 1])
            assert mlflow.active_run() is parent
            assert mlflow.get_run(parent.info.run_id).info.status == "RUNNING"
        *folds, whole = mlflow.search_runs(output_format="list")
        assert [run.data.tags["mlflow.parentRunId"] for run in folds] == [parent.info.run_id] * 2
        assert (whole.data.metrics["loss"], whole.data.params["alpha"]) == (1, "3")
        """,
    )


@pytest.mark.slow
def test_tensors_from_a_gpu_start_no_runtime_in_the_caller(project):
    Machine(project)
    text = """
        losses = []
        for fold in isorun.isolate(range(2)):
            loss = tf.constant([1.0, 2.0]) + (losses[-1] if losses else 0)
            losses.append(loss)
            gpu = os.environ["CUDA_VISIBLE_DEVICES"]
        assert gpu.startswith("GPU-") and not runtime_started()
        assert isinstance(loss, tf.Tensor) and tf.is_tensor(loss) and not runtime_started()
        assert tf.function(lambda t: t + 1)(loss)[0] == 3 and keras.layers.ReLU()(losses[0])[1] == 2
        assert np.mean(losses) == 2.25 and float(2 * loss[1]) == 8 and tf.concat(losses, 0).shape == [4]
        """
    python(project, program(text))


@pytest.mark.slow
def test_pytorch_folds_equal_the_plain_ones(project):
    pytest.importorskip("torch")
    python(
        project,
        """
        import copy, torch
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))

            def forward(self, rows):
                return self.layers(rows)

        def train(each):
            torch.manual_seed(0)
            torch.set_default_dtype(torch.float64)
            x, oof, models, shared = torch.randn(8, 3), torch.zeros(2), [], Net()
            loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), 4, shuffle=True)
            adam = torch.optim.Adam(shared.parameters())
            schedule = torch.optim.lr_scheduler.StepLR(adam, 1)
            for fold in each(range(2)):
                model = Net()
                optimizer = torch.optim.SGD(model.parameters(), 0.1)
                for (rows,) in loader:
                    loss = (model(rows) + shared(rows)).pow(2).mean()
                    loss.backward()
                    optimizer.step(), adam.step()
                schedule.step()
                oof[fold] = loss.detach()
                best = copy.deepcopy(model.state_dict())
                models.append(model.eval())
            optimizer.step()
            fresh = Net()
            fresh.load_state_dict(best)
            rate = torch.tensor(schedule.get_last_lr())
            return [oof, loss, rate, *(each(x) for each in (*models, shared, fresh))]

        for pair in zip(train(isorun.isolate), train(iter), strict=True):
            torch.testing.assert_close(*pair)
        """,
    )


@pytest.mark.slow
def test_pytorch_tensors_go_on_sharing_their_memory(project):
    pytest.importorskip("torch")
    python(project, (Path(__file__).parent / "shared_tensors.py").read_text())


@pytest.mark.slow
def test_the_stream_of_a_library_that_only_the_passes_import_goes_on(project):
    pytest.importorskip("torch")
    python(
        project,
        """
        def draw(seed):
            import torch
            if seed:
                torch.manual_seed(seed)
            return torch.rand(1).item()

        assert [isorun.call(draw, seed) for seed in (1, None)] == [draw(1), draw(None)]
        """,
    )


@pytest.mark.slow
@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_settings_and_arrays_of_jax_reach_a_pass(project, on_gpu):
    pytest.importorskip("jax")
    if on_gpu:
        Machine(project)
    python(
        project,
        """
        import jax

        jax.config.update("jax_enable_x64", True)
        key, double, drawn = jax.random.key(0), jax.jit(lambda x: 2 * x), []
        for _ in isorun.isolate(range(2)):
            key, part = jax.random.split(key)
            drawn.append(double(jax.random.normal(part)))
        assert isinstance(drawn[0], jax.Array) and double({"a": drawn[1]}["a"]) == 2 * drawn[1]
        assert jax.grad(lambda p: p["w"] ** 2)({"w": drawn[1]})["w"] == 2 * drawn[1]
        assert jax.numpy.stack(drawn).shape == jax.vmap(double)(jax.numpy.array(drawn)).shape == (2,)
        assert drawn[0].dtype == "float64" and drawn[0] != drawn[1]
        assert drawn[0] == 2 * jax.random.normal(jax.random.split(jax.random.key(0))[1])
        """,
    )


@pytest.mark.slow
def test_figures_are_drawn_on_as_in_the_plain_loop(project):
    pytest.importorskip("matplotlib")
    python(
        project,
        """
        import io
        import matplotlib.pyplot as plt

        def draw(each):
            plt.close("all")
            figure, axes = plt.subplots()
            for fold in each(range(2)):
                axes.plot([0, fold], label=f"fold {fold}")
            axes.legend()
            for fold in each(range(2)):
                plt.plot([fold, 3])
            for fold in each(range(2)):
                plt.figure().gca().set_title(str(fold))
            images = [io.BytesIO() for _ in plt.get_fignums()]
            for number, image in zip(plt.get_fignums(), images):
                plt.figure(number).savefig(image, format="raw")
            return [image.getvalue() for image in images]

        plt.rcParams["lines.linewidth"] = 5
        isolated, plain = draw(isorun.isolate), draw(iter)
        assert len(isolated) == 3 and [a == b for a, b in zip(isolated, plain)] == [True] * 3
        """,
    )
