"""The image worker's reading of files and folders. No TensorFlow."""

import io
import os
import struct
import unicodedata
import zlib

import numpy as np
import pandas as pd
import psutil
import pytest
from isorun_workers.image_lib import dataset as image_dataset
from isorun_workers.image_lib import labels as image_labels
from isorun_workers.image_lib.dataset import Dataset
from isorun_workers.image_lib.decoding import Decoder
from isorun_workers.image_lib.folder import Folder
from isorun_workers.image_lib.messages import ImageError
from isorun_workers.worker_lib import class_scores
from PIL import Image

import isorun

# Four quarters of different greys, so that any turn or mirroring shows.
GREY = np.kron(np.array([[0, 80], [160, 255]], np.uint8), np.ones((16, 16), np.uint8))


def encoded(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def plain(value):
    return encoded(Image.new("L", (8, 8), value))


def folder(root, files):
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, plain(9))).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def decoded(tmp_path, content, size=32, resize="stretch"):
    (pixels,), (reason,) = Decoder(size, resize).read([folder(tmp_path, {"a.jpg": content}) / "a.jpg"])
    return reason or pixels


def dataset(root, skip=False, cache=lambda name, function: function(), limit=1 << 30, size=8):
    return Dataset.of_folder(root, Decoder(size), cache, limit, skip)


@pytest.mark.parametrize(
    ("mode", "form"),
    [
        *(("RGB", form) for form in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")),
        *((mode, "PNG") for mode in ("L", "LA", "P", "RGBA")),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("L", "JPEG"),
    ],
)
def test_every_format_and_mode_gives_the_same_pixels_whatever_the_name(tmp_path, mode, form):
    content = encoded(Image.fromarray(GREY).convert(mode), form, quality=100 if form != "TIFF" else None)
    assert np.abs(decoded(tmp_path, content).astype(int) - GREY[..., None]).max() <= 3


@pytest.mark.parametrize(
    ("values", "form"),
    [
        (GREY.astype("<u2") * 257, "PNG"),
        (GREY.astype("<u2") * 257, "TIFF"),
        ((GREY.astype("<u2") * 257).astype(">u2"), "TIFF"),
        (GREY.astype("f4") / 255, "TIFF"),
        (GREY.astype("f4"), "TIFF"),
    ],
)
def test_deep_images_are_scaled_and_not_clipped(tmp_path, values, form):
    assert (decoded(tmp_path, encoded(Image.fromarray(values), form)) == GREY[..., None]).all()


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation_is_applied_once(tmp_path, form):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(Image.fromarray(np.rot90(GREY)), form, exif=exif.tobytes())
    assert np.abs(decoded(tmp_path, content).astype(int) - GREY[..., None]).mean() < 3


def test_what_is_transparent_becomes_white(tmp_path):
    for content in (encoded(Image.new("RGBA", (8, 8))), encoded(Image.new("P", (8, 8)), transparency=0)):
        assert (decoded(tmp_path, content) == 255).all()


def test_the_ways_to_make_an_image_square(tmp_path):
    wide = encoded(Image.fromarray(np.repeat([[50] * 4 + [200] * 8 + [50] * 4], 4, 0).astype(np.uint8)))
    stretch, crop, pad = (decoded(tmp_path, wide, 16, way)[..., 0] for way in ("stretch", "crop", "pad"))
    assert stretch[0, [0, 8]].tolist() == [50, 200]
    assert (crop == 200).all()
    assert pad[[0, 8, 8], [8, 0, 8]].tolist() == [0, 50, 200]
    assert decoded(tmp_path, encoded(Image.new("L", (900, 1), 7)), 8, "pad").max() == 7


def test_clutter_is_ignored_and_the_rest_is_reported(tmp_path):
    clutter = [".DS_Store", "cats/Thumbs.db", "cats/._1.JPG", "__MACOSX/cats/1.JPG", ".cache/1.png"]
    images = ["cats/1.JPG", "cats/2019/june/2.Png", "cats/no extension", "Собаки/犬 1.jpeg"]
    folder(tmp_path, [*clutter, *images, "cover.png"])
    folder(tmp_path, {"cats/notes.txt": b"x", "birds/.keep": b"", "LICENSE": b"BMW's"})
    (tmp_path / "cats/back").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "cats/pipe")
    found = dataset(tmp_path)
    assert (found.files, found.classes, found.y.tolist()) == (images, ["cats", "Собаки"], [0, 0, 0, 1])
    assert found.notes == [
        "left out, folders with no images: 'birds'",
        "left out, images in no class folder: 'cover.png'",
        "left out, files that are not images: 'LICENSE', 'cats/notes.txt', 'cats/pipe'",
    ]


