"""Whoever reads a model gets one whole model or a refusal, and no output replaces an input."""

import errno
import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from harness import COMMAND, wait_for
from one_number import predicted, set_up, train

import isorun
from isorun.loader.model import load
from isorun.loader.predictions import PredictionError
from isorun.system import copies, drafts


@pytest.fixture(autouse=True)
def _project(project, monkeypatch):
    set_up(project, monkeypatch)


def test_a_missing_or_damaged_file_is_never_published_or_used():
    first, second = (job.dir for job in train(1).best.jobs)
    (first / "train.log").unlink()
    isorun.publish("a", "served", quiet=True)
    isorun.ensemble("a", name="blend", quiet=True)
    for damage, message in [(lambda m: m.write_text("7"), "other content"), (Path.unlink, "lacks m")]:
        damage(second / "m")
        for use in (predicted, isorun.ensemble, lambda name: isorun.publish(name, "other")):
            with pytest.raises(isorun.StoreError, match=message):
                use("a")
    with pytest.raises(isorun.StoreError, match="other content"):
        isorun.publish("blend", "other")
    assert predicted("served") == 1 and not list(Path().glob("other")) + list(Path().glob(".isorun-*"))
    Path("served/fold-0/m").write_text("")
    with pytest.raises(isorun.StoreError, match="fold-0/m with 0 bytes, where it had 1"):
        predicted("served")
    with pytest.raises(PredictionError, match="0 bytes"):
        load("served")


def test_publishing_again_keeps_the_users_files_and_a_loaded_model_follows():
    train(1), isorun.publish("a", "served", quiet=True)
    models = [load("served"), isorun.load_model("a")]
    for name in ("Dockerfile", "fold-0/cache.bin"):
        Path("served", name).write_text("mine")
    for k in (2, 3):
        train(k, folds=k), isorun.publish("a", "served", overwrite=True, quiet=True)
    assert [Path("served", name).read_text() for name in ("Dockerfile", "kept/fold-0/cache.bin")] == [
        "mine"
    ] * 2
    assert [model.predict("one.csv").iloc[0, -1] for model in models] == [3.5, 3.5]


def test_a_cache_may_change_an_edit_is_kept_and_a_saved_secret_is_refused():
    (train(1).best.jobs[0].dir / "cache").write_text("1")
    isorun.ensemble("a", name="blend", quiet=True)
    for name in ("a", "blend"):
        isorun.publish(name, "served", overwrite=True, quiet=True)
        next(Path("served").rglob("cache")).write_text("22")
        assert predicted("served") == 1
        Path("served/requirements.txt").write_text("flask")
    assert Path("served/kept/requirements.txt").read_text() == "flask"
    train(12345678, {"password": "12345678"})
    with pytest.raises(isorun.UsageError, match="fold-0/m holds a password"):
        isorun.publish("a", "other")


@pytest.mark.parametrize("name", ["a", "served"])
def test_a_model_that_is_replaced_between_two_folds_is_not_mixed(name):
    train(0), isorun.publish("a", "served", quiet=True)
    Path("pause").touch()
    with ThreadPoolExecutor() as pool:
        prediction = pool.submit(isorun.predict, name, "one.csv", jobs=1, quiet=True)
        try:
            wait_for(Path("paused").exists)
            train(300), isorun.publish("a", "served", overwrite=True, quiet=True)
        finally:
            Path("pause").unlink()
        assert prediction.result().iloc[0, -1] == 300.5


