"""Reading a ledger from a cursor gives what reading all of it gives."""

import random

from isorun.core.records import Attempt, JobRecord, Report, RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.results.follow import RunFollower
from isorun.results.result import read
from isorun.store.folders import RunFolder
from isorun.store.ledger import Header, Ledger, LedgerWriter
from isorun.system.lock import Lock


def random_change(draw, ledger, trials):
    """Make one of the changes that a run makes, and return its trial's number."""
    kind = draw.choice(["add", "start", "start", "end", "end", "prune"]) if trials else "add"
    if kind == "add":
        trials.append(TrialRecord(len(trials), {"x": draw.random()}, jobs=[JobRecord(0), JobRecord(1)]))
    trial = trials[-1] if kind == "add" else draw.choice(trials)
    job = draw.choice(trial.jobs)
    if kind == "prune":
        job.status, trial.reason = Status.PRUNED, str(draw.random())
    elif kind != "add":
        if kind == "start" or not job.attempts:
            job.attempts.append(Attempt(len(job.attempts) + 1))
        job.status = Status.RUNNING if kind == "start" else Status.SUCCEEDED
        job.metrics, job.attempts[-1].unread_params = {"loss": draw.random()}, ["x"] * (len(trials) < 4)
        ledger.put_attempt(trial.number, job.fold, job.attempts[-1])
    ledger.put_trial(trial)
    for each in trial.jobs:
        ledger.put_job(trial.number, each)
    return trial.number


def test_a_follower_reads_only_the_changed_trials_and_misses_nothing(tmp_path):
    folder, draw, trials = RunFolder(tmp_path), random.Random(0), []
    follower = RunFollower(folder)
    with Lock(folder.lock, "run"), LedgerWriter(folder.ledger) as ledger:
        ledger.put_header(Header(Settings(folds=2), {}, RunStatus.RUNNING, None, 1, []))
        for _ in range(40):
            changed = {random_change(draw, ledger, trials) for _ in range(draw.randint(1, 3))}
            ledger.commit()
            result = follower.refresh()
            assert follower.changed == changed
            assert result.to_dict() == read(folder).to_dict()
            assert follower.refresh() is result
    assert follower.refresh().status is RunStatus.INTERRUPTED
    assert follower.refresh().to_dict() == read(folder).to_dict()


def test_reports_are_read_between_cursors(tmp_path):
    folder, cursors = RunFolder(tmp_path), []
    follower = RunFollower(folder)
    with Lock(folder.lock, "run"), LedgerWriter(folder.ledger) as ledger:
        for step in range(3):
            ledger.put_header(Header(Settings(), {}, RunStatus.RUNNING, None, 1, []))
            for trial in range(2):
                ledger.add_report(Report(trial, None, 1, step, {"loss": trial}, 0))
            ledger.commit()
            follower.refresh()
            cursors.append(follower.cursor.report)
    with Ledger(folder.ledger) as ledger:
        assert list(ledger.reports([1], *cursors[:2])) == [Report(1, None, 1, 1, {"loss": 1}, 0)]
