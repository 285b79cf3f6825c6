"""A message's kind is stored beside its text, and is worked out for ledgers that hold the text alone."""

import json
import sqlite3
from contextlib import closing

from isorun.core.notes import Note, NoteKind
from isorun.core.records import Attempt, JobRecord, RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.plans.limits import is_cut_short
from isorun.store.ledger import Header, Ledger, LedgerWriter


def write(path, notes, trials, attempt):
    with closing(LedgerWriter(path)) as ledger:
        ledger.put_header(Header(Settings(), {}, RunStatus.COMPLETE, None, 0.0, notes))
        for trial in trials:
            ledger.put_trial(trial)
        ledger.put_job(0, JobRecord(None))
        ledger.put_attempt(0, None, attempt)
        ledger.commit()


def test_kinds_do_not_depend_on_wording(tmp_path):
    notes = [Note(NoteKind.WARNING, "Look out."), Note(NoteKind.INFO, "Warning signs were classified.")]
    trials = [
        TrialRecord(0, {}, Status.PRUNED, "no time was left", reason_kind=NoteKind.OUT_OF_TIME),
        TrialRecord(1, {}, Status.PRUNED, "0.1 behind trial 2"),
    ]
    attempt = Attempt(1, changed_inputs=["/a b.csv"])
    attempt.warn("changed_input", "an input is no longer the same")
    write(tmp_path / "ledger", notes, trials, attempt)
    with Ledger(tmp_path / "ledger") as ledger:
        assert ledger.header().notes == notes
        assert list(map(is_cut_short, ledger.trials())) == [True, False]
        assert ledger.trials()[0].jobs[0].attempts[0].changed_inputs == ["/a b.csv"]


def test_messages_of_the_first_release_are_understood(tmp_path):
    notes = {
        "Warning: the worker never read the parameter x.": NoteKind.WARNING,
        "The space is used up: all 3 configurations have been tried.": NoteKind.SPACE_USED_UP,
        "Time is up: --time-budget 1m ended the search after 2 trials.": NoteKind.OUT_OF_TIME,
        "Resumed after a change of train.py; earlier results are kept.": NoteKind.INFO,
    }
    attempt = Attempt(1)
    attempt.warn("changed_input", "/a b.csv changed during the run, and later jobs use the new content")
    write(tmp_path / "ledger", [], [TrialRecord(0, {}, Status.PRUNED, "--time-budget 1m ran out")], attempt)
    with closing(sqlite3.connect(tmp_path / "ledger")) as database, database:
        database.execute("DELETE FROM meta WHERE key IN ('note_kinds', 'version')")
        database.execute("UPDATE meta SET value = ? WHERE key = 'notes'", [json.dumps(list(notes))])
    with Ledger(tmp_path / "ledger") as ledger:
        assert ledger.header().version == 2
        assert {note.text: note.kind for note in ledger.header().notes} == notes
        [trial] = ledger.trials()
    assert is_cut_short(trial) and trial.jobs[0].attempts[0].changed_inputs == ["/a b.csv"]