def test_a_full_disk_is_one_short_error(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    train(1)
    monkeypatch.setattr(copies.shutil, "copyfile", full)
    for verb in (lambda: isorun.publish("a", "served"), lambda: isorun.ensemble("a")):
        with pytest.raises(isorun.StoreError, match=r"^Cannot write \S+: No space left on device. Free some"):
            verb()


def test_where_folders_cannot_be_exchanged_the_next_command_puts_the_old_one_back(monkeypatch):
    train(1), isorun.publish("a", "served", quiet=True), train(2)
    os.rename("served", ".isorun-old-served")
    assert predicted("served") == 1
    monkeypatch.setattr(drafts, "_exchange", lambda *_: False)
    isorun.publish("a", "served", overwrite=True, quiet=True)
    assert predicted("served") == 2 and not list(Path().glob(".isorun-*"))


def test_no_output_replaces_an_input(project):
    data = project.write("train.csv", "x\n1\n2\n")
    run = train(1, data="train.csv")
    isorun.publish("a", "served", quiet=True), isorun.ensemble("a", name="blend", quiet=True)
    Path("link.csv").symlink_to("train.csv")
    for arguments in [
        ("predict", "a", "one.csv", "-o", "link.csv"),
        ("predict", "served", "one.csv", "-o", "train.csv"),
        ("predict", "served", "one.csv", "-o", "served/fold-0/m"),
        ("show", "blend", "--oof", "train.csv"),
    ]:
        assert "would be lost" in project.refused(*arguments)
    for path in ("w.py", run.dir / "ledger.sqlite", run.best.jobs[0].dir / "m"):
        with pytest.raises(isorun.UsageError, match="would be lost"):
            run.report(path)
    assert data.read_text() == "x\n1\n2\n"
    earlier = project.write("out.csv", "an earlier output")
    earlier.chmod(0o600)
    project.isorun("predict", "a", "one.csv", "-o", "out.csv")
    assert "1.5" in earlier.read_text() and earlier.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_pairs_of_commands_that_are_killed_at_random(project, seed):
    """Each generation's models are a power of ten, so a mean of two generations is none."""
    chance, generations, seen = random.Random(seed), iter(range(1, 99)), []

    def overwrite():
        k = 10 ** (next(generations) % 9)
        call = (
            f"run('w.py', grid={{'k': [{k}, {k}]}}, folds=3, minimize='val_loss', name='a', overwrite=True)"
        )
        return [sys.executable, "-c", f"import isorun; isorun.{call}"]

    def predict():
        return [*COMMAND, "predict", chance.choice(["a", "a:1", "./served", "blend"]), "one.csv", "--jobs=1"]

    others = [
        lambda: [*COMMAND, "publish", chance.choice(["a", "blend"]), "served", "--overwrite"],
        lambda: [*COMMAND, "ensemble", "a", "--name", "blend", "--overwrite"],
        lambda: [*COMMAND, "clean"],
    ]
    (scratch := project.path / "tmp").mkdir()
    options = {"env": {**project.env, "TMPDIR": str(scratch)}, "text": True}
    began = time.monotonic()
    subprocess.run(overwrite(), check=True, **options)
    usual = time.monotonic() - began
    isorun.publish("a", "served", quiet=True), isorun.ensemble("a", name="blend", quiet=True)
    for _ in range(10):
        pair = [
            chance.choice(each)() for each in ([predict, predict, *others], [overwrite, overwrite, *others])
        ]
        started = [
            subprocess.Popen(c, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) for c in pair
        ]
        victim, delay = chance.choice([*started, None]), chance.uniform(0.3, 1.1) * usual
        if victim:
            with suppress(subprocess.TimeoutExpired):
                victim.wait(delay)
            victim.kill()
        for command, process in zip(pair, started, strict=True):
            output, errors = process.communicate()
            assert "-c" in command or "\nTraceback" not in f"\n{errors}", errors
            if "predict" in command and process.returncode == 0:
                seen.append(float(output.split()[-1]) - 0.5)
        project.assert_nothing_left(15)
        done = project.isorun("predict", "./served", "one.csv", "-q", env=options["env"])
        seen += [float(done.stdout.split()[-1]) - 0.5, predicted("a"), predicted("blend")]
        assert not [*project.path.glob("**/.isorun-*"), *scratch.glob("isorun-scratch-*/lock")]
        assert json.loads(Path("served/manifest.json").read_text())["checksums"]
    assert {round(value) for value in seen} <= {10**power for power in range(9)}
