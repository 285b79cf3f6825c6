"""The retraining file, the gate, retention, the overlap count and the cron line."""

import gzip
import math

import numpy as np
import pandas as pd
import pytest
from nightly import GATE, configure, set_up

from isorun.config.publishing import read_publishing
from isorun.errors import UsageError
from isorun.retraining import rollback
from isorun.retraining.command import RetrainRequest, preview
from isorun.retraining.cron import cron_line
from isorun.retraining.gate import overlap
from isorun.retraining.gate.rules import Score, judge
from isorun.retraining.gate.settings import Gate
from isorun.retraining.history import Decision, Entry
from isorun.retraining.publish import locked
from isorun.trained import published


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"top": "flods = 3"}, "Did you mean folds"),
        ({"top": "floor = 0.8"}, r"Move it below \[gate\]"),
        ({"top": 'watch = ["."]'}, "lies inside the input"),
        ({"top": 'params_from = "gone"'}, "no run named gone"),
        ({"top": "[search]\ntrails = 3"}, "Did you mean trials"),
        ({"top": 'params_from = "x"\n[search]\ntrials = 3'}, "excludes"),
        ({"top": "gate = 3", "gate": ""}, "must be a table"),
        ({"gate": GATE + "flor = 1"}, "Did you mean floor"),
        ({"gate": GATE + "folds = 3"}, "above the first"),
        ({"gate": GATE + "floor = nan"}, "finite number"),
        ({"gate": GATE + 'floor = "0.8"'}, "without quotes"),
        ({"gate": GATE + "min_improvement = -0.01"}, "small losses, which add up"),
        ({"gate": GATE + "ceiling = 1"}, "takes a floor"),
        ({"gate": GATE + 'minimize = "loss"'}, "either maximize or minimize"),
        ({"gate": "[gate]"}, "needs a file"),
        ({"gate": GATE.replace("holdout.csv", "gone.csv")}, "does not exist"),
        ({"gate": GATE.replace("holdout.csv", "train.csv")}, "holdout is the training data"),
        ({"publish": "keep = 0"}, "from 1"),
        ({"publish": 'on_promote = "./reload.sh"'}, "list of arguments"),
        ({"publish": 'path = "."'}, "holds this file"),
        ({"publish": 'path = "train.csv"'}, "is not a link to a version"),
        ({"publish": 'include = [".."]'}, "inside the"),
    ],
)
def test_bad_files_are_refused(project, parts, message):
    set_up(project)
    with pytest.raises(UsageError, match=message):
        preview(RetrainRequest([str(configure(project, **parts))], {}))


def test_a_gate_needs_predict_and_evaluate(project):
    set_up(project)
    project.write("train.py", "def train(job): pass\ndef predict(model_dir, data): pass")
    with pytest.raises(UsageError, match=r"no function evaluate\(predictions, data\)"):
        preview(RetrainRequest([str(project.path / "nightly.toml")], {}))
    with pytest.raises(UsageError, match="a command has no predict"):
        preview(RetrainRequest([str(project.write("job.toml", f'command = ["true"]\n{GATE}'))], {}))


@pytest.mark.parametrize(
    ("terms", "candidate", "live", "decision"),
    [
        ((True, 0.8), 0.8, None, "promoted"),
        ((True, 0.8), 0.79, None, "rejected"),
        ((True, 0.8), 0.79, 0.5, "rejected"),
        ((True,), 0.9, 0.9, "promoted"),
        ((True,), 0.899999, 0.9, "kept"),
        ((True, None, 0.1), 0.3, 0.2, "promoted"),
        ((True, None, 0.1), 0.29, 0.2, "kept"),
        ((True,), 0.86, 0.9, "rejected"),
        ((False, 2.0), 2.1, None, "rejected"),
        ((False, 2.0, 0.5), 1.0, 1.5, "promoted"),
        ((False, 2.0, 0.5), 1.1, 1.5, "kept"),
        ((False,), -math.inf, 1.0, "rejected"),
        ((True,), math.nan, None, "rejected"),
        ((True,), 0.9, math.nan, "held"),
    ],
)
def test_the_gate(terms, candidate, live, decision):
    theirs = None if live is None else Score({"m": live})
    assert judge(Gate("", "m", *terms), Score({"m": candidate}), theirs, 1).decision == decision


