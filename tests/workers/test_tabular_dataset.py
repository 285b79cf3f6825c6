"""Spellings, serial dates, files without a header, warnings, folds, and the parse that folds share."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from isorun_workers.table_reader.files.table import TableError
from isorun_workers.tabular_lib import cache, splits
from isorun_workers.tabular_lib.dataset import read_dataset
from isorun_workers.tabular_lib.preprocessing import Preprocessing
from isorun_workers.tabular_lib.settings import Settings
from isorun_workers.tabular_lib.target import Target
from sklearn import metrics

import isorun

N = 240
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(2, N)).round(4)
DAYS = np.datetime64("2024-01-01") + RANDOM.integers(0, 60, N)
YES = X + NOISE > 0.8


@pytest.fixture
def save(tmp_path):
    def write(header=True, **columns):
        columns = {"x": X, "target": np.where(YES, "yes", "no"), **columns}
        frame = pd.DataFrame({name: np.resize(cells, N) for name, cells in columns.items()})
        frame.to_csv(tmp_path / "t.csv", index=False, header=header)
        return tmp_path / "t.csv"

    return write


def read(path, **params):
    return read_dataset(path, Settings.read(params))


def test_case_and_width_make_no_new_class_or_category(save):
    path = save(
        target=["yes", "yes", "Yes", "YES", "no"], city=["Tokyo", "Tokyo", "ＴＯＫＹＯ", "ｶﾞｽ", "ガス", "ガス"]
    )
    dataset = read(path)
    assert dataset.target.classes == ["no", "yes"]
    assert dataset.y[:5].tolist() == [1, 1, 1, 1, 0]
    assert dataset.columns["city"].counts() == {"Tokyo": N / 2, "ガス": N / 2}
    assert "count as one (-p keep_case=true keeps them apart): 'yes' and 'YES' and 'Yes'" in dataset.account
    apart = read(path, keep_case=True)
    assert (apart.target.classes, len(apart.columns["city"].names)) == (["no", "YES", "Yes", "yes"], 4)


def test_serial_dates_are_the_written_ones(save):
    written, serial = read(save(order_date=DAYS)), (DAYS - np.datetime64("1899-12-30")).astype(int)
    expected = written.columns["order_date"]
    dataset = read(path := save(order_date=serial))
    np.testing.assert_array_equal(dataset.columns["order_date"], expected)
    assert f"spreadsheet's dates: {serial[0]} on line 2 is {DAYS[0]}" in dataset.account
    trained = Preprocessing.fit(written, written.rows)
    np.testing.assert_array_equal(trained.read(trained.open(path))["order_date"], expected)
    mixed = np.where(np.arange(N) % 2, serial.astype(str), DAYS.astype(str))
    np.testing.assert_array_equal(read(save(shipped=mixed)).columns["shipped"], expected)
    assert "-p datetime=NAME" in read(save(shipped=serial)).account
    np.testing.assert_array_equal(read(save(shipped=serial), datetime="shipped").columns["shipped"], expected)


def test_without_a_header_the_target_may_be_left_out_of_new_rows(save, tmp_path):
    dataset = read(save(header=False, z=NOISE), header=False, target=2)
    assert (list(dataset.columns), len(dataset.y)) == (["1", "3"], N)
    trained = Preprocessing.fit(dataset, dataset.rows)
    for content in ("0.5,no,7.5\n", "0.5,7.5\n"):
        (tmp_path / "new.csv").write_text(content)
        assert trained.read(trained.open(tmp_path / "new.csv")) == {"1": [0.5], "3": [7.5]}
    (tmp_path / "new.csv").write_text("1,2,3,4\n")
    with pytest.raises(TableError, match="has 4 columns"):
        trained.open(tmp_path / "new.csv")


@pytest.mark.parametrize(
    ("columns", "kind"),
    [
        ({"c": np.exp(NOISE), "target": NOISE * 3}, "target_leak"),
        ({"c": NOISE, "target": NOISE > 0}, "target_leak"),
        ({"c": NOISE + X / 30, "target": NOISE}, "target_leak"),
        ({"c": RANDOM.permutation(N) + 5000}, "identifier_used"),
        ({"c": YES * 3 + NOISE[::-1]}, None),
        ({"c": NOISE + X / 3, "target": NOISE}, None),
        ({"c": np.sort(np.arange(N) % 2), "target": np.sort(np.arange(N) % 3)}, None),
    ],
)
def test_only_a_column_that_gives_the_target_away_or_numbers_rows_is_warned_of(save, columns, kind):
    warnings = read(save(**columns)).warnings
    assert {name: "'c'" in message for name, message in warnings.items()} == ({kind: True} if kind else {})


@pytest.mark.parametrize(
    "columns",
    [
        {"c": np.where(YES, "closed", "open")},
        {"c": np.where(YES, NOISE, np.nan)},
        {"c": np.where(YES, NOISE**2 + 0.01, 0)},
        {"c": YES * 10 + NOISE},
        {"c": YES * 1},
        {"c": NOISE * 1.2, "target": NOISE},
        {"c": np.exp(2 * X + NOISE), "target": 2 * X + NOISE},
    ],
)
def test_the_target_in_another_form_stops_the_run_until_the_user_decides(save, columns):
    with pytest.raises(TableError, match=r"alone: 'c'.*-p drop=c.*-p fair=c"):
        read(path := save(**columns))
    assert (read(path, fair="c").warnings, list(read(path, drop="c").columns)) == ({}, ["x"])
    assert list(read(path, drop="x").columns) == ["c"]


def together(dataset, keys):
    """Whether no key is on both sides of a fold or of a part for early stopping."""
    fit, val = splits.split(isorun.Job.local(fold=1, folds=3), dataset)
    assert sorted([*fit, *val]) == list(range(N))
    parts = [val, *(fit[part] for part in splits.holdouts(dataset, fit, 4, 0))]
    return sum(len(set(keys[part])) for part in parts) == len(set(keys))


@pytest.mark.parametrize("distinct", [60, 200, 235])
def test_copies_of_a_row_share_a_fold(save, distinct):
    path = save(x=X[:distinct], z=NOISE[:distinct], target=YES[:distinct], id=np.arange(N) + 7)
    assert together(read(path), np.arange(N) % distinct)
    assert f"Copies of a row stay in its fold: {N - distinct} rows" in read(path).account
    assert not read(path).warnings


def test_what_a_group_shares_is_no_leak_but_the_target_in_another_form_still_is(save):
    patient = np.arange(N) % 30
    columns = {"g": patient, "town": [f"t{n}" for n in patient], "target": YES[patient]}
    assert not read(save(**columns), group="g").warnings
    with pytest.raises(TableError, match="alone: 'c'"):
        read(save(**columns, c=np.where(YES[patient], "closed", "open")), group="g")


def test_copies_that_differ_only_in_their_source_share_a_fold(save):
    source = np.repeat(["web", "crm", "app"], 80)
    path = save(x=X[:80], z=NOISE[:80], w=X[80:160], target=YES[160:], source=source)
    assert together(read(path), np.arange(N) % 80)


def test_an_ascii_file_names_no_encoding_for_later_ones(save):
    assert read(save()).encoding is None


def test_rows_of_one_id_share_a_fold(save):
    patient = np.arange(N) % 60
    assert together(read(save(who=patient), id="who"), patient)
    named = read(save(patient_id=patient))
    assert (together(named, patient), list(named.columns)) == (True, ["patient_id", "x"])
    one_target_each = read(save(patient_id=patient, target=YES[:60]))
    assert (together(one_target_each, patient), list(one_target_each.columns)) == (True, ["x"])
    copies = read(save(x=X[:200], z=NOISE[:200], target=YES[:200], g=np.arange(N) // 2), group="g")
    assert together(copies, np.arange(N) % 200)
    assert together(copies, np.arange(N) // 2)


@pytest.mark.parametrize(
    "columns",
    [
        {"x": X.round(), "z": NOISE.round(), "target": YES[::-1]},
        {"x": X.round(1), "twice": 2 * X.round(1)},
        {"x": X.clip(0), "z": X.clip(0) * NOISE},
        {"shop_id": np.arange(N) % 8},
    ],
)
def test_rows_that_repeat_by_chance_and_a_few_shops_are_split_as_any_others(save, columns):
    assert read(save(**columns)).related is None


@pytest.mark.parametrize(("code", "amounts"), [(-200, 15 + 5 * X), (-999, 5e4 * X**2), (9999, 50 + X)])
def test_a_code_for_missing_in_the_target_stops_the_run(save, code, amounts):
    path = save(target=np.where(np.arange(N) % 30, amounts, code), x=NOISE)
    with pytest.raises(TableError, match=f"-p missing={code}.*-p not_missing={code}"):
        read(path)
    assert (len(read(path, missing=code).rows), len(read(path, not_missing=code).rows)) == (N - 8, N)


@pytest.mark.parametrize(
    ("real", "amounts"), [(0, 1000 + X), (500, 5 + X), (-5, 20 * X**2), (999, 300 * X**2)]
)
def test_a_real_amount_that_repeats_is_trained_on(save, real, amounts):
    assert len(read(save(target=np.where(np.arange(N) % 30, amounts, real), x=NOISE)).rows) == N


def test_na_is_a_class_among_such_codes_in_parquet_and_on_request(save, tmp_path):
    assert read(save(target=["EU", "NA", "AS"])).target.classes == ["AS", "EU", "NA"]
    assert read(save(target=["EU", "NA", "AS"]), missing="NA").target.classes == ["AS", "EU"]
    path = save(target=["YES", "NA", "NO"])
    assert "Taken for no target: 'NA'. For a class, give -p not_missing" in read(path).account
    assert read(path, not_missing="NA").target.classes == ["NA", "NO", "YES"]
    pd.DataFrame({"x": X, "target": np.resize(["a", "NA", None], N)}).to_parquet(
        path := tmp_path / "t.parquet"
    )
    assert (read(path).target.classes, len(read(path).rows)) == (["a", "NA"], N * 2 / 3)


def test_time_orders_the_folds_and_keeps_a_day_whole(save):
    dataset = read(save(day=DAYS), time="day")
    for fold in range(3):
        fit, val = splits.split(isorun.Job.local(fold=fold, folds=3), dataset)
        assert DAYS[fit].max() < DAYS[val].min()
    assert DAYS[splits.split(isorun.Job.local(), dataset)[1]].max() == DAYS.max()
    with pytest.raises(TableError, match="time column 'day' has no value on lines 3, 5"):
        read(save(day=["2024-01-01", ""]), time="day")


def test_early_stopping_parts_cover_the_training_rows_and_keep_groups_whole(save):
    dataset, rows = read(save(g=np.arange(N) % 20), group="g"), np.arange(40, N)
    parts = [rows[part] for part in splits.holdouts(dataset, rows, 8, 0)]
    assert sorted(np.concatenate(parts)) == rows.tolist()
    assert sum(len(set(part % 20)) for part in parts) == 20


def test_a_run_parses_once_and_again_after_a_change(save, monkeypatch):
    parsed, by_name = [], partial(isorun.Job.local().cache, shared=True)
    monkeypatch.setattr(
        cache, "read_dataset", lambda *given: parsed.append(read_dataset(*given)) or parsed[-1]
    )
    path, settings = save(id=np.arange(N) + 7, c=["a", "b", ""], day=DAYS), Settings(time="day")
    cached = [cache.cached_dataset(by_name, path, settings) for _ in range(2)][-1]
    [direct] = parsed
    first, second = (Preprocessing.fit(each, each.rows[:50]) for each in (direct, cached))
    assert first == second
    np.testing.assert_array_equal(first.encode(direct.columns), second.encode(cached.columns))
    assert (cached.ids, cached.account, cached.times.tolist()) == (
        direct.ids,
        direct.account,
        direct.times.tolist(),
    )
    assert list(cache.cached_dataset(by_name, save(), Settings()).columns) == ["x"]


def test_binary_scores_describe_the_class_that_says_yes(save):
    target, p = read(save(target=["yes", "yes", "no"])).target, 1 / (1 + np.exp(-X))
    scores = target.scores(np.column_stack([1 - p, p]), YES.astype(float))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(YES, p))
    assert scores["average_precision"] == pytest.approx(metrics.average_precision_score(YES, p))
    assert scores["f1"] == pytest.approx(metrics.f1_score(YES, p > 0.5))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(YES, p > 0.5))
    assert read(save(target=["fraud", "ok", "ok"])).target.positive == 0


def test_a_log_target_comes_back_in_its_units(save):
    y = np.exp(X)
    target = read(save(target=y), log_target=True).target.fitted(y)
    np.testing.assert_allclose(target.decode(target.encode(y)), y)
    assert target.scores(2 * y[:, None], y)["rmsle"] == pytest.approx(
        metrics.root_mean_squared_log_error(y, 2 * y)
    )
    assert "rmsle" not in Target("t").scores(X[:, None], X)
    with pytest.raises(TableError, match="needs amounts from 0 up"):
        read(save(target=X), log_target=True)
