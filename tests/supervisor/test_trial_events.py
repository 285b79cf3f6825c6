"""Observers hear of each trial once when it is added, and once when it has ended."""

from unittest.mock import Mock

from isorun.config.request import gather
from isorun.core.observer import Observer
from isorun.runs.open import open_run, supervise
from isorun.supervisor.interrupts import Interrupts


def test_a_trial_ends_after_its_last_job(project):
    worker = project.write("train.py", "def train(job): return 1 / job.params['n']")
    options = {"worker": str(worker), "grid": {"n": [1, 0]}, "folds": 2, "jobs": 1, "max_failures": 9}
    observer = Mock(Observer)
    with open_run(gather("run", {**options, "store": str(project.path / "runs")}), observer) as run:
        supervise([run], observer, Interrupts())
    events = [
        (name, args[0].trial if name == "ended" else args[1].number)
        for name, args, _ in observer.mock_calls
        if name in ("trial_added", "ended", "trial_ended")
    ]
    assert events[:2] == [("trial_added", 0), ("trial_added", 1)]
    assert events[2:] == [(name, trial) for trial in (0, 1) for name in ("ended", "ended", "trial_ended")]
