"""What follows, for a run, from the files that an ended attempt read and wrote."""

from __future__ import annotations

import json
import os
import time
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from isorun.core import spelling
from isorun.core.protocol import CHECKSUMS_FILE, Ending, Stop
from isorun.core.records import JobRecord, Outcome, Params, Status, TrialRecord
from isorun.errors import StoreError
from isorun.inputs import guard, reads, snapshot
from isorun.inputs.guard import Review
from isorun.inputs.outputs import Outputs
from isorun.inputs.snapshot import Snapshot
from isorun.loader.checksums import checksums_of
from isorun.store import files
from isorun.system import atomic
from isorun.system.file_journal import Journal

if TYPE_CHECKING:
    from isorun.supervisor.run_state import RunState


def _params(trial: TrialRecord, ending: Ending) -> Params | None:
    return trial.params if ending.returned and ending.returned.how == "returned" else None


class JobFiles:
    def __init__(self, run: RunState, code: Snapshot | None) -> None:
        self._run = run
        self.guard = guard.InputGuard(run.settings, run.sources, run.header.fingerprints, code)
        settings = run.settings
        searches = settings.task == "train" and not settings.link
        self._outputs = Outputs(settings.cwd, str(run.folder.cache), reads.declared(settings), searches)
        # When each attempt of this process that still runs began, by its folder.
        self._running: dict[str, float] = {}
        self._examined: dict[str, tuple[Journal, Future[Review]]] = {}
        self._changed: list[str] = []
        # The folders of finished jobs whose model turned out to be lost.
        self.lost: set[str] = set()

    def began(self, trial: TrialRecord, job: JobRecord) -> None:
        attempt, header = job.attempts[-1], self._run.header
        attempt.code, attempt.version = header.code, header.version
        self._running[self._run.folder.attempt(trial.number, job.fold, attempt.number)] = time.time()

    def examine(self, trial: TrialRecord, job: JobRecord, ending: Ending, thread: Executor) -> Future[Review]:
        """Begin to look at the inputs. `reviewed` follows once that is done.

        Listing a folder may take seconds, so `thread` does it, and the guard is its alone meanwhile.
        """
        run = self._run
        used = Journal(folder := run.folder.attempt(trial.number, job.fold, job.attempts[-1].number))
        started = ending.started if run.settings.backend.shares_files else None
        facts = (used, started or self._running[folder], time.time(), _params(trial, ending), self._running)
        if self._examined or self.guard.lists_folders(used):
            review = thread.submit(self.guard.review, *facts)
        else:
            (review := Future[Review]()).set_result(self.guard.review(*facts))
        self._examined[folder] = used, review
        return review

    def reviewed(self, trial: TrialRecord, job: JobRecord, ending: Ending) -> tuple[Ending, Journal]:
        """The ending that counts. An attempt that may have seen changed data counts as interrupted."""
        run, attempt = self._run, job.attempts[-1]
        folder = run.folder.attempt(trial.number, job.fold, attempt.number)
        if self._running.pop(folder, None) is None:
            spoilt = self._adopted(job, used := Journal(folder), _params(trial, ending))
        else:
            used, review = self._examined.pop(folder)
            self._changed, spoilt, learned = review.result()
            if learned:
                run.ledger.put_header(run.header)
            if spoilt:
                attempt.changed_inputs = self._changed
                self._halt()
        if not spoilt:
            return ending, used
        files.remove(run.folder.checkpoints(trial.number, job.fold))
        return replace(ending, stopped=Stop.INTERRUPTED, checkpointed=False), used

    def _adopted(self, job: JobRecord, used: Journal, params: Params | None) -> bool:
        """For an attempt that was running when isorun was killed: return whether it is spoilt."""
        run, attempt = self._run, job.attempts[-1]
        with suppress(StoreError):
            if run.settings.backend.shares_files and guard.outlived(
                used, snapshot.load(run.folder, attempt.code)
            ):
                return True
        if attempt.version == run.header.version and self.guard.learn(used, attempt.started or 0, params):
            run.ledger.put_header(run.header)
        return False

    def halt_if_data_changed(self) -> None:
        """After a job that saw only the old data: no other may follow it."""
        run = self._run
        if self._changed and (
            run.plan.jobs_left() or run.done < len(run.trials) * run.settings.jobs_per_trial
        ):
            self._halt()

    def _halt(self) -> None:
        more = f" and {len(self._changed) - 3} more" if len(self._changed) > 3 else ""
        advice = (
            f". The jobs that had finished are kept. Put it back and resume, or choose another "
            f"{spelling.option('--name')} to train on the new content"
        )
        reason = f"{', '.join(self._changed[:3])}{more} changed during the run"
        self._run.halt(reason + advice * (self._run.settings.task == "train"), interrupt=True)

    def collect(self, trial: TrialRecord, job: JobRecord, used: Journal) -> None:
        """Bring the models that the judged attempt saved elsewhere into its folder."""
        run, attempt = self._run, job.attempts[-1]
        own = run.folder.job(trial.number, job.fold)
        if attempt.outcome is not Outcome.SUCCEEDED or not os.path.isdir(own):
            self._outputs.release(own, used.saved if run.settings.backend.shares_files else ())
            return
        try:
            shared, lost = (
                self._outputs.collect(own, used.saved, attempt.started or time.time(), attempt.had_company)
                if run.settings.backend.shares_files
                else used.collected or (None, ())
            )
            if used.saved or used.collected or own in self._outputs.filled:
                record = f"{run.folder.attempt(trial.number, job.fold, attempt.number)}/{CHECKSUMS_FILE}"
                atomic.sync_tree(own)
                atomic.write_text(record, json.dumps(checksums_of(own)))
        except OSError as error:
            attempt.outcome = Outcome.INTERRUPTED
            run.halt(
                f"a job's model could not be copied into {own}: {error.strerror}. Put that right, and resume"
            )
            return
        if shared is None:
            return
        name, folder = (
            os.path.relpath(shared, run.settings.cwd),
            "{dir}, or give --link" if run.settings.command else "job.dir",
        )
        if lost:
            attempt.outcome = Outcome.INTERRUPTED
            self.lost.update(lost)
            run.halt(
                f"jobs that ran at once all saved {name}, so none of them counts as finished. Resume with "
                f"{spelling.option('--jobs')} set to 1, which copies it into each job's folder, or save "
                f"into {folder}",
                interrupt=True,
            )
        else:
            warning = f"several jobs saved {name}, so each job's folder was given its own. Save into {folder}"
            attempt.warn("shared_output", warning)
            run.warn(f"{warning}.")

    def jobs_without_model(self) -> list[tuple[TrialRecord, JobRecord]]:
        run = self._run
        jobs = ((trial, job) for trial in run.trials for job in trial.jobs if job.status is Status.SUCCEEDED)
        return (
            [each for each in jobs if run.folder.job(each[0].number, each[1].fold) in self.lost]
            if self.lost
            else []
        )
