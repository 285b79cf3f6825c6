"""The tabular worker through the gate, and prediction from what it published."""

import csv
import random

import pytest
from nightly import GATE, brief, retrain


def table(count, seed):
    draw = random.Random(seed)
    rows = [(f"{seed}{number:03}", draw.gauss(0, 1), draw.choice("ab")) for number in range(count)]
    return "id,x,shop,kind\n" + "".join(f"0{i},{x:.3f},{s},{'up' if x > 0 else 'down'}\n" for i, x, s in rows)


@pytest.mark.slow
def test_publish_and_predict(project):
    project.write("train.csv", table(200, 1))
    project.write("holdout.csv", table(50, 2))
    top = 'worker = "tabular"\ndata = "train.csv"\nfolds = 2\n[params]\ntarget = "kind"\nepochs = 8\n'
    project.write("nightly.toml", f"{top}fair = 'x'\n{GATE}floor = 0.8")
    assert brief(retrain(project)) == ("promoted", 1, 1)

    project.write("new.csv", "shop,x,id\nunseen,2.5,007\na,-2.5,008\n")
    rows = list(csv.DictReader(project.isorun("predict", "live", "new.csv").stdout.splitlines()))
    assert list(rows[0]) == ["id", "predicted_kind", "prob_down", "prob_up"]
    assert [(row["id"], row["predicted_kind"]) for row in rows] == [("007", "up"), ("008", "down")]
