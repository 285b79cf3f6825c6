"""Writes the ledger of a search directly, for tests of what reads it."""

from pathlib import Path

from isorun.core.records import Attempt, JobRecord, Outcome, Report, RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.store.folders import RunFolder
from isorun.store.ledger import Header, LedgerWriter

HOSTILE = '</script><img src=x onerror="alert(1)">&amp;'
FAILED, PRUNED, SHORT, BEST = (4, 9), (20, 21, 22, 23), 5, 7
# The pruned trials' only fold. It is the easy one, so trial 21's loss looks better than the winner's.
PRUNED_LOSSES = dict(zip(PRUNED, (0.5, 0.002, 0.9, 0.3), strict=True))


def write_search(store, name, shift=0.0, **settings):
    """30 trials of 3 folds. `val_loss` spans several decades, and is lowest in trial 7."""
    folder = RunFolder(Path(store, name))
    folder.path.mkdir(parents=True)
    space = {"lr": {"type": "float", "low": 1e-5, "high": 1.0, "log": True}}
    given = {"mode": "search", "worker": "/p/train.py:train", "folds": 3, "minimize": "val_loss"}
    header = Header(Settings(**given | settings, params=space), {}, RunStatus.COMPLETE, None, 1e9 + shift, [])
    with LedgerWriter(folder.ledger) as ledger:
        ledger.put_header(header)
        for number in range(30):
            params = {"lr": 10 ** (-number / 6), "units": 640 if number in FAILED else 64 << number % 2}
            trial = TrialRecord(number, params | {"label": HOSTILE}, Status.SUCCEEDED)
            if number in FAILED + PRUNED:
                trial.status = Status.FAILED if number in FAILED else Status.PRUNED
                trial.reason = "behind the best trial after 1 fold" if number in PRUNED else None
            ledger.put_trial(trial)
            for fold in range(3):
                ledger.put_job(number, _job(ledger, folder, trial, fold, shift))
        ledger.commit()
    return folder


def _job(ledger, folder, trial, fold, shift):
    number = trial.number
    if fold and trial.status is not Status.SUCCEEDED:
        return JobRecord(fold, Status.PRUNED)
    started = 1e9 + 4 * (3 * number + fold)
    attempt = Attempt(1, outcome=Outcome.SUCCEEDED, started=started, seconds=3.5, host="here")
    memory = None if number == SHORT else [[age, (100 + number + 9 * age) << 20] for age in range(4)]
    attempt.peak_memory = memory and memory[-1][1]
    loss = shift + PRUNED_LOSSES.get(number, 0.01 * (1 + fold) * 1.5 ** abs(number - BEST))
    job = JobRecord(fold, Status.SUCCEEDED, {"val_loss": loss, "val_accuracy": 1 / (1 + loss)})
    if number in FAILED:
        job.status, job.metrics, attempt.outcome = Status.FAILED, {}, Outcome.EXCEPTION
        attempt.message, attempt.remedy = f"ValueError: {HOSTILE}", "See the traceback in the log."
    for step in range(8 * bool(job.metrics)):
        metrics = {"val_loss": loss * (8 - step), "val_accuracy": step / 8}
        ledger.add_report(Report(number, fold, 1, step, metrics, 0))
    ledger.put_attempt(number, fold, attempt, memory)
    log = Path(folder.log(number, fold, 1))
    log.parent.mkdir(parents=True)
    log.write_text(f"trial {number} says {HOSTILE}\n")
    return job
