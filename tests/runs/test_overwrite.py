"""`overwrite=True` and `clean` lose nothing that they were not asked to delete."""

import os
from pathlib import Path

import pytest
from one_number import predicted, set_up, train

import isorun
from isorun.runs.clean import clean
from isorun.store.folders import Store


@pytest.fixture(autouse=True)
def _project(project, monkeypatch):
    set_up(project, monkeypatch)


def test_the_old_run_stays_until_the_new_one_has_succeeded():
    old = train(1)
    (old.dir / "notes.txt").write_text("mine")
    (old.best.jobs[0].dir / "export.onnx").write_text("also mine")
    failed = train(-1)
    assert (failed.ok, failed.name, predicted("a")) == (False, "a~new", 1)
    assert "it failed" in failed.trials[0].jobs[0].log().read_text()

    new = train(2, {"remember_path": True})
    assert (new.name, new.best.jobs[0].dir.parent.parent, predicted("a")) == ("a", old.dir, 2)
    assert [run.name for run in isorun.list_runs()] == ["a"]

    Path("fail").touch()
    name = train(3).name
    Path("fail").unlink()
    assert predicted("a") == 2
    assert isorun.resume(name, retry_failed=True, quiet=True).name == "a" and predicted("a") == 3
    assert [name for name in os.listdir("isorun-runs") if "new" in name or "draft" in name] == []
    assert (old.dir / "notes.txt").read_text() == "mine"
    assert (old.dir / "kept/trial-0/fold-0/export.onnx").read_text() == "also mine"


def test_a_run_with_nothing_to_lose_is_replaced_at_once():
    assert [train(k).name for k in (-1, -2)] == ["a", "a"]


def test_clean_deletes_no_model_on_a_guess_and_counts_only_what_it_frees():
    def cleaned(name, keep=None, delete=False):
        return clean(Store(), [name], keep, delete, False)[0]

    isorun.run("w.py", grid={"k": [1, 14]}, folds=2, name="a", quiet=True)
    bare = cleaned("a")
    assert bare.discarded == [] and "--keep 1" in bare.message
    isorun.ensemble("a:1", name="blend", quiet=True)
    asked = cleaned("a", keep=1)
    assert (asked.discarded, asked.freed, predicted("blend")) == ([1], 0, 14)
    assert cleaned("blend", delete=True).freed > 0 and Store().names() == ["a"]
