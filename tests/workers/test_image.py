"""The image worker with real Keras. No test asks for weights that Keras would download."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import COMMAND, ROOT, jobs_of
from isorun_workers.image_lib.messages import ImageError
from PIL import Image

import isorun

COLOURS = {"green": (40, 200, 40), "red": (200, 40, 40), "青": (40, 40, 200)}
SMALL = {"size": 8, "width": 8, "epochs": 4, "lr": 0.02, "batch_size": 8}


@pytest.fixture(scope="module")
def image():
    from isorun_workers import image

    return image


def swatches(root, count, seed=0):
    random = np.random.default_rng(seed)
    for label, colour in COLOURS.items():
        (root / label).mkdir(parents=True)
        for number in range(count):
            pixels = random.normal(colour, 20, (20 + number, 32, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / label / f"{number:02}.{('png', 'JPG', 'webp')[number % 3]}")
    return root


def assert_predicts_as_it_validated(image, model_dir, data):
    oof = np.load(Path(model_dir) / "oof.npz")
    frame = image.finish(image.predict(model_dir, data), model_dir).set_index("file").loc[oof["ids"]]
    assert list(frame.columns) == oof["names"].tolist()
    assert frame["predicted_class"].tolist() == oof["column_0"].tolist()
    np.testing.assert_allclose(frame["prob_red"], oof["column_2"], atol=1e-4)


def config_of(model_dir):
    with zipfile.ZipFile(Path(model_dir) / "model.keras") as archive:
        return archive.read("config.json").decode()


@pytest.fixture(scope="module")
def trained(image, tmp_path_factory):
    """One fold in mixed precision, of a folder with an unreadable image."""
    folder = tmp_path_factory.mktemp("image")
    data = swatches(folder / "data", 15)
    (data / "green/00-cut.png").write_bytes((data / "green/00.png").read_bytes()[:200])
    params = {**SMALL, "precision": "mixed_float16", "unreadable": "skip", "flip": True, "shift": 0.2}
    job, epochs = isorun.Job.local(params=params, data=data, dir=folder / "model"), []
    job._report = lambda step, metrics, **_: epochs.append(metrics)
    return job, image.train(job), epochs


@pytest.mark.slow
def test_it_learns_and_reports_each_epoch(trained):
    _, metrics, epochs = trained
    assert metrics["val_accuracy"] == epochs[-1]["val_accuracy"] == 1
    assert len(epochs) == 4
    assert epochs[-1]["loss"] < epochs[0]["loss"]


def test_a_mixed_precision_model_is_saved_in_float32(image, trained):
    job = trained[0]
    assert "float16" not in config_of(job.dir)
    assert image.keras.config.dtype_policy().name == "float32"
    assert_predicts_as_it_validated(image, job.dir, job.data)


def test_predict_finish_and_evaluate(image, trained, tmp_path, capsys):
    model_dir, holdout = trained[0].dir, swatches(tmp_path / "holdout", 3, seed=1)
    (holdout / "red").rename(holdout / "RED")
    shutil.copy(holdout / "RED/00.png", holdout / "loose.png")
    shutil.copytree(holdout / "RED", holdout / "pink/deep")
    frame = image.finish(image.predict(model_dir, holdout), model_dir)
    assert list(frame.columns) == ["file", "predicted_class", "prob_green", "prob_red", "prob_青"]
    labels = dict(zip(frame["file"], frame["predicted_class"], strict=True))
    assert (labels["loose.png"], labels["pink/deep/01.JPG"], labels["青/02.webp"]) == ("red", "red", "青")

    scores = image.evaluate(frame, holdout, model_dir)
    assert scores["accuracy"] == 9 / 12
    assert image.evaluate(frame[::-1], holdout) == pytest.approx(scores)
    assert "unseen in training: 'pink'" in capsys.readouterr().err
    with pytest.raises(ImageError, match="not for the images in"):
        image.evaluate(frame, holdout / "green")
    one = image.predict(model_dir, holdout / "loose.png")
    assert one["file"].tolist() == ["loose.png"]
    with pytest.raises(ImageError, match="arranged as for training"):
        image.evaluate(one, holdout / "loose.png", model_dir)


def test_predict_names_an_unreadable_image(image, trained, tmp_path):
    model_dir = shutil.copytree(trained[0].dir, tmp_path / "model")
    saved = json.loads((model_dir / "preprocessing.json").read_bytes())
    (model_dir / "preprocessing.json").write_text(json.dumps({**saved, "skip_unreadable": False}))
    with pytest.raises(ImageError, match=r"green/00-cut\.png"):
        image.predict(model_dir, trained[0].data)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"backbone": "efficientnet0"}, "such as EfficientNetB"),
        ({"backbone": "xception", "size": 32}, "Xception cannot take -p size=32.*71x71"),
        ({"weights": "w.h5"}, "no pretrained weights"),
        ({"backbone": "VGG16", "weights": "absent.h5"}, "no file of weights"),
        ({"size": 0}, "whole number from 4"),
        ({"lr": 1, "learning_rate": 1}, "mean the same"),
        ({"flip": "maybe"}, "true or false"),
        ({"precision": "half"}, "mixed_float16"),
        ({"epoch": 1}, "no parameter 'epoch'. Did you mean epochs"),
        ({"backbone": "hf:a/b", "freeze": False}, "stays frozen"),
        ({"group": True}, "CLASS/GROUP/IMAGE"),
    ],
)
def test_bad_parameters(image, params, message):
    with pytest.raises(ImageError, match=message):
        image.train(isorun.Job.local(params=params))


def test_too_few_images_for_the_folds(image, tmp_path):
    with pytest.raises(ImageError, match=r"too few images in its largest class \(2\)"):
        image.train(isorun.Job.local(data=swatches(tmp_path, 2), folds=3))


def test_every_backbone_gets_the_scaling_that_it_expects(image):
    from isorun_workers.image_lib.backbones import scaled
    from isorun_workers.image_lib.settings import backbones

    pixels = np.random.default_rng(0).uniform(0, 255, (2, 3, 3, 3)).astype(np.float32)
    applications = image.keras.applications
    assert {"EfficientNetB0", "ResNet50V2", "ConvNeXtTiny", "MobileNetV3Small"} <= set(backbones())
    for name in backbones():
        family = getattr(applications, getattr(applications, name).__module__.rpartition(".")[2])
        np.testing.assert_allclose(scaled(pixels, name), family.preprocess_input(pixels.copy()), atol=1e-4)


def test_each_epoch_sees_every_image_in_a_new_order_and_in_full_batches(image):
    from isorun_workers.image_lib.dataset import Dataset

    def read(rows):
        return np.broadcast_to(rows[:, None, None, None], (len(rows), 8, 8, 3)).astype(np.uint8)

    dataset, settings = Dataset("", [], np.arange(30) % 3, read), image.Settings.read({"size": 8})
    batches, tell_epoch = image.batches.for_training(dataset, np.arange(5, 30), 8, settings, 0)
    orders = []
    for epoch in range(2):
        tell_epoch.on_epoch_begin(epoch, {})
        pixels, y = map(np.concatenate, zip(*batches.as_numpy_iterator(), strict=True))
        orders.append(pixels[:, 0, 0, 0].tolist())
        assert (len(y), set(orders[-1])) == (32, set(range(5, 30)))
        assert (pixels[:, 0, 0, 0] % 3 == y).all()
    assert orders[0] != orders[1]


def test_augmentation_mirrors_and_shifts(image):
    def places(flip, shift):
        pixels = np.zeros((99, 8, 8, 3), np.uint8)
        pixels[:, 4, 2] = 1
        changed = image.batches.augment(pixels, flip, shift, 0)
        return set(map(tuple, np.argwhere(changed[..., 0])[:, 1:].tolist()))

    assert places(False, 0) == {(4, 2)}
    assert places(True, 0) == {(4, 2), (4, 5)}
    assert places(False, 1 / 8) == {(row, column) for row in (3, 4, 5) for column in (1, 2, 3)}


def test_weights_from_a_file_are_loaded_and_frozen(image, tmp_path):
    keras, file = image.keras, tmp_path / "mine.weights.h5"
    original = keras.applications.VGG16(weights=None, include_top=False, input_shape=(32, 32, 3))
    original.save_weights(file)
    settings = image.Settings.read({"backbone": "vgg16", "weights": str(file), "size": 32})
    model = image.build(3, settings)
    assert [weight.shape for weight in model.trainable_weights] == [(512, 3), (3,)]
    assert np.array_equal(model.get_layer("vgg16").get_weights()[-2], original.get_weights()[-2])
    assert "Lambda" not in model.to_json()
    file.write_bytes(b"<html>404</html>")
    with pytest.raises(ImageError, match="does not hold weights for VGG16"):
        image.build(3, settings)


@pytest.mark.slow
def test_a_frozen_backbone_keeps_the_weights_of_a_file(image, tmp_path):
    keras, file = image.keras, tmp_path / "mine.weights.h5"
    original = keras.applications.MobileNet(weights=None, include_top=False, input_shape=(32, 32, 3))
    original.save_weights(file)
    params = {"backbone": "mobilenet", "weights": str(file), "size": 32, "epochs": 1}
    job = isorun.Job.local(params=params, data=swatches(tmp_path / "data", 5), dir=tmp_path / "model")
    image.train(job)
    model = keras.saving.load_model(job.dir / "model.keras")
    (backbone,) = [layer for layer in model.layers if isinstance(layer, keras.Model)]
    for kept, given in zip(backbone.get_weights(), original.get_weights(), strict=True):
        assert np.array_equal(kept, given)
    assert "Lambda" not in config_of(job.dir)


def test_blanks_are_not_trained_on(image, tmp_path):
    for number in range(10):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        Image.new("RGBA", (8, 8), (number, 0, 0, 0)).save(tmp_path / f"{number % 2}/{number}.png")
    with pytest.raises(ImageError, match="decode to one colour"):
        image.train(isorun.Job.local(data=tmp_path))


@pytest.mark.slow
def test_folds_share_one_pass_of_a_frozen_backbone(project, image):
    image.keras.applications.VGG16(weights=None, include_top=False).save_weights(
        project.path / "w.weights.h5"
    )
    data = swatches(project.path / "data", 6)
    params = {"backbone": "vgg16", "weights": str(project.path / "w.weights.h5"), "size": 32, "epochs": 2}
    jobs = [isorun.Job.local(params, fold=fold, folds=2, data=data) for fold in (0, 1)]
    computed, cache = [], jobs[0].cache
    for job in jobs:
        job.cache = lambda name, make, **how: cache(name, lambda: computed.append(name) or make(), **how)
        image.train(job)
        assert_predicts_as_it_validated(image, job.dir, data)
    assert sum(name.startswith("features") for name in computed) == 1


@pytest.mark.slow
def test_a_search_needs_no_ranges(project):
    swatches(project.path / "data", 6)
    fixed = ["-p", "size=8", "-p", "epochs=1"]
    trials = project.json("search", "image", "--data", "data", *fixed, "--trials", 2, "--jobs", 1)["trials"]
    first, second = (trial["params"] for trial in sorted(trials, key=lambda trial: trial["number"]))
    assert {"lr": 0.001, "width": 32, "flip": False}.items() <= first.items()
    assert second["lr"] != first["lr"]


TWO_DEVICES = """
import json, sys, isorun, image, tensorflow as tf

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

