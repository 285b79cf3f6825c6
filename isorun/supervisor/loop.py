"""The loop: propose, schedule, commit, act, wait."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

from isorun.core import questions
from isorun.core.messages import Reply
from isorun.core.observer import Observer
from isorun.core.protocol import Ending, Stop
from isorun.core.records import FINAL, Capacity, JobKey, RunStatus, Status
from isorun.errors import StoreError
from isorun.launch.base import Asked, Ended, Event, Launcher, Output, Reported, Started, Usage, Warned
from isorun.policy.scheduler import Evict, Request, Scheduler
from isorun.supervisor import stop_requests
from isorun.supervisor.attempt import RunningAttempt
from isorun.supervisor.device_placement import Placer
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.run_state import RunState

_LONGEST_WAIT = 1.0
# How often to look for requests from `isorun stop`.
_LOOK_EVERY = 0.2

Refill = Callable[[list[RunState]], list[RunState]]


class Supervisor:
    """Drives one or more runs, which share the launcher and one scheduler, until all have ended."""

    def __init__(
        self, runs: list[RunState], launcher: Launcher, observer: Observer, interrupts: Interrupts
    ) -> None:
        self._runs = {run.key: run for run in runs}
        self._launcher, self._observer, self._interrupts = launcher, observer, interrupts
        budgets = [run.settings.total_memory for run in runs if run.settings.total_memory]
        self._scheduler = Scheduler(min(budgets, default=None))
        self._placer = Placer(runs, launcher)
        self._running: dict[str, RunningAttempt] = {}
        self._turns: Counter[str] = Counter()
        self._stopped: set[tuple[str, bool]] = set()
        # Answers that wait for the next commit, by attempt. Other threads may add to them.
        self._answers: deque[tuple[str, Any]] = deque()
        # The attempts that have ended, and keep their slots until their inputs have been looked at.
        self._examined: deque[tuple[Ended, Future[Any]]] = deque()
        self._examiner = ThreadPoolExecutor(1, "isorun-inputs")
        self._interrupts_seen = 0
        # The jobs of the runs that have been handed to `refill`.
        self._done_earlier = 0
        self._told_of_memory = False
        self._next_look = 0.0

    def run(self, refill: Refill | None = None) -> list[RunState]:
        """Return the runs that `refill` was not given. It gets each run as it ends, and may return more."""
        self._interrupts.wake = self._launcher.wake
        with closing(self._placer), self._examiner:
            self._drive(refill)
        for run in self._runs.values():
            self._end(run)
        return list(self._runs.values())

    def _end(self, run: RunState) -> None:
        run.reopen_lost_jobs()
        run.set_status(self._final_status(run))
        self._commit(run, last=True)

    def _replace_ended(self, refill: Refill) -> bool:
        """Return whether any run had ended."""
        idle = (run for run in self._runs.values() if not self._scheduler.has_jobs_of(run.key))
        ended = [run for run in idle if run.halted or not (run.plan.jobs_left() or run.plan.open_ended)]
        for run in ended:
            self._end(run)
            self._placer.remove(run)
            self._scheduler.forget(run.key)
            self._done_earlier += run.done
            del self._runs[run.key], self._turns[run.key]
        if ended:
            self._placer.add(added := refill(ended))
            self._runs |= {run.key: run for run in added}
        return bool(ended)

    def _drive(self, refill: Refill | None) -> None:
        while True:
            self._turn()
            if refill and not self._interrupts_seen and self._replace_ended(refill):
                continue
            if not self._scheduler.load and not any(
                run.plan.jobs_left() or run.plan.open_ended for run in self._active()
            ):
                break
            due = self._scheduler.next_due
            timeout = _LONGEST_WAIT if due is None else min(_LONGEST_WAIT, max(0, due - time.monotonic()))
            for event in self._placer.wait(timeout):
                self._handle(event)
            self._end_examined()

    def _active(self) -> list[RunState]:
        return [] if self._interrupts_seen else [run for run in self._runs.values() if not run.halted]

    def _final_status(self, run: RunState) -> RunStatus:
        if run.halted:
            return RunStatus.STOPPED
        unfinished = run.plan.jobs_left() or run.done < sum(len(trial.jobs) for trial in run.trials)
        asked = (job for trial in run.trials for job in trial.jobs if job.fold in run.only_folds)
        if unfinished and run.only_folds and all(job.status in FINAL for job in asked):
            return RunStatus.PARTIAL
        return RunStatus.INTERRUPTED if unfinished else RunStatus.COMPLETE

    def _turn(self) -> None:
        if self._interrupts.count > self._interrupts_seen:
            self._interrupts_seen = self._interrupts.count
            self._observer.note(
                "Forcing." if self._interrupts_seen > 1 else "Stopping; a second Ctrl-C forces."
            )
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_EVERY
            for run in self._runs.values():
                stop_requests.obey(run)
        for run in self._active():
            run.plan.tick()
        stops = self._jobs_to_stop()
        left = sum(run.plan.jobs_left() for run in self._active())
        capacity = self._launcher.capacity(self._scheduler.load + left)
        self._propose(capacity)
        stops += self._jobs_to_stop()
        starts = []
        for command in self._scheduler.step(capacity, time.monotonic(), self._placer.reserve):
            if isinstance(command, Evict):
                stops += [
                    (running, Stop.PRESSURE)
                    for running in self._running.values()
                    if running.key == command.job
                ]
            else:
                starts.append(RunningAttempt(self._runs[command.job.run], command.job, capacity.memory_total))
                self._placer.place(starts[-1])
        for run in self._runs.values():
            self._commit(run)
        self._send_answers()
        for running in starts:
            self._running[running.attempt.token] = running
            if running.run.broken:
                self._handle(
                    Ended(running.attempt.token, Ending(running.attempt.token, stopped=Stop.INTERRUPTED))
                )
                self._launcher.wake()
            else:
                self._placer.start(running.run.plan.spec_for(running.trial, running.spec()))
        for running, reason in stops:
            self._stop(running.attempt.token, reason)
        self._tell_progress()

    def _jobs_to_stop(self) -> list[tuple[RunningAttempt, Stop]]:
        """Unqueue the jobs of closed trials and stopped runs, and return their running attempts."""
        stops = []
        for key, run in self._runs.items():
            if self._interrupts_seen or run.halted:
                self._scheduler.withdraw(key)
            for trial in run.closed:
                self._scheduler.withdraw(key, trial)
                started = (job for job in run.trials[trial].jobs if job.status is Status.RUNNING)
                stops += [(self._running[job.attempts[-1].token], Stop.PRUNED) for job in started]
            run.closed.clear()
            if self._interrupts_seen or run.interrupt:
                stops += [
                    (running, Stop.INTERRUPTED) for running in self._running.values() if running.run is run
                ]
        return stops

    def _stop(self, token: str, reason: Stop) -> None:
        force = self._interrupts_seen > 1 or reason is Stop.PRESSURE
        if (token, force) not in self._stopped:
            self._stopped.add((token, force))
            self._placer.stop(token, reason, force)

    def _propose(self, capacity: Capacity) -> None:
        """Fill the free slots. The run that has started the fewest jobs goes first."""
        runs = self._active()
        while runs:
            run = min(runs, key=lambda candidate: self._turns[candidate.key])
            if not self._scheduler.has_capacity(run.share, capacity):
                return
            if run.halted or (proposal := run.plan.propose()) is None:
                runs.remove(run)
                continue
            trial, fold = proposal
            self._turns[run.key] += 1
            alone = run.trials[trial].job(fold).terms.alone
            self._scheduler.submit(Request(JobKey(run.key, trial, fold), run.share, alone))

    def _commit(self, run: RunState, last: bool = False) -> None:
        """Write the ledger, or stop the run if that fails. A resume picks up jobs that finished since."""
        if run.broken:
            return
        try:
            run.commit()
            if last:
                run.ledger.check_stored()
        except StoreError as error:
            run.broken = True
            run.halt(str(error).rstrip("."), interrupt=True)
            run.set_status(RunStatus.STOPPED)

    def _answer(self, token: str, answer: Any) -> None:
        self._answers.append((token, answer))
        self._launcher.wake()

    def _send_answers(self) -> None:
        while self._answers:
            token, answer = self._answers.popleft()
            if token in self._running and not self._running[token].run.broken:
                self._launcher.reply(token, Reply(answer))

    def _tell_progress(self) -> None:
        runs = self._runs.values()
        done = self._done_earlier + sum(run.done for run in runs)
        self._observer.progress(done, done + self._scheduler.load + sum(b.plan.jobs_left() for b in runs))
        if self._scheduler.short_of_memory and not self._told_of_memory:
            self._told_of_memory = True
            self._observer.note("Memory is short, so fewer jobs run at once.")

    def _handle(self, event: Event) -> None:
        running = self._running[event.token]
        match event:
            case Started():
                running.started(event)
            case Output():
                self._observer.output(running.key, event.lines)
            case Usage():
                self._scheduler.used(running.key, event.memory)
                self._observer.usage(running.key, event.memory)
                running.used(event.memory)
            case Warned():
                running.warned(event.kind, event.message)
            case Reported():
                if prune := running.reported(event):
                    self._commit(running.run)
                if event.waits:
                    self._launcher.reply(event.token, Reply(prune, Stop.PRUNED if prune else None))
            case Asked():
                question = questions.decode(event.question)
                running.run.plan.asked(running.trial, question, partial(self._answer, event.token))
            case Ended():
                review = running.run.files.examine(running.trial, running.job, event.ending, self._examiner)
                self._examined.append((event, review))
                if not review.done():
                    review.add_done_callback(lambda _: self._launcher.wake())
                self._end_examined()

    def _end_examined(self) -> None:
        while self._examined and self._examined[0][1].done():
            event, _ = self._examined.popleft()
            self._ended(self._running[event.token], event)

    def _ended(self, running: RunningAttempt, event: Ended) -> None:
        del self._running[event.token]
        self._stopped -= {(event.token, True), (event.token, False)}
        finished = event.ending.returned is not None and event.ending.returned.how == "returned"
        running.attempt.had_company = self._scheduler.ended(running.key, event.ending.peak_memory, finished)
        retry = running.ended(event.ending)
        self._placer.ended(running)
        if running.attempt.out_of_processes:
            self._scheduler.limit_to_running()
        if retry:
            due = time.monotonic() + retry.delay if retry.delay else 0.0
            self._scheduler.submit(
                Request(running.key, running.run.share, retry.terms.alone, due, urgent=True)
            )
