"""Partitions and large files are one table; codes are categories; images are opened."""

import gzip

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from isorun.retraining.checks.run import check
from isorun.retraining.checks.settings import Checks
from isorun.retraining.gate import holdout, overlap
from isorun.retraining.gate.settings import Gate
from isorun.retraining.table import pieces


def days(count, rows=50):
    random = np.random.default_rng(0)
    dates = np.repeat(pd.date_range("2024-01-01", periods=count).strftime("%Y-%m-%d"), rows)
    x, noise = random.uniform(1, 10, (len(dates), 2)).T
    return pd.DataFrame({"date": dates, "x": x.round(4), "y": (2 * x + noise / 3).round(4)})


def partition(frame, folder, suffix="parquet"):
    for date, rows in frame.groupby("date"):
        (place := folder / f"date={date}").mkdir(parents=True, exist_ok=True)
        getattr(rows.drop(columns="date"), f"to_{suffix}")(place / f"part-0.{suffix}", index=False)
    (folder / "_SUCCESS").touch()
    return str(folder)


def failed(path, before, **settings):
    return [each.name for each in check(str(path), before, Checks(**settings), {}).failures]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_partitions_are_checked_as_one_table(tmp_path, suffix):
    frame = days(16)
    before = check(partition(frame[:-50], tmp_path, suffix), None, Checks(), {}).profile
    assert (before["rows"], before["time"]) == (750, "date")
    getattr(frame[:0].drop(columns="date"), f"to_{suffix}")(tmp_path / f"empty.{suffix}", index=False)
    assert failed(partition(frame, tmp_path, suffix), before) == []
    assert failed(partition(frame[-50:].assign(y=0), tmp_path, suffix), before) == ["constant"]
    (tmp_path / f"date=2024-01-16/part-0.{suffix}").write_bytes(b"")
    [failure] = check(str(tmp_path), before, Checks(), {}).failures
    assert "date=2024-01-16" in failure.message


def test_a_folder_of_different_tables_is_no_table(tmp_path):
    days(2).to_csv(tmp_path / "sales.csv", index=False)
    (tmp_path / "shops.csv").write_text("shop,town\n1,Bonn\n")
    assert check(str(tmp_path), None, Checks(), {}).profile["unit"] == "files"
    (tmp_path / "shops.csv").unlink()
    for number, unit in enumerate(["rows"] * 3 + ["files"]):
        (tmp_path / f"{number}.txt").write_text("A note, or a document to classify")
        assert check(str(tmp_path), None, Checks(), {}).profile["unit"] == unit


def test_partitions_are_cut_with_a_gap_and_searched_for_overlap(tmp_path):
    frame, gate = days(12), Gate(None, "mae", False, time="date", last="3d", gap="2d")
    for count in (11, 12):
        data = partition(frame[: 50 * count], tmp_path / "data")
        cut = holdout.cut(data, gate, {}, tmp_path / "cut")
    parts = [sorted(set(pd.read_parquet(path).date)) for path in (cut.train, cut.holdout, cut.whole)]
    dates = sorted(set(frame.date))
    assert parts == [dates[:7], dates[7:10], dates[:10]]
    mixed = pd.concat([frame[:30], frame[30:100].assign(x=0.5)])
    shared = overlap.find(held_out := partition(mixed, tmp_path / "holdout", "csv"), data)
    assert shared.marks == [True] * 30 + [False] * 70
    fresh = pieces.sample(overlap.without(held_out, shared, {}, tmp_path / "fresh"), [], {})
    assert fresh.values.numbers("x", "").tolist() == [0.5] * 70


