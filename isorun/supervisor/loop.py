"""The loop: propose, schedule, commit, act, wait."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import closing

from isorun.core.observer import Observer
from isorun.core.protocol import Ending, Stop
from isorun.core.records import Capacity, JobKey, RunStatus, Status
from isorun.errors import StoreError
from isorun.launch.base import Ended, Event, Launcher, Output, Reported, Started, Usage, Warned
from isorun.policy.scheduler import Evict, Request, Scheduler
from isorun.supervisor.attempt import Flight
from isorun.supervisor.device_placement import Placer
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.run_state import Books

_LONGEST_WAIT = 1.0


class Supervisor:
    """Drives one or more runs, which share the launcher and one scheduler, until all have ended."""

    def __init__(
        self, runs: list[Books], launcher: Launcher, observer: Observer, interrupts: Interrupts
    ) -> None:
        self._runs = {books.key: books for books in runs}
        self._launcher, self._observer, self._interrupts = launcher, observer, interrupts
        budgets = [books.settings.total_memory for books in runs if books.settings.total_memory]
        self._scheduler = Scheduler(min(budgets, default=None))
        self._placer = Placer(runs, launcher)
        self._flights: dict[str, Flight] = {}
        self._turns: Counter[str] = Counter()
        self._stopped: set[tuple[str, bool]] = set()
        self._obeyed = 0
        self._told_of_memory = False

    def run(self) -> None:
        self._interrupts.wake = self._launcher.wake
        with closing(self._placer):
            self._drive()
        for books in self._runs.values():
            books.set_status(self._final_status(books))
            self._commit(books)

    def _drive(self) -> None:
        while True:
            self._turn()
            if not self._scheduler.load and not any(books.plan.jobs_left() for books in self._active()):
                break
            due = self._scheduler.next_due
            timeout = _LONGEST_WAIT if due is None else min(_LONGEST_WAIT, max(0, due - time.monotonic()))
            for event in self._placer.wait(timeout):
                self._handle(event)

    def _active(self) -> list[Books]:
        return [] if self._obeyed else [books for books in self._runs.values() if not books.halted]

    def _final_status(self, books: Books) -> RunStatus:
        if books.halted:
            return RunStatus.STOPPED
        unfinished = books.plan.jobs_left() or books.done < sum(len(trial.jobs) for trial in books.trials)
        return RunStatus.INTERRUPTED if unfinished else RunStatus.COMPLETE

    def _turn(self) -> None:
        if self._interrupts.count > self._obeyed:
            self._obeyed = self._interrupts.count
            self._observer.note("Forcing." if self._obeyed > 1 else "Stopping; a second Ctrl-C forces.")
        for books in self._active():
            books.plan.tick()
        stops = self._wind_down()
        left = sum(books.plan.jobs_left() for books in self._active())
        capacity = self._launcher.capacity(self._scheduler.load + left)
        self._propose(capacity)
        stops += self._wind_down()
        starts = []
        for command in self._scheduler.step(capacity, time.monotonic(), self._placer.reserve):
            if isinstance(command, Evict):
                stops += [
                    (flight, Stop.PRESSURE) for flight in self._flights.values() if flight.key == command.job
                ]
            else:
                starts.append(Flight(self._runs[command.job.run], command.job, capacity.memory_total))
                self._placer.place(starts[-1])
        for books in self._runs.values():
            self._commit(books)
        for flight in starts:
            self._flights[flight.attempt.token] = flight
            if flight.books.broken:
                self._handle(
                    Ended(flight.attempt.token, Ending(flight.attempt.token, stopped=Stop.INTERRUPTED))
                )
                self._launcher.wake()
            else:
                self._placer.start(flight.spec())
        for flight, reason in stops:
            self._stop(flight.attempt.token, reason)
        self._tell_progress()

    def _wind_down(self) -> list[tuple[Flight, Stop]]:
        """Withdraw what should no longer start, and list what should no longer run."""
        stops = []
        for key, books in self._runs.items():
            if self._obeyed or books.halted:
                self._scheduler.withdraw(key)
            for trial in books.closed:
                self._scheduler.withdraw(key, trial)
                running = (job for job in books.trials[trial].jobs if job.status is Status.RUNNING)
                stops += [(self._flights[job.attempts[-1].token], Stop.PRUNED) for job in running]
            books.closed.clear()
            if self._obeyed or books.interrupt:
                stops += [
                    (flight, Stop.INTERRUPTED) for flight in self._flights.values() if flight.books is books
                ]
        return stops

    def _stop(self, token: str, reason: Stop) -> None:
        force = self._obeyed > 1 or reason is Stop.PRESSURE
        if (token, force) not in self._stopped:
            self._stopped.add((token, force))
            self._placer.stop(token, reason, force)

    def _propose(self, capacity: Capacity) -> None:
        """The runs take turns, the one that has had the fewest first."""
        runs = self._active()
        while runs:
            books = min(runs, key=lambda candidate: self._turns[candidate.key])
            if not self._scheduler.has_room(books.share, capacity):
                return
            if books.halted or (proposal := books.plan.propose()) is None:
                runs.remove(books)
                continue
            trial, fold = proposal
            self._turns[books.key] += 1
            alone = books.trials[trial].job(fold).terms.alone
            self._scheduler.submit(Request(JobKey(books.key, trial, fold), books.share, alone))

    def _commit(self, books: Books) -> None:
        """A run that cannot write stops. What its children have committed is adopted on resume."""
        if books.broken:
            return
        try:
            books.commit()
        except StoreError as error:
            books.broken = True
            books.halt(str(error).rstrip("."), interrupt=True)

    def _tell_progress(self) -> None:
        runs = self._runs.values()
        done = sum(books.done for books in runs)
        self._observer.progress(done, done + self._scheduler.load + sum(b.plan.jobs_left() for b in runs))
        if self._scheduler.short_of_memory and not self._told_of_memory:
            self._told_of_memory = True
            self._observer.note("Memory is short, so fewer jobs run at once.")

    def _handle(self, event: Event) -> None:
        flight = self._flights[event.token]
        match event:
            case Started():
                flight.started(event)
            case Output():
                self._observer.output(flight.key, event.lines)
            case Usage():
                self._scheduler.used(flight.key, event.memory)
                self._observer.usage(flight.key, event.memory)
            case Warned():
                flight.warned(event.kind, event.message)
            case Reported():
                if prune := flight.reported(event):
                    self._commit(flight.books)
                if event.waits:
                    self._launcher.answer(event.token, prune)
            case Ended():
                self._ended(flight, event)

    def _ended(self, flight: Flight, event: Ended) -> None:
        del self._flights[event.token]
        self._stopped -= {(event.token, True), (event.token, False)}
        finished = event.ending.returned is not None and event.ending.returned.how == "returned"
        flight.attempt.had_company = self._scheduler.ended(flight.key, event.ending.peak_memory, finished)
        retry = flight.ended(event.ending)
        self._placer.ended(flight)
        if retry:
            due = time.monotonic() + retry.delay if retry.delay else 0.0
            self._scheduler.submit(
                Request(flight.key, flight.books.share, retry.terms.alone, due, urgent=True)
            )