def test_class_names_from_other_systems(tmp_path):
    names = [unicodedata.normalize("NFD", "café/1.png"), os.fsdecode(b"th\xe9/\xff.png")]
    found = dataset(folder(tmp_path / "a", names))
    assert found.classes == ["café", "th\\xe9"]
    assert found.files[1] == "th\\xe9/\\xff.png"
    assert dataset(folder(tmp_path / "b", ["10/a.png", "2/a.png"])).classes == ["2", "10"]


def test_every_unreadable_image_is_named_or_skipped(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + plain(0)[24:29]
    bad = {
        "a/cut.jpg": encoded(noise, "JPEG")[:-500],
        "a/cut.png": encoded(noise)[:-500],
        "b/empty.png": b"",
        "b/huge.png": plain(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + plain(0)[33:],
        "c/page.jpg": b"<html>404</html>",
        "c/phone.HEIC": b"\0\0\0\x18ftypheic",
    }
    folder(tmp_path, {**bad, "a/good.png": plain(1), "b/good.png": plain(2)})
    (tmp_path / "a/link.png").symlink_to("gone")
    with pytest.raises(ImageError, match="7 images in") as raised:
        dataset(tmp_path)
    assert raised.value.isorun_fatal
    for text in [*bad, "a/link.png", "truncated", "is empty", "pixels", "broken link", "unreadable=skip"]:
        assert text in str(raised.value)
    found = dataset(tmp_path, skip=True)
    assert found.classes == ["a", "b"]
    assert found.read(np.flatnonzero(found.y >= 0))[:, 0, 0, 0].tolist() == [1, 2]
    assert "c/page.jpg" in found.describe()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["1.png", "2.png"], "no subfolder with images"),
        (["cats/1.png"], "one class only, 'cats'"),
        (["pets/cats/1.png", "pets/dogs/1.png"], "give --data '.*/pets'"),
        (["train/a/1.png", "val/a/1.png", "test/1.png"], "already split.*--data '.*/train'"),
        (["seg_train/a/1.png", "seg_test/a/1.png", "seg_pred/1.png"], "already split"),
        (["a/notes.txt"], "holds no images, only 'a/notes.txt'"),
        (["a/" * 33 + "1.png"], "more than 32 folders deep"),
        ([], "No such file"),
    ],
)
def test_a_folder_that_is_arranged_otherwise(tmp_path, files, message):
    with pytest.raises(ImageError, match=message):
        dataset(folder(tmp_path / "data", files))


def test_a_train_may_be_a_class(tmp_path):
    assert dataset(folder(tmp_path, ["train/steam/1.png", "bus/red/1.png"])).classes == ["bus", "train"]


def test_one_file_can_be_predicted_but_not_trained_on(tmp_path):
    file = folder(tmp_path, ["1.png", "2.png"]) / "1.png"
    assert Folder.read(file).images == ["1.png"]
    with pytest.raises(ImageError, match="is a file"):
        dataset(file)


def test_groups_are_the_folders_inside_the_classes(tmp_path):
    files = ["ill/p1/1.png", "ill/p1/left/2.png", "ill/x.png", "well/p1/3.png", "well/x.png"]
    first, second, alone, third, other = dataset(folder(tmp_path, files)).groups()
    assert first == second == third
    assert len({first, alone, other}) == 3


@pytest.mark.parametrize(("limit", "decoded_again"), [(0, 10), (192 * 7, 4), (192 * 10, 0)])
def test_images_are_decoded_once_as_far_as_the_cache_reaches(tmp_path, monkeypatch, limit, decoded_again):
    monkeypatch.setattr(image_dataset, "_SHARD_BYTES", 192 * 3)
    root, cache = (
        folder(tmp_path, {f"{n // 5}/{n}.png": plain(n) for n in range(10)}),
        isorun.Job.local().cache,
    )
    dataset(root, cache=cache, limit=limit)
    opened, original = [], Image.open
    monkeypatch.setattr(Image, "open", lambda path, **more: opened.append(path) or original(path, **more))
    rows = np.random.default_rng(0).permutation(10)
    assert (dataset(root, cache=cache, limit=limit).read(rows) == rows[:, None, None, None]).all()
    assert len(opened) == decoded_again
    folder(root, {"0/0.png": encoded(Image.new("L", (99, 99), 77))})
    assert (dataset(root, cache=cache, limit=limit).read(np.array([0])) == 77).all()


