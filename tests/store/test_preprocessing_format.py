"""A `tabular` model whose preprocessing.json has format 2 predicts what it did when it was stored."""

import json

import pytest
from harness import ROOT
from isorun_workers import tabular

FIXTURE = ROOT / "tests/fixtures/preprocessing-2"


def test_format_2_predicts_as_it_did():
    expected = json.loads((FIXTURE / "expected.json").read_text())
    assert list(tabular.predict(FIXTURE, FIXTURE / "rows.csv")["prob_up"]) == pytest.approx(
        expected, abs=1e-5
    )
