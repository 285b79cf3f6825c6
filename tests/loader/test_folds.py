"""How folds are combined, and how predictions meet the input's rows."""

import gzip
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from isorun.loader.folds import by_class, mean
from isorun.loader.memory import write_input
from isorun.loader.predictions import PredictionError, Predictions
from isorun.loader.table import Table


def folds(*values):
    return [Predictions.of(value, "predict") for value in values]


def test_whole_numbers_are_voted_on_averaged_or_refused():
    parts = folds([0, 2], [2, 2], [0, 1])
    assert mean(parts, "classes").value().tolist() == [0, 2]
    assert mean(parts, "amounts").value() == pytest.approx([2 / 3, 5 / 3])
    with pytest.raises(PredictionError, match=r"WHOLE_NUMBERS.*--vote or --average"):
        mean(parts)
    with pytest.raises(PredictionError):
        mean(folds([101.0, 205.0], [101.0, 310.0]))
    assert mean(folds([9.0, 18.0], [18.0, 36.0])).value().tolist() == [13.5, 27]
    assert mean(folds([0, 2], [0, 2])).value().tolist() == [0, 2]
    assert mean(folds([0.0, 2.5], [2.0, 2.5]), "classes").value().tolist() == [1, 2.5]


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, lambda rows: {"prob_a": np.array(rows)[:, 0]}])
def test_certain_probabilities_are_no_class_numbers(form):
    parts = folds(form([[1.0, 0.0]]), form([[0.0, 1.0]]))
    assert mean(parts).columns()[0][1].tolist() == mean(parts, "classes").columns()[0][1].tolist() == [0.5]


def test_a_row_gets_the_same_probability_alone_as_in_a_batch():
    assert mean(folds([1.0], [0.0], [1.0]), "probabilities").value() == pytest.approx([2 / 3])
    assert mean(folds([1], [0], [1]), "probabilities").value().tolist() == [1]


def test_the_folds_vote_on_text():
    parts = folds({"tag": ["x", "longer"]}, {"tag": ["y", "z"]}, {"tag": ["y", "w"]})
    assert mean(parts).value()["tag"].tolist() == ["y", "longer"]


@pytest.mark.parametrize("form", [np.array, pd.DataFrame])
def test_probabilities_meet_by_class(form):
    classes = {"count": 3, "absent": [[0], [2]]}
    parts = by_class(folds(form([[0.9, 0.1]]), form([[0.1, 0.9]])), classes)
    assert np.array(mean(parts).value()).tolist() == [[0.05, 0.9, 0.05]]
    with pytest.raises(PredictionError, match="never trained on a rare class"):
        by_class(folds(form([[3.0, -1.0]]), form([[0.5, 2.0]])), classes)
    full = folds(form([[0.2, 0.7, 0.1]]), form([[0.2, 0.7, 0.1]]))
    assert np.array(mean(by_class(full, classes)).value()).tolist() == [[0.2, 0.7, 0.1]]


def test_named_columns_meet_by_name():
    parts = folds(
        pd.DataFrame({"prob_b": [0.9], "prob_c": [0.1]}), pd.DataFrame({"prob_a": [0.3], "prob_b": [0.7]})
    )
    assert mean(by_class(parts, None)).value().to_dict("list") == {
        "prob_b": [0.8],
        "prob_c": [0.05],
        "prob_a": [0.15],
    }


