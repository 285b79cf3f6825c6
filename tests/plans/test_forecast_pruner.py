import math

import pytest

from isorun.plans.search.forecast_pruner import Forecasts
from isorun.plans.search.step_pruners import LearningCurves

EPOCHS = 40


def good(epoch):
    return 0.3 + 0.5 * math.exp(-epoch / 4)


def stopped_at(loss, leader=good):
    curves, forecasts = LearningCurves(), Forecasts()
    for epoch in range(EPOCHS):
        curves.add(0, None, epoch, leader(epoch))
    forecasts.finish(0, None, curves.of(0, None), leader(EPOCHS - 1))
    for epoch in range(EPOCHS):
        curves.add(1, None, epoch, loss(epoch))
        if forecasts.hopeless(None, curves.of(1, None)):
            assert forecasts.estimate(None, curves.of(1, None))[0] > leader(EPOCHS - 1)
            return epoch
    return None


@pytest.mark.parametrize(
    "loss", [lambda epoch: 2.3, lambda epoch: good(epoch) + 0.5, lambda epoch: 1 + epoch]
)
def test_a_curve_that_is_flat_far_behind_or_rising_is_stopped_early(loss):
    assert stopped_at(loss) <= EPOCHS / 4


@pytest.mark.parametrize(
    "loss", [good, lambda epoch: good(epoch) - 0.01, lambda epoch: 0.15 + 0.9 * math.exp(-epoch / 10)]
)
def test_a_tie_a_leader_and_a_slow_starter_that_wins_are_left_alone(loss):
    assert stopped_at(loss) is None


def test_a_late_drop_such_as_fine_tuning_is_expected_of_others_too():
    def tuned(epoch):
        return 1.0 if epoch < 30 else 0.3

    assert stopped_at(lambda epoch: tuned(epoch) - 0.01, tuned) is None


def test_a_job_gets_more_time_where_trainings_differ_in_length():
    forecasts, curve = Forecasts(), {epoch: 1 - epoch / 100 for epoch in range(8)}
    forecasts.finish(0, None, dict.fromkeys(range(EPOCHS), 0.5), 0.5)
    assert forecasts.hopeless(None, curve)
    forecasts.finish(1, None, dict.fromkeys(range(EPOCHS // 2), 0.6), 0.6)
    assert not forecasts.hopeless(None, curve)


@pytest.mark.parametrize(("later", "hopeless"), [([5.7, 5.7, 5.7], True), ([5.7, 2.0, 1.0], False)])
def test_a_huge_first_loss_promises_nothing_once_the_curve_is_flat(later, hopeless):
    forecasts = Forecasts()
    forecasts.finish(0, None, {epoch: 0.7 + 0.1 / (epoch + 1) for epoch in range(10)}, 0.71)
    assert forecasts.hopeless(None, dict(enumerate([4617.8, 869.2, 23.3, *later]))) == hopeless
