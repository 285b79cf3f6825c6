"""A number that a worker takes from the last epoch never passes for the restored model's in silence."""

import pytest
from scoring import settled

from isorun import Job

BEST = {"loss": 0.52, "accuracy": 0.71, "val_loss": 0.4123, "val_accuracy": 0.8125}
LAST = {"loss": 0.21, "accuracy": 0.93, "val_loss": 0.8765, "val_accuracy": 0.6875}


def finish(value, objectives=(), reports=(), restored=True, measured=False):
    """The metrics and warnings of a job that trained two epochs, saved, reported and returned `value`."""
    log = (job := Job.local())._fits
    fit = log.begin(None)
    for number, logs in enumerate((BEST, LAST), 1):
        log.add_epoch(fit, number).logs = logs
    fit.held, fit.running = fit.epochs[0 if restored else 1], False
    log.add_saved("model.keras", fit.held, False, False)
    log.measured_after_fit = measured
    for report in reports:
        log.add_report(report, by_worker=True)
    returned, warnings = settled(job, value, reports[-1] if reports else {}, objectives)
    return returned.metrics, list(warnings)


@pytest.mark.parametrize("reports", [[LAST], [BEST, LAST]], ids=["last", "whole history"])
@pytest.mark.parametrize(
    ("value", "objectives"), [(None, []), (None, ["val_loss"]), ({"n": 3}, ["val_loss"])]
)
def test_a_last_epoch_that_is_reported_after_the_fit_is_replaced(value, objectives, reports):
    reports = [{"val_loss": each["val_loss"]} for each in reports]
    metrics, warnings = finish(value, objectives, reports)
    assert (metrics["val_loss"], warnings) == (BEST["val_loss"], ["last_epoch_score"])


def test_a_reported_measurement_is_kept():
    assert finish(None, reports=[{"val_loss": 0.3}], measured=True) == ({"val_loss": 0.3}, [])


@pytest.mark.parametrize(
    ("value", "objectives"),
    [
        ({"loss": -LAST["val_accuracy"]}, []),
        ({"error": 1 - LAST["val_accuracy"]}, ["error"]),
        ({"val_accuracy": 100 * LAST["val_accuracy"]}, []),
        ({"rmse": LAST["val_loss"] ** 0.5}, ["rmse"]),
    ],
)
def test_an_objective_made_from_the_last_epoch_gets_a_warning_only_if_other_weights_were_saved(
    value, objectives
):
    assert finish(value, objectives) == (value, ["last_epoch_score"])
    assert finish(value, objectives, restored=False) == (value, [])


def test_an_error_rate_that_may_have_been_measured_gets_no_warning():
    assert finish({"error": 1 - LAST["val_accuracy"]}, ["error"], measured=True)[1] == []


@pytest.mark.parametrize(("kept", "expected"), [(0, ["last_epoch_score"]), (-1, [])])
def test_a_mean_of_several_fits_last_epochs_gets_a_warning(kept, expected):
    log = (job := Job.local())._fits
    for shift in (0, 0.1):
        fit = log.begin(None)
        for number, logs in enumerate((BEST, LAST), 1):
            log.add_epoch(fit, number).logs = {"val_loss": logs["val_loss"] + shift}
        fit.held, fit.running = fit.epochs[kept], False
    mean = sum(fit.epochs[-1].logs["val_loss"] for fit in log.fits) / 2
    returned, warnings = settled(job, {"val_loss": mean}, {}, [])
    assert (returned.metrics, list(warnings)) == ({"val_loss": mean}, expected)


@pytest.mark.parametrize(("name", "source"), [("accuracy", "val_accuracy"), ("loss", "val_loss")])
def test_an_objective_that_is_the_last_epochs_under_another_name_is_replaced(name, source):
    expected = {name: BEST[source], f"returned_{name}": LAST[source]}
    assert finish({name: LAST[source]}) == (expected, ["last_epoch_score"])
    assert finish({name: LAST[source]}, restored=False) == ({name: LAST[source]}, [])
