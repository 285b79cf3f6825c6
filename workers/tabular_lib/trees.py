"""`-p model=trees`: gradient-boosted trees from LightGBM."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from .dataset import Dataset
from .features import Column, Inputs, Rows
from .preprocessing import Preprocessing
from .reader import CATEGORY, Floats, TableError
from .settings import MANY_FOR_TREES, Trees
from .splits import holdouts

if TYPE_CHECKING:
    from isorun import Job

FILE = "model.txt"

_MOST_ROUNDS = 5000
_PATIENCE = 50
_LEAST_GAIN = 1e-5  # Of log loss, which never stops falling if the classes can be told apart perfectly.
_PARTS = 3
_ONE_PART_FROM = 20_000
# From this many rows until there is one part, the parts learn up to three times as fast as the model.
_HURRY_FROM = 2000
_FASTEST_RATE = 0.12
_REPORT_EVERY = 50
# Rows. On busy cores, threads that wait for each other make a small table's rounds many times slower.
_THREADS_FROM = 20_000


def library() -> ModuleType:
    try:
        import lightgbm
    except ImportError:
        raise TableError(
            "-p model=trees needs LightGBM, which is the extra 'trees'. Install it with: pip install lightgbm"
        ) from None
    module: ModuleType = lightgbm
    return module


def fit(job: Job, dataset: Dataset, saved: Preprocessing, rows: Rows, settings: Trees) -> int:
    """Save a model of `rows`, and return its number of rounds. Parts of `rows` choose that number."""
    lgb, target = library(), saved.target
    x, categorical = _inputs(saved, dataset.columns)
    params = _parameters(settings, len(target.classes), len(rows), job.seed)
    data = lgb.Dataset(
        x[rows], target.encode(dataset.y[rows]), categorical_feature=categorical, params=params
    )
    del x
    rounds, done = settings.rounds or (job.epochs(0) if job.refit else 0), 0

    def report(state: Any) -> None:
        nonlocal done
        done += 1
        if done % _REPORT_EVERY == 0:  # No score: a pruner must not compare rounds with a network's epochs.
            job.report(done)

    if not rounds:
        large, huge = len(rows) >= _ONE_PART_FROM, len(dataset.rows) >= MANY_FOR_TREES
        parts = holdouts(dataset, rows, 16 if huge else 8 if large else _PARTS, job.seed)[
            : 1 if large else None
        ]
        folds = [(np.setdiff1d(np.arange(len(rows)), part), np.sort(part)) for part in parts]
        hurries = len(rows) >= _HURRY_FROM and not (large or huge)
        pace = min(max(_FASTEST_RATE / settings.lr, 1), 3) if hurries else 1
        least, most = _LEAST_GAIN if target.classes else 0.0, round(_MOST_ROUNDS / pace)
        stop = lgb.early_stopping(round(_PATIENCE / pace), verbose=False, min_delta=least)
        hurried = {**params, "learning_rate": settings.lr * pace}
        curves = lgb.cv(hurried, data, most, folds=folds, callbacks=[stop, report], return_cvbooster=True)
        booster, rounds = curves.pop("cvbooster").boosters[0], len(next(iter(curves.values())))
        if huge and dataset.groups is None and dataset.times is None:
            # Training again on a sixteenth more would double the time, and gain next to nothing.
            booster.save_model(job.dir / FILE, num_iteration=rounds)
            return rounds
        del booster
        # More rows bear more rounds. Smaller steps go on gaining a little further than in proportion.
        rounds = round(rounds * pace**1.075 * (len(rows) / len(folds[0][0])) ** 0.5)
        rounds = min(rounds, _MOST_ROUNDS)
    lgb.train(params, data, rounds, callbacks=[report]).save_model(job.dir / FILE)
    return rounds


def predictor(folder: Path, saved: Preprocessing) -> Callable[[Mapping[str, Column]], Floats]:
    booster = library().Booster(model_str=(folder / FILE).read_text())

    def predict(columns: Mapping[str, Column]) -> Floats:
        outputs = booster.predict(_inputs(saved, columns)[0])
        if len(saved.target.classes) == 2:
            return np.column_stack([1 - outputs, outputs])
        return saved.target.decode(outputs.reshape(len(outputs), -1))

    return predict


def _inputs(saved: Preprocessing, columns: Mapping[str, Column]) -> tuple[Inputs, list[int]]:
    """The matrix, and which of its columns number a category. Trees need no stand-in for a missing value."""
    parts = [feature.for_trees(columns[feature.name]) for feature in saved.features]
    starts = np.cumsum([0, *(part.shape[1] for part in parts)]).tolist()
    return np.hstack(parts), [
        i for i, feature in zip(starts, saved.features, strict=False) if feature.kind == CATEGORY
    ]


def _parameters(settings: Trees, classes: int, rows: int, seed: int) -> dict[str, Any]:
    return {
        "objective": {0: "regression", 2: "binary"}.get(classes, "multiclass"),
        "num_class": classes if classes > 2 else 1,
        "learning_rate": settings.lr,
        "num_leaves": settings.leaves,
        "min_data_in_leaf": max(1, min(settings.min_leaf, rows // 10)),
        "min_data_per_group": max(5, min(100, rows // 50)),
        "feature_fraction_bynode": settings.column_share,
        "bagging_fraction": settings.row_share,
        "bagging_freq": 1,
        "lambda_l2": settings.leaf_l2,
        "extra_trees": settings.random_splits,
        "feature_pre_filter": False,
        "force_col_wise": True,
        "num_threads": 1 if rows < _THREADS_FROM else 0,  # 0 follows OMP_NUM_THREADS.
        "deterministic": True,
        "seed": seed % 2**31,
        "verbosity": -1,
    }
