"""Runs stored by earlier releases still open, whole. Never edit or remake a fixture: add one."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from harness import ROOT, jobs_of, outcomes_of, strict_json
from released import assert_contains

from isorun import __version__
from isorun.store.ledger import FORMAT, Ledger

FIXTURES = ROOT / "tests/fixtures"
SEARCH = ("search", "train.py", "--data", "data.csv", "-p", "slope=0..4", "-p", "way=fine,broken")


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, project):
    shutil.copytree(FIXTURES / f"run-{request.param}", project.path, dirs_exist_ok=True)
    return project


def test_a_stored_search_reads_as_it_did(stored):
    expected = (stored.path / "expected.json").read_text().replace("PROJECT", str(stored.path))
    assert_contains(stored.json("show", "old"), strict_json(expected))
    assert "[trial 0 fold 1] fitting" in stored.isorun("logs", "old").stdout
    with Ledger(stored.path / "isorun-runs/old/ledger.sqlite") as ledger:
        assert {report.step for report in ledger.reports()} == {0, 1}


def test_its_models_predict_and_it_carries_on(stored):
    before = stored.json("show", "old")
    slope = before["trials"][before["best"]]["params"]["slope"]
    stored.isorun("show", "old", "--oof", "oof.csv")
    stored.isorun("predict", "old", "data.csv", "-o", "new.csv", "--worker", "train.py")
    for name in ("oof.csv", "new.csv"):
        values = [float(line.split(",")[-1]) for line in stored.lines(name)[1:]]
        assert values == pytest.approx([slope * x for x in (1, 2, 3, 4)])
    after = stored.json(*SEARCH, "--name", "old", "--trials", len(before["trials"]) + 1)
    assert len(after["trials"]) == len(before["trials"]) + 1
    assert list(map(outcomes_of, jobs_of(after)))[:-2] == list(map(outcomes_of, jobs_of(before)))
    with closing(sqlite3.connect(stored.path / "isorun-runs/old/ledger.sqlite")) as database:
        writers = database.execute("SELECT key FROM meta WHERE key GLOB 'isorun:*'").fetchall()
    assert writers == [(f"isorun:{__version__}",)]
