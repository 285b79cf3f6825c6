"""The image worker with a backbone of transformers. The slow tests need the extra `hub`."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from isorun_workers.image_lib.messages import ImageError
from PIL import Image

import isorun


@pytest.fixture(scope="module")
def image():
    from isorun_workers import image

    return image


@pytest.fixture
def data(tmp_path):
    random = np.random.default_rng(0)
    for number in range(24):
        pixels = random.integers(0, 128, (40 + number, 50, 3), np.uint8)
        pixels[:, :: 2 + 6 * (number % 3), number % 3] += 127
        (tmp_path / f"data/{number % 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / f"data/{number % 3}/{number}.png")
    return tmp_path / "data"


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def test_without_the_extra_the_error_says_what_to_install(image, data, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImageError, match=r"extra 'hub'.*pip install"):
        image.train(isorun.Job.local({"backbone": "hf:facebook/dinov2-small"}, data=data))


@pytest.mark.slow
def test_a_classifier_from_a_folder_is_run_once_and_predicts_as_it_validated(
    image, transformers, data, tmp_path
):
    config = transformers.ViTConfig(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, image_size=32
    )
    transformers.ViTForImageClassification(config).save_pretrained(source := tmp_path / "tiny")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(source)
    jobs = [isorun.Job.local({"backbone": f"hf:{source}"}, fold=fold, folds=2, data=data) for fold in (0, 1)]
    computed, cache = [], jobs[0].cache
    for job in jobs:
        job.cache = lambda name, function: cache(name, lambda: computed.append(name) or function())
        assert image.train(job)["val_accuracy"] > 0.8
    assert sum(name.startswith("features") for name in computed) == 1
    shutil.rmtree(source)
    oof = np.load(jobs[1].dir / "oof.npz")
    predicted = image.predict(jobs[1].dir, data).set_index("file").loc[oof["ids"]]
    np.testing.assert_allclose(predicted["prob_0"], oof["column_1"], atol=1e-4)


@pytest.mark.slow
def test_without_the_network_the_error_says_what_to_do(transformers, data, project):
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(project.path / "empty")}
    command = [
        sys.executable,
        "-m",
        "isorun",
        "run",
        "image",
        "--data",
        data,
        "-p",
        "backbone=hf:facebook/dinov2-small",
    ]
    done = subprocess.run(command, cwd=project.path, env=environment, capture_output=True, text=True)
    assert done.returncode
    assert "backbone=hf:DIR" in done.stdout + done.stderr


@pytest.mark.slow
def test_a_downloaded_backbone_is_published_and_predicts_offline(transformers, data, project):
    backbone = "backbone=hf:facebook/dinov2-small"
    project.isorun("run", "image", "--data", data, "-p", backbone, "--folds", 2, "--name", "photos")
    project.isorun("publish", "photos", "live")
    assert {"torch", "transformers"} <= {
        line.partition("=")[0] for line in (project.path / "live/requirements.txt").read_text().splitlines()
    }
    script = (
        "import sys; sys.modules['isorun'] = None; sys.path.insert(0, 'live'); import isorun_model; "
        f"found = isorun_model.load('live').predict({str(data)!r}); "
        "print((found['predicted_class'] == found['file'].str[0]).mean())"
    )
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(project.path / "empty")}
    assert (
        float(subprocess.check_output([sys.executable, "-c", script], cwd=project.path, env=environment))
        > 0.9
    )
