"""Greedy selection and its metrics, on arrays."""

import numpy as np
import pytest

from isorun.trained.ensemble import metrics
from isorun.trained.ensemble.metrics import METRICS
from isorun.trained.ensemble.selection import select
from isorun.trained.ensemble.targets import Targets


def folds(rows, count=5, start=0):
    return [slice(start + n * rows // count, start + (n + 1) * rows // count) for n in range(count)]


def test_independent_errors_are_weighted_by_their_precision():
    rng = np.random.default_rng(0)
    y = 1e9 + rng.normal(size=(20_000, 1))
    values = y + rng.normal(size=(3, *y.shape)) * np.array([1, 2**0.5, 30])[:, None, None]
    found = select(values, y, folds(len(y)), 1, METRICS["rmse"])
    assert found.blend.weights == pytest.approx({0: 2 / 3, 1: 1 / 3}, abs=0.03)
    assert found.blend.score == pytest.approx((2 / 3) ** 0.5, abs=0.01)
    assert found.best_score == found.single.score == pytest.approx(1, abs=0.01)
    assert select(values, y, folds(len(y)), 1, METRICS["rmse"], max_members=1).blend.weights == {0: 1}


@pytest.mark.parametrize("repeats", [2, pytest.param(1, marks=pytest.mark.slow)])
def test_a_blend_of_noise_scores_as_noise(repeats):
    """A repeat has the same rows again, so weights from another repeat would have seen the answers."""
    scores, flattered = [], []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        y, values = rng.integers(2, size=400), rng.uniform(size=(30, 400, 1))
        order = np.concatenate([rng.permutation(400) for _ in range(repeats)])
        parts = [part for repeat in range(repeats) for part in folds(400, start=400 * repeat)]
        found = select(values[:, order], y[order], parts, repeats, METRICS["auc"])
        scores += [found.blend.score, found.single.score]
        blend = sum(values[n] * weight for n, weight in found.blend.weights.items())
        flattered.append(metrics.score(METRICS["auc"], y, blend))
    assert np.mean(scores) < 0.54 and np.mean(flattered) > 0.59


def test_a_large_table_finds_a_weak_member_that_complements_the_best():
    rng = np.random.default_rng(1)
    y, shared = rng.normal(size=(2, 150_000, 1))
    alike = y + shared + 0.01 * rng.normal(size=(15, *y.shape))
    found = select(np.concatenate([alike, [y - 3 * shared]]), y, folds(len(y), 2), 1, METRICS["mae"])
    assert found.blend.weights[15] == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
def test_the_search_orders_blends_as_scikit_learn_does(metric, width):
    rng = np.random.default_rng(2)
    if metric.for_classes:
        y = rng.integers(max(2, width), size=90)
        # Multiples of 1/8, for ties and for probabilities of 0.
        values = rng.multinomial(8, np.ones(max(2, width)) / max(2, width), size=(6, 90))[..., -width:] / 8
    else:
        y, *values = rng.uniform(size=(7, 90, width))
    squared = lambda each: np.square(each - metrics.expected(y, width)).sum()  # noqa: E731
    loss = metrics.search_loss(metric, y, width)
    reported = [metrics.score(metric, y, each) * (-1 if metric.maximize else 1) for each in values]
    assert np.corrcoef(reported, list(map(loss or squared, values)))[0, 1] > (1 - 1e-9 if loss else 0.97)


@pytest.mark.parametrize("name", ["f1", "average_precision"])
@pytest.mark.parametrize(("classes", "positive"), [(["fraud", "ok"], 0), (["no", "yes"], 1)])
def test_two_classes_are_scored_for_the_class_that_tabular_scores(name, classes, positive):
    from sklearn.metrics import average_precision_score, f1_score

    y, second = np.array([0, 0, 1, 1, 1, 1, 1]), np.array([0.2, 0.7, 0.4, 0.6, 0.8, 0.9, 0.95])
    own = second if positive else 1 - second
    expected = (
        f1_score(y == positive, own > 0.5) if name == "f1" else average_precision_score(y == positive, own)
    )
    metric = metrics.choose(name, Targets(classes, y))
    assert metrics.score(metric, y, second[:, None]) == pytest.approx(expected)
    assert metrics.search_loss(metric, y, 1)(second[:, None]) == pytest.approx(-expected)