def test_reading_the_cache_does_not_keep_it_in_memory(tmp_path):
    job = isorun.Job.local()
    found = dataset(folder(tmp_path, [f"{n % 2}/{n}.png" for n in range(12)]), cache=job.cache, size=256)
    assert (found.read(np.arange(12)) == 9).all()
    cache = str(job.dir.parent / "cache")
    mapped = [area for area in psutil.Process().memory_maps() if area.path.startswith(cache)]
    assert sum(area.size for area in mapped) > 2_000_000
    assert sum(area.rss for area in mapped) == 0


def test_predictions_that_are_not_finite_get_no_label_and_no_score():
    frame = pd.DataFrame({"file": ["x", "y"], "prob_a": [0.2, np.nan], "prob_b": [0.8, np.nan]})
    assert image_labels.labelled(frame, ["a", "b"])["predicted_class"].tolist() == ["b", ""]
    scores = class_scores(image_labels.probabilities(frame, ["a", "b"]), np.array([1, 0]))
    assert np.isnan(list(scores.values())).all()


def test_the_saved_format_has_a_version(tmp_path):
    saved = '{"version": 1, "classes": ["a"], "size": 8, "resize": "pad", "skip_unreadable": false, '
    saved += '"batch_size": 4, "fold": null}'
    with pytest.raises(ImageError, match="Give the folder of one fold"):
        image_labels.Preprocessing.load(tmp_path)
    (tmp_path / "preprocessing.json").write_text(saved)
    assert image_labels.Preprocessing.load(tmp_path).resize == "pad"
    (tmp_path / "preprocessing.json").write_text(saved.replace("1", "3"))
    with pytest.raises(ImageError, match="format version 3"):
        image_labels.Preprocessing.load(tmp_path)


@pytest.mark.parametrize(("dtype", "low", "high"), [("<u2", 20, 120), ("i4", -900, 400), ("f4", 290, 310)])
def test_deep_images_are_scaled_by_the_range_of_their_folder(tmp_path, dtype, low, high):
    def picture(top):
        return encoded(Image.fromarray(np.where(GREY > 100, top, low).astype(dtype)), "TIFF")

    found = dataset(folder(tmp_path, {"a/1.tif": picture(high), "b/1.tif": picture((low + high) / 2)}))
    assert found.read(np.arange(2))[:, [0, -1], 0, 0].tolist() == [[0, 255], [0, 128]]


def test_a_deep_image_that_the_training_scale_would_erase_is_named(tmp_path):
    assert "are all one grey" in decoded(tmp_path, encoded(Image.fromarray(GREY.astype("<u2") // 2)))


@pytest.mark.parametrize(("inks", "ground"), [((255, 255), 0), ((0, 90), 255), ((255, 0), 128)])
def test_the_ground_under_transparency_leaves_the_shapes_visible(tmp_path, inks, ground):
    shapes = [np.dstack([np.full_like(GREY, ink)] * 3 + [(GREY > 100).astype("u1") * 255]) for ink in inks]
    found = dataset(
        folder(tmp_path, {f"{n}/1.png": encoded(Image.fromarray(a)) for n, a in enumerate(shapes)})
    )
    assert found.read(np.arange(2))[:, [0, -1], 0, 0].tolist() == [[ground, ink] for ink in inks]


def test_near_copies_are_found_and_other_pictures_are_not(tmp_path):
    random, files = np.random.default_rng(0), {}
    for number in range(30):
        picture = Image.fromarray(random.integers(0, 255, (5, 5, 3), np.uint8)).resize((100, 100))
        files[f"{number % 2}/{number:02}.png"] = encoded(picture)
        copies = (
            picture.resize((60, 70)),
            picture.point(lambda value: value * 0.7),
            picture.crop((3, 3, 98, 98)),
            picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        )
        if number < 8:
            files[f"{number % 2}/{number:02}-copy.jpg"] = encoded(copies[number % 4], "JPEG", quality=50)
    found = dataset(folder(tmp_path, files))
    pairs = set(zip((name[:4] for name in found.files), found.copies.tolist(), strict=True))
    assert len(pairs) == len(set(found.copies)) == 30
    assert found.photographs
    assert not dataset(folder(tmp_path / "0/flat", ["a/1.png", "b/1.png"])).photographs


def test_plain_drawings_that_agree_by_chance_are_no_copies(tmp_path):
    bars = [np.outer(np.arange(16) == n % 5, np.full(16, 200)).astype(np.uint8) for n in range(20)]
    files = {
        f"{n % 2}/{n}.png": encoded(Image.fromarray(bar.T if n % 2 else bar)) for n, bar in enumerate(bars)
    }
    assert dataset(folder(tmp_path, files)).copies is None
