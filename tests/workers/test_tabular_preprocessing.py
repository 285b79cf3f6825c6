"""Preprocessing learns from the training rows alone, and reads later files as it read the first."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from isorun_workers.table_reader.columns.labels import Labels
from isorun_workers.table_reader.files.table import TableError
from isorun_workers.tabular_lib.dataset import read_dataset
from isorun_workers.tabular_lib.features import MAX_LEVELS, Feature
from isorun_workers.tabular_lib.preprocessing import Preprocessing
from isorun_workers.tabular_lib.settings import Settings
from isorun_workers.tabular_lib.target import Target
from sklearn import metrics

TRAINING = "size,shop,target\n1,07,a\n3,07,b\n,x,a\n1000,rare,c\n2,x,b\n2,x,a\n"


@pytest.fixture
def train(tmp_path):
    def fit(content=TRAINING, rows=(0, 1, 2)):
        (tmp_path / "train.csv").write_text(content)
        Preprocessing.fit(read_dataset(tmp_path / "train.csv", Settings()), np.array(rows)).save(tmp_path)
        return Preprocessing.load(tmp_path)

    return fit


@pytest.fixture
def apply(tmp_path):
    def encode(preprocessing, content):
        (tmp_path / "new.csv").write_text(content)
        values = preprocessing.open(tmp_path / "new.csv")
        return preprocessing.encode(preprocessing.read(values)).tolist(), values.table.notes

    return encode


def test_statistics_come_from_the_training_rows_and_classes_from_the_file(train):
    preprocessing = train()
    shop, size = preprocessing.features
    assert (size.mean, size.scale, size.fill, shop.levels) == (2, 1, 2, ["07", "x"])
    assert preprocessing.target.outputs == ["prob_a", "prob_b", "prob_c"]


def test_new_rows_keep_the_trained_types_in_any_column_order(train, apply):
    assert apply(train(), "extra,SHOP,size\nq,07,3\nq,07,NA\n") == ([[1, 0, 1, 0], [1, 0, 0, 1]], [])


def test_an_unseen_category_is_ignored_aloud(train, apply):
    inputs, notes = apply(train(), "size,shop\n2,new\n2,X\n")
    assert inputs == [[0, 0, 0, 0], [0, 1, 0, 0]]
    assert notes == ["In 'shop', unknown values are ignored (1 row): 'new'."]


def test_a_missing_column_and_a_wrong_type_are_named(train, apply):
    with pytest.raises(TableError, match="lacks 1 column that the model was trained on: 'shop'"):
        apply(train(), "size,other\n1,2\n")
    with pytest.raises(TableError, match="line 2: column 'size' holds 'big', which is not a number"):
        apply(train(), "size,shop\nbig,x\n")


def test_conventions_of_the_training_file_settle_a_short_file(train, apply):
    trained = train("x;day;target\n0,5;31/01/2024;a\n1,5;02/02/2024;b\n1;01/02/2024;a\n1;01/02/2024;b\n")
    expected = apply(trained, "x,day\n1.25,2024-02-01\n")
    assert apply(trained, "x;day\n1,250;01/02/2024\n") == expected
    assert apply(trained, "x,day\n1.250,01/02/2024\n") == expected


def test_a_column_that_never_varied_in_training_has_no_effect():
    column = np.array([0.1, 0.1, 0.1, 500.0])
    assert not Feature.fit("x", "number", column, np.arange(3)).encode(column).any()


def test_text_becomes_its_repeated_words_and_categories_are_capped():
    texts = Labels.of(["Good, very good", "good price", "bad price"])
    feature = Feature.fit("x", "text", texts, np.arange(3))
    assert (feature.levels, feature.encode(texts).tolist()) == (["good", "price"], [[1, 0], [1, 1], [0, 1]])
    labels = Labels.of([str(n) for n in range(500)])
    assert Feature.fit("x", "category", labels, np.arange(500)).encode(labels).shape == (500, MAX_LEVELS)


def test_dates_a_week_apart_share_their_weekday_inputs():
    days = np.array([0.0, 3, 7]) * 86_400
    first, other, week_later = Feature.fit("x", "date", days, np.arange(3)).encode(days)
    assert first[0] < other[0] < week_later[0]
    assert first[1:].tolist() == week_later[1:].tolist() != other[1:].tolist()


def test_a_newer_or_absent_file_is_refused(train, tmp_path):
    train()
    path = tmp_path / "preprocessing.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "version": 4}))
    with pytest.raises(TableError, match="format version 4"):
        Preprocessing.load(tmp_path)
    with pytest.raises(TableError, match="folder of one fold"):
        Preprocessing.load(tmp_path / "elsewhere")


def test_scores_equal_those_of_scikit_learn():
    random = np.random.default_rng(0)
    y, shares, amounts = np.arange(30) % 3, random.dirichlet([1, 1, 1], 30), random.normal(size=(30, 1))
    assert Target("t", ["a", "b", "c"]).scores(shares, y) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, shares.argmax(1)),
            "log_loss": metrics.log_loss(y, shares),
            "f1": metrics.f1_score(y, shares.argmax(1), average="macro"),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, shares.argmax(1)),
            "auc": metrics.roc_auc_score(y, shares, multi_class="ovr"),
            "average_precision": metrics.average_precision_score(y, shares),
        }
    )
    assert Target("t").scores(amounts, y) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, amounts),
            "mae": metrics.mean_absolute_error(y, amounts),
            "r2": metrics.r2_score(y, amounts),
        }
    )


def test_a_diverged_model_has_no_label_and_no_score():
    target, shares = Target("t", ["a", "b"]), np.array([[np.nan, np.nan], [0.2, 0.8]])
    assert target.label(pd.DataFrame(shares, columns=target.outputs))["predicted_t"].tolist() == ["", "b"]
    assert all(map(math.isnan, target.scores(shares, np.array([0, 1])).values()))
