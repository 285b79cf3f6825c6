"""A model of a built-in worker predicts what it did when it was stored, in each format."""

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


def test_format_3_reads_respelt_rows_as_it_did():
    folder = ROOT / "tests/fixtures/preprocessing-3"
    expected = json.loads((folder / "expected.json").read_text())
    predicted = tabular.finish(tabular.predict(folder, folder / "rows.csv"), folder)
    assert list(predicted["prob_1"]) == pytest.approx(expected, abs=1e-5)
    assert predicted["predicted_target"].tolist() == [int(share > 0.5) for share in expected]


@pytest.mark.parametrize("version", [1, 2])
def test_an_image_model_scales_a_deep_image_as_it_did(version):
    from isorun_workers import image

    folder = ROOT / f"tests/fixtures/image-preprocessing-{version}"
    expected = json.loads((folder / "expected.json").read_text())
    assert list(image.predict(folder, folder / "new.png")["prob_a"]) == pytest.approx(expected, abs=1e-5)
