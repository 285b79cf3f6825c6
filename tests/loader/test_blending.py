"""The worker that an ensemble carries, on members that are written by hand."""

import json

import numpy as np
import pytest

from isorun.loader.blend import Blend
from isorun.loader.predictions import PredictionError, Predictions
from isorun.trained.ensemble.targets import interpret


def blend(folder, sources, classes=()):
    members = []
    for number, source in enumerate(sources):
        (code := folder / f"m{number}" / "worker").mkdir(parents=True)
        (code / "train.py").write_text(f"import numpy as np\n{source}")
        manifest = {"models": ["1", "3"], "worker": {"file": "train.py", "module": None}}
        (code.parent / "manifest.json").write_text(json.dumps(manifest))
        order = list(range(len(classes) or 1))
        facts = {"classes": classes, "width": 1, "order": order, "probabilities": True}
        members.append({"name": f"run:{number}", "folder": f"m{number}", "weight": 1 / len(sources), **facts})
    (folder / "ensemble.json").write_text(json.dumps({"members": members}))
    return Blend().predict(folder, "unread.csv")


def predicts(value, finish=None):
    return f"predict = lambda fold, data: {value}\n" + (
        f"finish = lambda p, fold: {finish}" if finish else ""
    )


def test_amounts_are_blended_in_the_units_that_finish_gives(tmp_path):
    logs = predicts("np.array([[0.0], [1.0]]) * int(fold.name)", "10**p")
    assert blend(tmp_path, [logs, predicts("[3.0, 50.0]")]).tolist() == [[2], [75]]


def test_what_finish_derived_from_one_members_amounts_is_left_out(tmp_path):
    frame = "__import__('pandas').DataFrame({'id': [7, 8], 'y': [0.0, 1.0]}).set_index('id')"
    logs = predicts(frame, "p.assign(y=10 ** p.y, big=p.y > 0)")
    assert blend(tmp_path, [logs, predicts("[99.0, 0.0]")]).to_dict("list") == {"id": [7, 8], "y": [50, 5]}


def test_probabilities_are_blended_before_finish_picks_a_label(tmp_path):
    labels = predicts("np.array([[0.6, 0.4], [0.9, 0.1]])", "p.argmax(axis=1)")
    logits = predicts("np.array([9.0, 0.0])", "1 / (1 + np.exp(-p))")
    assert blend(tmp_path, [labels, logits], ["0", "1"]).tolist() == [1, 0]


@pytest.mark.parametrize("classes", [["no", "yes"], [0, 1], [False, True]])
def test_a_column_of_labels_follows_the_blend_where_the_folds_disagree(tmp_path, classes):
    labelled = f"""
def predict(fold, data):
    p = np.array([0.4, 0.1, 0.4] if fold.name == "1" else [0.9, 0.2, 0.3])
    return {{"p": p, "label": np.array([{classes}[int(each > 0.5)] for each in p])}}
"""
    found = blend(tmp_path, [labelled, predicts("[0.6, 0.1, 0.9]")], list(map(str, classes)))
    assert found["p"] == pytest.approx([0.625, 0.125, 0.625])
    assert repr(found["label"].tolist()) == repr([classes[1], classes[0], classes[1]])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("{'id': np.array([2, 1]), 'p': np.array([0.1, 0.2])}", "column id shows other rows"),
        ("np.array([0.5])", "predicted 2 rows, and another member 1"),
        ("np.array([0, 1])", "run:1 failed: predict returned labels"),
        ("1 / 0", "run:1 failed: ZeroDivisionError"),
        ("__import__('os')._exit(7)", "run:1 failed: exit status 7"),
    ],
)
def test_members_that_do_not_fit_are_refused(tmp_path, other, message):
    first = "{'id': np.array([1, 2]), 'p': np.array([0.1, 0.2])}"
    with pytest.raises(PredictionError, match=message):
        blend(tmp_path, [predicts(first), predicts(other)], ["0", "1"])


@pytest.mark.parametrize(
    ("y", "names", "classes", "codes"),
    [
        ([10, 2, 10], ["p0", "p1"], ["2", "10"], [1, 0, 1]),
        ([0.0, 2.0, 0.0], ["p0", "p1", "p2"], ["0", "1", "2"], [0, 2, 0]),
        ([1, 0, 1], ["prob_b", "prob_a"], ["b", "a"], [1, 0, 1]),
        (["a", "b", "a"], ["prob_b", "prob_a"], ["b", "a"], [1, 0, 1]),
        ([True, False, True], ["prob_FALSE", "prob_TRUE"], ["FALSE", "TRUE"], [1, 0, 1]),
        ([1.5, 1.0, 1.5], ["prob_+1", "prob_1.50"], ["+1", "1.50"], [1, 0, 1]),
        ([True, False, True], ["p"], ["False", "True"], [1, 0, 1]),
        ([[0, 1], [1, 0], [0, 1]], ["p0", "p1"], ["0", "1"], [1, 0, 1]),
        ([1, 2, 3], ["p"], [], [[1], [2], [3]]),
        ([[1, 1], [1, 0], [0, 1]], ["p0", "p1"], [], [[1, 1], [1, 0], [0, 1]]),
    ],
)
def test_what_targets_mean(y, names, classes, codes):
    found = interpret(np.array(y), Predictions("frame", names, [np.full(3, 1 / len(names))] * len(names)))
    assert (found.classes, found.y.tolist()) == (classes, codes)


@pytest.mark.parametrize(("predicted", "classes"), [([0.1, 0.9], ["-1", "1"]), ([-0.8, 0.9], [])])
def test_two_whole_numbers_are_classes_if_the_predictions_are_probabilities(predicted, classes):
    assert interpret(np.array([-1, 1]), Predictions("frame", ["p"], [np.array(predicted)])).classes == classes
