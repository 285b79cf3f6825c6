"""Real Keras jobs are killed, and carry on from `job.callbacks()`'s checkpoint."""

import json
from pathlib import Path

import pytest
from harness import Project, jobs_of, outcomes_of, warnings_of

from isorun.store.ledger import Ledger

# Each case, how many epochs its second attempt trains, and its warnings.
CASES = {
    "unbuilt_with_dropout": (2, set()),
    "subclassed": (2, set()),
    "accumulating_and_loss_scaled": (2, set()),
    "scaled_rate": (2, set()),
    "two_phases": (3, set()),
    "two_phases_two_lists": (3, set()),
    "stopped_then_killed": (0, set()),
    "companions": (3, set()),
    "mirrored": (2, set()),
    "tabular": (2, set()),
    "torn": (4, {"checkpoint_ignored"}),
    "mismatched": (4, {"checkpoint_ignored"}),
    "nan_weights": (2, {"checkpoint_skipped"}),
}
# The unbroken run that each case is compared with.
_SHARED = {"two_phases_two_lists": "two_phases", "mismatched": "torn", "nan_weights": "torn"}
UNBROKEN = {case: _SHARED.get(case, case) + "-unbroken" for case in CASES}
QUICK = ("unbuilt_with_dropout", "two_phases", "companions", "tabular", "torn")

pytestmark = pytest.mark.timeout(900)


def trials_for(cases):
    return [*cases, *dict.fromkeys(UNBROKEN[case] for case in cases)]


TRIALS, SLOW_TRIALS = trials_for(QUICK), trials_for([case for case in CASES if case not in QUICK])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory, TRIALS)


@pytest.fixture(scope="module")
def slow_run(tmp_path_factory):
    return train(tmp_path_factory, SLOW_TRIALS)


def train(tmp_path_factory, trials):
    project = Project(tmp_path_factory.mktemp("checkpoints"))
    worker = Path(__file__).with_name("keras_resuming_worker.py")
    grid = ["-p", "case=" + ",".join(trials)]
    return project.json("run", worker, *grid, "--retry-delay", "0", "--max-failures", "0", code=None)


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case not in QUICK)) for case in CASES]
)
def test_a_killed_fit_ends_as_an_unbroken_one(request, case):
    fixture, trials = ("run", TRIALS) if case in QUICK else ("slow_run", SLOW_TRIALS)
    run = request.getfixturevalue(fixture)
    unbroken, killed = (jobs_of(run)[trials.index(name)] for name in (UNBROKEN[case], case))
    assert outcomes_of(unbroken) == ["succeeded"], unbroken
    assert outcomes_of(killed) == ["killed", "succeeded"], killed
    expected, found = (json.loads(Path(job["dir"], "facts.json").read_text()) for job in (unbroken, killed))
    assert (found["trained"], warnings_of(killed) - {"memory_growth"}) == CASES[case]
    # Bit for bit, unless two half batches stand in for a whole one.
    error = 1e-5 if "accumulating" in case else 0
    assert found["weights"] == pytest.approx(expected["weights"], abs=error, rel=0)
    assert found["epochs"] == expected["epochs"]
    assert found["history"] == {name: pytest.approx(v, rel=1e-4) for name, v in expected["history"].items()}
    assert killed["metrics"] == pytest.approx(unbroken["metrics"], rel=1e-4)
    assert "loss" in killed["metrics"]


@pytest.mark.slow
def test_a_resumed_fit_says_when_the_order_of_its_batches_is_lost(tmp_path_factory):
    (job,) = jobs_of(train(tmp_path_factory, ["hidden_shuffle_count"]))
    assert outcomes_of(job) == ["killed", "succeeded"]
    assert "the order of the batches cannot be restored" in json.dumps(job)


def test_steps_count_on_through_fits_and_attempts(run):
    trial = TRIALS.index("two_phases")
    with Ledger(Path(run["dir"], "ledger.sqlite")) as ledger:
        steps = [(report.attempt, report.step) for report in ledger.reports() if report.trial == trial]
    assert steps == [(1, 0), (1, 1), (1, 2), (1, 3), (2, 2), (2, 4), (2, 5), (2, 6)]


def test_a_resumed_fit_is_scored_by_an_epoch_from_before_the_kill_and_keeps_its_csv_rows(run):
    unbroken, killed = (jobs_of(run)[TRIALS.index(name)] for name in ("companions-unbroken", "companions"))
    assert (killed["epoch"], killed["metrics"]["score"]) == (2, 0)
    for name in ("appended.csv", "overwritten.csv"):
        rows = Path(killed["dir"], name).read_text()
        assert rows == Path(unbroken["dir"], name).read_text() and len(rows.splitlines()) == 7


def test_no_checkpoint_outlives_its_job(run):
    assert not list(Path(run["dir"]).rglob("*.ckpt"))