class Mirrored(isorun.Job):
    def strategy(self):
        return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

metrics = image.train(Mirrored.local(params=json.loads(sys.argv[1]), data="data", dir="model"))
print(metrics["val_accuracy"])
"""


@pytest.mark.slow
def test_two_devices_train_a_model_that_loads_on_one(image, tmp_path):
    data, params = swatches(tmp_path / "data", 15), json.dumps({**SMALL, "batch_size": 7})
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(ROOT / "workers")}, "text": True}
    done = subprocess.run([sys.executable, "-c", TWO_DEVICES, params], capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == 1
    assert_predicts_as_it_validated(image, tmp_path / "model", data)


@pytest.mark.slow
def test_a_copied_folder_predicts_without_isorun(image, trained, tmp_path):
    data = swatches(tmp_path / "new", 1)
    shutil.copytree(trained[0].dir, tmp_path / "model")
    subprocess.run([*COMMAND, "init", "image", tmp_path], check=True)
    script = (
        "import sys; sys.modules['isorun'] = None; import image; "
        "print(image.finish(image.predict('model', 'new'), 'model').to_json())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    frame = pd.DataFrame(json.loads(output))
    assert frame["predicted_class"].tolist() == list(COLOURS)
    np.testing.assert_allclose(frame["prob_red"], image.predict(trained[0].dir, data)["prob_red"], atol=1e-5)


@pytest.mark.slow
def test_five_folds_of_the_digits(project):
    document = project.json("run", "image", "--folds", 5)
    assert document["trials"][0]["metrics"]["val_accuracy"]["mean"] >= 0.95
    assert len({job["attempts"][-1]["pid"] for job in jobs_of(document)}) == 5


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_five_folds_of_efficientnet_do_not_grow(project):
    swatches(project.path / "data", 10)
    params = ["-p", "backbone=EfficientNetB0", "-p", "size=32", "-p", "epochs=1"]
    document = project.json("run", "image", "--data", "data", *params, "--folds", 5, "--jobs", 1)
    peaks = [job["attempts"][-1]["peak_memory"] for job in jobs_of(document)]
    print("Peaks in MiB:", [peak >> 20 for peak in peaks])
    assert len(peaks) == 5
    assert max(peaks) < 1.1 * peaks[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2"),
        *("InceptionV3", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50", "ResNet50V2"),
        *("VGG16", "Xception"),
    ],
)
def test_each_family_of_backbones_saves_and_loads(image, tmp_path, name):
    size = 75 if "ception" in name else 32
    model = image.build(3, image.Settings.read({"backbone": name, "size": size}))
    model.save(tmp_path / "model.keras")
    assert "Lambda" not in config_of(tmp_path)
    pixels = np.random.default_rng(0).uniform(0, 255, (1, size, size, 3)).astype(np.float32)
    loaded = image.keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(pixels), model(pixels), atol=1e-5)


@pytest.mark.slow
def test_efficientnet_scales_alike_from_a_file_and_as_keras_does_for_imagenet(image, tmp_path):
    keras, file = image.keras, tmp_path / "published.weights.h5"
    mean, deviation = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    original = keras.applications.EfficientNetB0(weights=None, include_top=False, input_shape=(32, 32, 3))
    original.layers[2].set_weights([mean, deviation, np.array(0)])
    original.save_weights(file)
    params = {"backbone": "EfficientNetB0", "weights": str(file), "size": 32, "freeze": False}
    backbone = image.build(2, image.Settings.read(params)).layers[1]
    np.testing.assert_allclose(
        backbone.layers[2](np.ones((1, 1, 1, 3)))[0, 0, 0], (1 - mean) / deviation, 1e-5
    )
    assert backbone.get_layer("stem_conv").trainable
    assert not backbone.get_layer("stem_bn").trainable
