"""The background process of one queued run: it waits for its turn, and then trains the run's stored code."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from isorun.config.request import RunRequest
from isorun.core.records import RunStatus
from isorun.errors import BusyError, IsorunError
from isorun.queueing import entries
from isorun.queueing.entries import Entry
from isorun.store.folders import RunFolder, Store
from isorun.store.ledger import LedgerWriter
from isorun.system import lock
from isorun.system.interpreter import python_command

_POLL = 0.2


def start(store: Store, entry: Entry) -> None:
    """Return once the process holds its entry, so that runs that are queued later wait for it."""
    command = python_command(__name__, store.path, entry.path)
    with open(store.folder(entry.name).path / entries.LOG_FILE, "ab") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, start_new_session=True
        )
    process.communicate()
    if process.returncode:
        raise IsorunError(
            f"{entry.name} could not be queued. See {log.name}, and then run `isorun queue --start`."
        )


def set_status(folder: RunFolder, status: RunStatus, reason: str, exit_code: int | None = None) -> None:
    """For a run that no process holds."""
    with lock.Lock(folder.lock, f"The run {folder.name}"), closing(LedgerWriter(folder.ledger)) as ledger:
        if header := ledger.header():
            header.status, header.reason, header.exit_code = status, reason, exit_code
            ledger.put_header(header)
            ledger.commit()


def main() -> None:
    store = Store(sys.argv[1])
    [entry] = (each for each in entries.read_all(store) if each.path == Path(sys.argv[2]))
    with suppress(BusyError):  # Two commands have started the queue at once.
        held = lock.Lock(entry.lock, f"The queued run {entry.name}")
        if os.fork():
            # The child keeps the lock, and is nobody's to wait for.
            os._exit(0)
        os.dup2(2, 1)
        with held:
            _train_in_turn(store, entry)


def _train_in_turn(store: Store, entry: Entry) -> None:
    folder = store.folder(entry.name)
    while entry.path.exists():
        earlier = (each for each in entries.read_all(store) if each.path < entry.path)
        if not any(each.is_alive for each in earlier) and not lock.is_held(folder.lock):
            # A later entry may have begun while this one had no process.
            with suppress(BusyError), lock.Lock(entry.path.with_name("turn"), "The queue"):
                if _train(folder, entry):
                    entry.remove()
                return
        time.sleep(_POLL)


def _train(folder: RunFolder, entry: Entry) -> bool:
    """Return whether the entry is done with. One that a signal ended, as at a shutdown, is not."""
    from isorun.display import choice, summary
    from isorun.launch.templates import Templates
    from isorun.runs import on_finish
    from isorun.runs.open import open_run, supervise
    from isorun.supervisor.interrupts import Interrupts
    from isorun.trained.after_training import keep_answers

    request = RunRequest({}, folder.name, str(folder.path.parent), only_folds=entry.folds, stored_code=True)
    with (
        choice.for_terminal(quiet=False) as observer,
        on_finish.afterwards(entry.on_finish, observer) as ended,
    ):
        try:
            with (
                open_run(request, observer) as run,
                Interrupts().from_signals() as interrupts,
                closing(Templates()) as templates,
            ):
                [result] = supervise([run], observer, interrupts, templates)
                keep_answers(result, interrupts, templates)
            print(summary.summary(result))
        except BusyError:
            raise
        except (IsorunError, OSError) as error:
            print(f"isorun: {error}")
            with suppress(IsorunError, OSError):
                set_status(folder, RunStatus.STOPPED, str(error).rstrip("."), getattr(error, "exit_code", 1))
            ended.append(folder)
            return True
        ended.append(folder)
    return result.status is not RunStatus.INTERRUPTED