@pytest.mark.parametrize("name", ["data.csv", "data.csv.gz", "data.parquet", "data.jsonl"])
def test_a_large_file_is_checked_by_a_sample(tmp_path, monkeypatch, name):
    for limit, value in {
        "WHOLE_BYTES": 1,
        "PIECE_BYTES": 50_000,
        "PIECE_CELLS": 5000,
        "SAMPLE_CELLS": 1,
    }.items():
        monkeypatch.setattr(pieces, limit, value)
    monkeypatch.setattr(pieces, "SAMPLE_ROWS", 1050)
    frame, path = days(21, 200), tmp_path / name

    def save(rows):
        text = rows.to_json(orient="records", lines=True) if "json" in name else rows.to_csv(index=False)
        path.write_bytes(rows.to_parquet() if "parquet" in name else text.encode())
        path.write_bytes(gzip.compress(path.read_bytes()) if "gz" in name else path.read_bytes())
        return path

    before = check(str(save(frame[:3600])), None, Checks(), {}).profile
    assert (before["all_rows"], before["step"]) == (3600, 4)
    monkeypatch.setattr(pieces, "SAMPLE_ROWS", 900)
    assert failed(save(frame), before) == [], "although the sample is now thinner"
    assert failed(save(frame.assign(y=frame.y.mask(frame.index >= 4000, 0))), before) == ["constant"]


@pytest.mark.parametrize(
    ("change", "names"),
    [
        (lambda f: f, []),
        (lambda f: f.assign(year=f.year.mask(f.index >= 600, 2025)), []),
        (lambda f: f.assign(label=f.label.replace(2, 1)), ["categories"]),
        (lambda f: f.assign(label=f.label.mask(f.index >= 610, 3)), ["categories"]),
        (lambda f: f.assign(zip="00000"), ["constant"]),
    ],
)
def test_codes_are_categories(tmp_path, change, names):
    random, path = np.random.default_rng(0), tmp_path / "data.csv"
    codes = {"label": random.choice(3, 620, p=[0.5, 0.41, 0.09]), "year": 2022 + np.arange(620) // 210}
    frame = days(31, 20).assign(**codes, zip=[f"{n:05}" for n in random.integers(1000, 20_000, 620)])
    frame[:600].to_csv(path, index=False)
    before = check(str(path), None, Checks(target="label"), {}).profile
    change(frame).to_csv(path, index=False)
    assert failed(path, before, target="label") == names


def test_partitions_that_spell_dates_differently(tmp_path):
    (tmp_path / "1.csv").write_text("date,y\n2024-01-14,1\n2024-01-15,2\n")
    (tmp_path / "2.csv").write_text("date,y\n45307,3\n45308,4\n")
    profile = check(str(tmp_path), None, Checks(time="date"), {}).profile
    assert (profile["newest"], profile["batches"]["count"]) == (pd.Timestamp("2024-01-17").timestamp(), 4)


def test_a_lost_period_and_a_lost_link(tmp_path):
    frame, path = days(100, 5), tmp_path / "data.csv"
    frame[:-5].to_csv(path, index=False)
    before = check(str(path), None, Checks(), {}).profile

    def examine(rows):
        rows.to_csv(path, index=False)
        profile, failures, _ = check(str(path), before, Checks(), {})
        return [each.name for each in failures], bool(profile["lost_link"])

    assert examine(frame[25:]) == ([], False)
    assert examine(frame.drop(range(200, 225))) == (["rows"], False)
    assert examine(frame.assign(y=np.roll(frame.y, 1))) == ([], True)


@pytest.mark.parametrize(("kind", "names"), [("sound", []), ("blank", ["images"]), ("cut", ["images"])])
def test_new_images_are_opened(tmp_path, kind, names):
    random = np.random.default_rng(0)

    def save(number, kind):
        pixels = random.integers(255, size=(4, 4, 3), dtype="uint8") * (kind != "blank")
        Image.fromarray(pixels).save(path := tmp_path / f"{number}.bmp")
        path.write_bytes(path.read_bytes()[: -20 if kind == "cut" else None])

    for number in range(60):
        save(number, "sound")
    before = check(str(tmp_path), None, Checks(), {}).profile
    for number in range(60, 66):
        save(number, kind)
    assert failed(tmp_path, before) == names


def test_a_new_gap_loses_no_rows(tmp_path):
    frame, path, gap = days(31), tmp_path / "data.csv", 7 * 86_400
    frame[:-50].to_csv(path, index=False)
    before = check(str(path), None, Checks(), {}).profile
    frame.assign(y=frame.y.mask(frame.index >= 1500)).to_csv(path, index=False)
    assert "gate.gap" in check(str(path), before, Checks(), {}).failures[0].message
    assert failed(path, before, gap=gap) == []
    frame[:1000].to_csv(path, index=False)
    assert "freshness" in failed(path, before, gap=gap)
