"""Unpacks what isorun 0.1.0 stored, in tests/fixtures/released-*. Never edit or remake those files."""

import csv
import shutil
import sqlite3
from contextlib import closing

import pytest
from harness import ROOT, strict_json


def unpack(project, name, release="0.1"):
    """Copy a fixture into the project, as if it had been made there."""
    shutil.copytree(ROOT / f"tests/fixtures/released-{release}" / name, project.path, dirs_exist_ok=True)
    paths = (f"/tmp/example/{name}", str(project.path))
    for ledger in project.path.glob("isorun-runs/*/ledger.sqlite"):
        with closing(sqlite3.connect(ledger)) as database, database:
            database.execute("UPDATE meta SET value = replace(value, ?, ?)", paths)
    for document in [
        *project.path.glob("*.json"),
        *project.path.glob("**/history.json"),
        *project.path.glob("*/fleet.json"),
    ]:
        document.write_text(document.read_text().replace(*paths))


def assert_contains(actual, expected):
    """Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


def assert_shown_as_recorded(project, name):
    recorded = strict_json((project.path / f"{name}.json").read_text())
    assert_contains(project.json("show", name), recorded)
    return recorded


def assert_same_table(project, made, recorded):
    """Numbers may differ in their last digits on another processor."""

    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text

    tables = [[list(map(cell, row)) for row in csv.reader(project.lines(name))] for name in (made, recorded)]
    assert len(tables[1]) > 1
    for row, expected in zip(*tables, strict=True):
        assert row == pytest.approx(expected, abs=1e-5)


def assert_predicts_as_recorded(project, *arguments):
    project.isorun("predict", *arguments, "-o", "made.csv")
    assert_same_table(project, "made.csv", "predicted.csv")
