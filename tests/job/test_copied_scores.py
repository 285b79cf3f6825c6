"""A number that a worker takes from the last epoch never passes for the restored model's in silence."""

import pytest
from scoring import settled

from isorun import Job

BEST = {"loss": 0.52, "accuracy": 0.71, "val_loss": 0.4123, "val_accuracy": 0.8125}
LAST = {"loss": 0.21, "accuracy": 0.93, "val_loss": 0.8765, "val_accuracy": 0.6875}


def finish(value, objectives=(), reports=(), restored=True, measured=False, read=True):
    """The metrics and warnings of a job that trained two epochs, saved, reported and returned `value`."""
    log = (job := Job.local())._fits
    fit = log.begin(None)
    for number, logs in enumerate((BEST, LAST), 1):
        log.add_epoch(fit, number).logs = logs
    fit.held, fit.running = fit.epochs[0 if restored else 1], False
    log.add_saved("model.keras", fit.held, False, False)
    log.measured_after_fit, log.read_history = measured, read
    for report in reports:
        log.add_report(report, by_worker=True)
    returned, warnings = settled(job, value, reports[-1] if reports else {}, objectives)
    return returned.errors[0]["message"] if returned.errors else (returned.metrics, list(warnings))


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
    ("name", "formula"),
    [
        ("loss", lambda logs: -logs["val_accuracy"]),
        ("error", lambda logs: 1 - logs["val_accuracy"]),
        ("val_accuracy", lambda logs: 100 * logs["val_accuracy"]),
        ("rmse", lambda logs: logs["val_loss"] ** 0.5),
    ],
)
def test_an_objective_worked_out_from_another_epoch_is_worked_out_again(name, formula):
    best, last = {name: formula(BEST)}, {name: formula(LAST)}
    expected = pytest.approx(best | {f"returned_{name}": last[name]})
    assert finish(last, [name]) == (expected, ["last_epoch_score"])
    assert finish(best, [name], restored=False)[0][name] == pytest.approx(last[name])
    assert finish(best, [name]) == (best, [])
    assert finish(last, [name], restored=False) == (last, [])


def test_an_error_rate_that_may_have_been_measured_stands():
    value = {"error": 1 - LAST["val_accuracy"]}
    assert finish(value, ["error"], measured=True) == (value, [])


def test_an_unknown_formula_is_refused_only_if_it_can_come_from_another_epoch():
    value = {"cost": LAST["val_loss"] + 0.2}
    assert "cannot tell which epoch cost describes" in finish(value, ["cost"])
    for innocent in ({"restored": False}, {"measured": True}, {"read": False}):
        assert finish(value, ["cost"], **innocent) == (value, [])
    assert finish({"cost": 0.642}, ["cost"]) == ({"cost": 0.642}, [])  # The saved epoch's root, rounded.


@pytest.mark.parametrize("value", [{"weights": 449}, {"train_time": 1.2345}, {"model_mb": 0.31}])
def test_what_a_model_costs_belongs_to_no_epoch(value):
    assert finish(value, list(value)) == (value, [])


def test_a_rounded_formula_of_another_epoch_is_worked_out_again():
    metrics, _ = finish({"rmse": round(BEST["val_loss"] ** 0.5, 4)}, ["rmse"], restored=False)
    assert metrics["rmse"] == pytest.approx(LAST["val_loss"] ** 0.5)


@pytest.mark.parametrize("final_fit", [False, True])
def test_a_mean_of_best_epochs_is_held_to_the_saved_folds_and_stands_beside_a_final_fit(final_fit):
    log = (job := Job.local())._fits
    for shift in (0, 0.1):
        fit = log.begin(None)
        for number, logs in enumerate((BEST, LAST), 1):
            log.add_epoch(fit, number).logs = {"val_loss": logs["val_loss"] + shift}
        fit.held, fit.running, log.read_history = fit.epochs[not final_fit], False, True
        log.add_saved(f"{shift}.keras", fit.held, False, False)
    if final_fit:
        log.add_epoch(fit := log.begin(None), 1).logs = {"loss": 0.2}
        log.add_saved("model.keras", fit.held, False, False)
    returned, _ = settled(job, {"val_loss": BEST["val_loss"] + 0.05}, {}, [])
    assert returned.metrics["val_loss"] == pytest.approx((BEST if final_fit else LAST)["val_loss"] + 0.05)


@pytest.mark.parametrize(("kept", "taken"), [(0, -1), (0, 0), (-1, -1)])
def test_a_mean_over_several_fits_must_be_that_of_the_weights_that_they_kept(kept, taken):
    log = (job := Job.local())._fits
    for shift in (0, 0.1):
        fit = log.begin(None)
        for number, logs in enumerate((BEST, LAST), 1):
            log.add_epoch(fit, number).logs = {"val_loss": logs["val_loss"] + shift}
        fit.held, fit.running, log.read_history = fit.epochs[kept], False, True
    log.add_saved("model.keras", fit.held, False, False)
    mean = sum(fit.epochs[taken].logs["val_loss"] for fit in log.fits) / 2
    returned, _ = settled(job, {"val_loss": mean}, {}, [])
    assert returned.metrics == {"val_loss": mean} if kept == taken else "cannot tell" in str(returned.errors)


@pytest.mark.parametrize(("name", "source"), [("accuracy", "val_accuracy"), ("loss", "val_loss")])
def test_an_objective_that_is_the_last_epochs_under_another_name_is_replaced(name, source):
    expected = {name: BEST[source], f"returned_{name}": LAST[source]}
    assert finish({name: LAST[source]}) == (expected, ["last_epoch_score"])
    assert finish({name: LAST[source]}, restored=False) == ({name: LAST[source]}, [])
