"""One LCBench task: learning curves from YAHPO Gym's surrogate, and a count of the epochs trained."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

# Each parameter's low, high, whether it is on a log scale, and whether it is whole.
SPACE: dict[str, tuple[float, float, bool, bool]] = {
    "batch_size": (16, 512, True, True),
    "learning_rate": (1e-4, 1e-1, True, False),
    "momentum": (0.1, 0.99, False, False),
    "weight_decay": (1e-5, 0.1, False, False),
    "num_layers": (1, 5, False, True),
    "max_units": (64, 1024, True, True),
    "max_dropout": (0.0, 1.0, False, False),
}
EPOCHS = 50
_FIRST_EPOCH = 2
_RANDOM_CONFIGURATIONS = 20_000


def task_codes(folder: Path) -> dict[str, int]:
    return dict(json.loads((folder / "tasks.json").read_text()))


@cache
def _model(folder: Path) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])


def _accuracy(folder: Path, code: int, rows: Any) -> Any:
    inputs = {"x_cat": np.full((len(rows), 1), code, np.int32), "x_cont": np.asarray(rows, np.float32)}
    return _model(folder).run(None, inputs)[0][:, 1]


def random_median(folder: Path, code: int) -> float:
    """The median final accuracy of random configurations, from which gains are counted."""
    random = np.random.default_rng(0)
    columns = [np.full(_RANDOM_CONFIGURATIONS, _FIRST_EPOCH + EPOCHS - 1.0)]
    for low, high, log, whole in SPACE.values():
        ends = (low - whole / 2, high + whole / 2)
        start, stop = map(math.log, ends) if log else ends
        drawn = random.uniform(start, stop, _RANDOM_CONFIGURATIONS)
        values = np.exp(drawn) if log else drawn
        columns.append(values.round() if whole else values)
    return float(np.median(_accuracy(folder, code, np.column_stack(columns))))


class Task:
    def __init__(self, folder: Path, code: int, trainings: int) -> None:
        self._folder, self._code, self._budget = folder, code, trainings * EPOCHS
        self.epochs = 0
        # For each trial that finished: the epochs trained so far by all trials, and its final accuracy.
        self.finished: list[tuple[int, float]] = []

    @property
    def has_budget(self) -> bool:
        return self.epochs < self._budget

    def train(self, params: Mapping[str, Any]) -> Iterator[float]:
        """The validation accuracy after each epoch. Only the epochs that are taken count."""
        rows = [[_FIRST_EPOCH + epoch, *(params[name] for name in SPACE)] for epoch in range(EPOCHS)]
        for epoch, accuracy in enumerate(_accuracy(self._folder, self._code, rows).tolist(), 1):
            self.epochs += 1
            if epoch == EPOCHS:
                self.finished.append((self.epochs, accuracy))
            yield accuracy
