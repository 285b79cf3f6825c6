"""A list of equal batches is not taken for a model's outputs."""

import numpy as np
import pytest

from isorun.loader.predictions import PredictionError, Predictions
from isorun.loader.table import Table


def test_the_number_of_files_tells_batches_from_outputs(tmp_path):
    for name in ("a.png", "b.png", "c.png", "d.png", "notes.txt"):
        (tmp_path / name).touch()
    table = Table(tmp_path, None, {})
    with pytest.raises(PredictionError, match="has 4 files, and predict returned 2 arrays of 2 rows"):
        table.marked(Predictions.of([np.ones((2, 3))] * 2, "predict"))
    assert table.marked(Predictions.of([np.ones((4, 3))] * 2, "predict")).names == ["output_0", "output_1"]
