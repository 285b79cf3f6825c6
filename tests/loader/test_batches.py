"""A list of equal batches is not taken for a model's outputs."""

import numpy as np
import pytest

from isorun.loader.predictions import PredictionError, Predictions
from isorun.loader.table import Table

WRITERS = {
    "images": lambda path: [path.mkdir(), *((path / f"{name}.png").touch() for name in "abcd")],
    "new.npz": lambda path: np.savez(path, x=np.ones((4, 3)), names=["a", "b"]),
    "new.csv": lambda path: path.write_text("x,y\n1,1\n2,2\n3,3\n4,4\n"),
    "new.json": lambda path: path.write_text("[1, 2, 3, 4]"),
    "new.txt": lambda path: path.write_text("a\nb\nc\nd\n\n"),
    "new.dat": lambda path: path.write_text("name\na\nb\nc\nd\n"),
}


def names(path, rows, about=None):
    return Table(path, None, about or {}).marked(Predictions.of([np.ones((rows, 3))] * 2, "predict")).names


@pytest.mark.parametrize("name", WRITERS)
def test_the_inputs_length_tells_batches_from_outputs(tmp_path, name):
    WRITERS[name](tmp_path / name)
    with pytest.raises(PredictionError, match="2 arrays of 2 rows, and nothing shows"):
        names(tmp_path / name, 2)
    assert names(tmp_path / name, 4) == ["output_0", "output_1"]


def test_for_any_other_file_the_out_of_fold_rows_tell(tmp_path):
    (path := tmp_path / "new.bin").write_bytes(bytes(range(256)))
    with pytest.raises(PredictionError, match="name them in a dict"):
        names(path, 4)
    assert names(path, 4, {"outputs": 2}) == ["output_0", "output_1"]