def test_retention_spares_the_live_version_and_the_one_before(project):
    publishing = read_publishing(str(configure(project, publish="keep = 1")))
    (project.path / "live").mkdir()

    def publish(decision):
        with locked(publishing) as publisher:
            publisher.versions.draft.mkdir()
            published.write_manifest(publisher.versions.draft, {})
            publisher.versions.commit_draft(number := publisher.next_version)
            publisher.history.held = number
            publisher.record(Entry(decision, "", number))
            return publisher.live, publisher.versions.numbers()

    assert [publish(Decision.PROMOTED) for _ in range(3)] == [(1, [1]), (2, [1, 2]), (3, [2, 3])]
    assert [publish(Decision.HELD) for _ in range(2)] == [(3, [2, 3, 4]), (3, [2, 3, 5])]
    assert rollback.rollback(publishing).live == 2
    assert rollback.describe(publishing)["versions"] == [2, 3, 5]
    assert rollback.promote(publishing).live == 5
    assert rollback.rollback(publishing).live == 2, "never to the version that was rolled back"


FRAME = pd.DataFrame({"x": [1.5, 2.0, None, 4.0], "city": ["Köln", "a, b", "c", "d"], "y": [0, 1, 0, 1]})


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("plain.csv", lambda path: FRAME.to_csv(path, index=False)),
        ("indexed.csv", lambda path: FRAME[["y", "x", "city"]].to_csv(path, na_rep="NA")),
        ("german.csv", lambda path: FRAME.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig")),
        ("wide.txt", lambda path: FRAME.to_csv(path, sep="\t", encoding="utf-16", lineterminator="\r\n")),
        ("titled.csv", lambda path: path.write_text("Export,,\n\n" + FRAME.to_csv(index=False))),
        ("packed.csv.gz", lambda path: path.write_bytes(gzip.compress(FRAME.to_csv().encode()))),
        ("t.parquet", FRAME.to_parquet),
        ("t.xlsx", lambda path: FRAME.to_excel(path, index=False)),
    ],
)
def test_overlap_in_any_form(project, name, save):
    holdout = project.write("holdout.csv", 'x,city,y\n1.50,Köln,0\n2,"a, b",1\n,c,0\n4,d,0\n9,e,1\n')
    save(project.path / name)
    assert overlap.find(str(holdout), str(project.path / name)) == overlap.Shared([True] * 3 + [False] * 2)


def test_overlap_without_a_header_in_arrays_and_in_folders(project):
    files = {"a.csv": "1,2\n3,4\n", "b.csv": "5,6\n1,2\n", "h/cat/1.png": "x", "h/2.png": "y", "d/3.png": "x"}
    for name, text in files.items():
        project.write(name, text)
    np.save(project.path / "a.npy", np.eye(3))
    np.save(project.path / "b.npy", np.eye(3)[1:])

    def count(*names):
        marks, unit, _ = overlap.find(*(str(project.path / name) for name in names))
        return sum(marks), len(marks), unit

    assert count("a.csv", "b.csv") == (1, 2, "rows")
    assert count("a.npy", "b.npy") == (2, 3, "rows")
    assert count("h", "d") == (1, 2, "files")


@pytest.mark.parametrize("schedule", ["*/15 0-6,22 1 jan mon-fri", "@daily", "* * * * *"])
def test_cron_line(schedule):
    assert cron_line(schedule, ["/bin/x", "5% b"]) == f"{schedule} /bin/x '5\\% b'"


@pytest.mark.parametrize(
    ("schedule", "word"),
    [
        *((bad, "a") for bad in ("", "daily", "0 24 * * *", "0 2 * *", "0 2 * * * rm", "*/0 * * * *")),
        *(("@daily", bad) for bad in ("a\nb", "a\\b", "a" * 1000)),
    ],
)
def test_bad_cron_lines_are_refused(schedule, word):
    with pytest.raises(UsageError):
        cron_line(schedule, [word])
