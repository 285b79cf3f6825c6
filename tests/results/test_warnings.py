"""What a result says about the batch sizes that its jobs really used."""

import pytest

from isorun.core.records import Attempt, JobRecord, RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.results import failures
from isorun.results.result import RunResult
from isorun.store.folders import RunFolder

SAVED = {"outcome": "host_oom", "checkpointed": True, "last_step": 3}
DONE = {"outcome": "succeeded"}
IGNORED = {"outcome": "succeeded", "warnings": [{"kind": "checkpoint_ignored", "message": "damaged"}]}


def result_of(tmp_path, *courses):
    """One trial for each list of a batch size and the other facts of an attempt."""

    class Header:
        settings, status, reason, created, notes = Settings(), RunStatus.COMPLETE, None, 0.0, ()
        fingerprints = None

    records = []
    for number, course in enumerate(courses):
        attempts = [
            Attempt(count, batch_size=size, requested_batch_size=64, **facts)
            for count, (size, facts) in enumerate(course, 1)
        ]
        job = JobRecord(None, status=Status.SUCCEEDED, attempts=attempts)
        records.append(TrialRecord(number, {}, status=Status.SUCCEEDED, jobs=[job]))
    return RunResult(RunFolder(tmp_path), Header, records)


@pytest.mark.parametrize(
    ("course", "told"),
    [
        ([(64, SAVED), (64, SAVED), (32, {"outcome": "host_oom"}), (16, DONE)], ["64, then 16"]),
        ([(32, SAVED), (64, DONE)], ["32, then 64"]),
        ([(64, SAVED), (64, DONE)], []),
        ([(64, {"outcome": "host_oom", "last_step": 3}), (32, DONE)], []),
        ([(64, SAVED), (32, {**SAVED, "outcome": "diverged"}), (16, DONE)], []),
        ([(64, SAVED), (32, IGNORED)], []),
    ],
)
def test_a_job_that_resumed_at_another_batch_size_lists_them_all(tmp_path, course, told):
    last = result_of(tmp_path, course).trials[0].jobs[0].attempts[-1]
    messages = [warning["message"] for warning in last.warnings if warning["kind"] == "batch_changed"]
    assert [message.partition("batch size ")[2] for message in messages] == told


def test_one_jobs_batch_size_never_stands_for_anothers(tmp_path):
    assert failures.warnings(result_of(tmp_path, [(32, DONE)], [(8, DONE)], [(32, DONE)])) == [
        ("memory ran out at batch size 64, so it used 32", ["trial 0", "trial 2"]),
        ("memory ran out at batch size 64, so it used 8", ["trial 1"]),
    ]
