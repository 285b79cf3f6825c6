import sqlite3

import pytest

from isorun import StoreError
from isorun.core.records import JobRecord, RunStatus, TrialRecord
from isorun.core.settings import Settings
from isorun.store import database
from isorun.store.ledger import Header, Ledger, LedgerWriter


def add_trial(writer, number):
    writer.put_trial(TrialRecord(number, {"text": "'); DROP TABLE jobs; --\ud800"}))
    writer.put_job(number, JobRecord(None))
    writer.commit()


@pytest.mark.parametrize("network", [False, True])
def test_an_open_reader_keeps_its_view_and_never_blocks_the_writer(tmp_path, monkeypatch, network):
    monkeypatch.setattr(database, "on_network", lambda path: network)
    path = tmp_path / "ledger.sqlite"
    with LedgerWriter(path) as writer:
        writer.put_header(Header(Settings(folds=3), {}, RunStatus.RUNNING, None, 0.0, []))
        add_trial(writer, 0)
        assert path.with_name("ledger.sqlite-wal").exists() != network
        with Ledger(path) as reader:
            add_trial(writer, 1)
            assert len(reader.trials()) == 1 and reader.header().settings.folds == 3
        with Ledger(path) as reader:
            assert [trial.params["text"][:8] for trial in reader.trials()] == ["'); DROP"] * 2


def test_a_newer_or_damaged_ledger_is_refused_and_left_alone(tmp_path):
    newer, damaged = tmp_path / "newer.sqlite", tmp_path / "damaged.sqlite"
    sqlite3.connect(newer).execute("PRAGMA user_version = 99").connection.close()
    damaged.write_bytes(b"not a database" * 100)
    for opener in (Ledger, LedgerWriter):
        with pytest.raises(StoreError, match="Upgrade isorun"):
            opener(newer)
        with pytest.raises(StoreError, match="damaged"):
            opener(damaged)
    assert damaged.read_bytes() == b"not a database" * 100