def aligned(path, predicted, **declared):
    [made] = folds(predicted)
    made, rows = Table(path, SimpleNamespace(**declared), {}).aligned(made)
    return {name: values.tolist() for name, values in made.columns()}, None if rows is None else rows.tolist()


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz", "in.tsv", "in.parquet", "in.xlsx"])
def test_rows_are_matched_by_any_id_or_refused(tmp_path, name):
    frame, path = pd.DataFrame({"customer": ["c", "a", "b"], "x": [1, None, 3]}), tmp_path / name
    writer = {".parquet": frame.to_parquet, ".xlsx": frame.to_excel}.get(path.suffix, frame.to_csv)
    writer(path, index=False, **{"sep": "\t"} if name == "in.tsv" else {})
    found = aligned(path, {"customer": ["b", "c"], "p": [0.3, 0.1]})
    assert found == ({"customer": ["c", "b"], "p": [0.1, 0.3]}, [0, 2])
    assert aligned(path, {"who": ["b", "c"], "p": [0.3, 0.1]})[0]["who"] == ["c", "b"]
    with pytest.raises(PredictionError, match="has 3 rows, and predict returned 2"):
        aligned(path, [0.1, 0.3])
    assert aligned(path, [0.1, 0.3], ONE_ROW_EACH=False) == ({"prediction": [0.1, 0.3]}, None)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2\n3,4\n\n\n",
        "1,2\n3,4\n",
        "Report of May\n\na;b;c\n1,5;2;3\n3,5;4;5\n;;\nSource: the shop\n",
        "# made by hand\nx\n1\n# left out\n2\n",
        'a,b\n"two\nlines",2\n3,4\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lines_that_are_no_rows_raise_no_alarm(tmp_path, text, encoding):
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode(encoding)))
    assert aligned(tmp_path / "in.csv.gz", [0.1, 0.2]) == ({"prediction": [0.1, 0.2]}, None)


def test_an_id_may_be_a_parsed_date_a_series_index_or_two_columns(tmp_path):
    (path := tmp_path / "in.csv").write_text("day,shop,n\n13/05/2024,1,7\n02/05/2024,1,5\n02/05/2024,2,6\n")
    days = pd.to_datetime(["2024-05-02", "2024-05-02", "2024-05-13"])
    found, _ = aligned(path, pd.DataFrame({"day": days, "shop": [1, 2, 1], "p": [0.5, 0.6, 0.7]}))
    assert found == {
        "day": ["13/05/2024", "02/05/2024", "02/05/2024"],
        "shop": [1, 1, 2],
        "p": [0.7, 0.5, 0.6],
    }
    series = pd.Series([0.5, 0.6, 0.7], pd.Index([5, 6, 7], name="n"))
    assert aligned(path, series)[0] == {"prediction": [0.7, 0.5, 0.6]}


def test_labels_and_ranks_are_no_ids(tmp_path):
    (path := tmp_path / "in.csv").write_text("species\na\nb\n")
    table = Table(path, None, {"class_columns": ["species"]})
    wrong, right = map(
        table.marked, folds(*({"species": each, "p": [0.6, 0.7]} for each in (["b", "a"], ["a", "b"])))
    )
    assert table.aligned(mean([right, wrong, wrong]))[0].value()["species"].tolist() == ["b", "a"]
    path.write_text("id\n" + "".join(f"{n}\n" for n in range(12)))
    scores = np.random.default_rng(0).random(12)
    assert aligned(path, {"rank": scores.argsort().argsort(), "p": scores})[0]["p"] == scores.tolist()


def test_ids_are_the_columns_that_come_from_the_input(tmp_path):
    (tmp_path / "in.csv").write_text("shop,price_index,y\n1,0.5,0\n1,0.7,1\n2,0.9,1\n")
    [made] = folds({"shop": [1, 1, 2], "price_index": [0.4, 0.8, 0.9], "y": [0, 0, 1]})
    assert Table(tmp_path / "in.csv", None, {}).marked(made).ids == ["shop"]


def test_a_frame_reaches_a_worker_as_its_training_file_did(tmp_path):
    frame = pd.DataFrame([[1, 2]])
    assert write_input(frame, tmp_path, {"table_format": ".tsv"}).read_text() == "0\t1\n1\t2\n"
    assert write_input(frame, tmp_path, {"headless": True}).read_text() == "1,2\n"
    headless = {"worker": {"built_in": "tabular"}, "params": {"header": False}}
    assert pd.read_parquet(write_input(frame, tmp_path, headless)).to_dict("list") == {"1": [1], "2": [2]}
