"""`isorun.isolate(study)`: the study's own `optimize`, with each objective in a fresh process."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import optuna
from optuna.trial import TrialState

from isorun.api import session
from isorun.core.records import Outcome
from isorun.errors import CallError
from isorun.isolation import call_result, in_child
from isorun.isolation.calls import Inbox
from isorun.isolation.effects import LostChangeError
from isorun.isolation.forwarding import Forwarding
from isorun.isolation.payloads import Changes, Task
from isorun.isolation.pool import Pool
from isorun.pickling import send
from isorun.pickling.live import settings
from isorun.supervisor.interrupts import Interrupts

_Callback = Callable[[optuna.Study, optuna.trial.FrozenTrial], None]


class TrialProcessError(CallError):
    """A trial's process crashed, hung or ran out of memory. The trial fails, and the study goes on."""


class IsolatedStudy(Forwarding):
    def optimize(
        self,
        func: Callable[[optuna.Trial], Any],
        n_trials: int | None = None,
        timeout: float | None = None,
        n_jobs: int | None = None,
        catch: Iterable[type[Exception]] | type[Exception] = (),
        callbacks: Iterable[_Callback] | None = None,
        gc_after_trial: bool = False,
        show_progress_bar: bool = False,
    ) -> None:
        """As `Study.optimize`. `n_jobs` counts processes, and `isolate`'s `jobs` wins over it."""
        study, callbacks = self._wrapped, list(callbacks or [])
        options = {**({"jobs": n_jobs} if n_jobs and n_jobs > 0 else {}), **self._options}
        every_core = n_jobs == -1 and not _is_bound_to_one_thread(study)
        most_jobs = min(n_trials or sys.maxsize, os.cpu_count() or 1) if every_core else 1
        with Pool("study", options, most_jobs) as pool:
            objective = _Objective(study, func, pool)
            pool.check(objective.task(None))
            caught = (*(catch if isinstance(catch, Iterable) else [catch]), TrialProcessError)

            def optimize(interrupts: Interrupts) -> None:
                interrupts.wake = pool.interrupt
                arguments = (n_trials, timeout, pool.jobs, caught, _one_at_a_time(callbacks))
                study.optimize(objective, *arguments, gc_after_trial, show_progress_bar)

            try:
                # With several jobs Optuna waits for its threads, which Ctrl-C does not reach by itself.
                session.interruptibly(optimize) if pool.jobs > 1 else optimize(Interrupts())
            except BaseException:
                objective.fail_running_trials()
                raise
            if objective.pool_error:
                raise objective.pool_error
            # Optuna never looks at how the last of its parallel trials ended.
            for error in (error for error in objective.errors if not isinstance(error, caught)):
                raise error


class _Objective:
    """What Optuna calls, in the caller. It waits for a child, and carries out that child's requests."""

    def __init__(self, study: optuna.Study, function: Callable[..., Any], pool: Pool) -> None:
        self._study, self._function, self._pool = study, function, pool
        # Optuna's threads lack the settings that libraries keep for each thread.
        self._state = settings.capture() if pool.jobs > 1 else None
        self.errors: list[BaseException] = []
        self._named = send.named_parts(function, (), {})
        self._named += [
            (f"objective.{name}", value) for name, value in getattr(function, "__dict__", {}).items()
        ]
        self._numbers: set[int] = set()
        self._idle_since: datetime | None = datetime.now()
        # Why no more trials can run, such as Ctrl-C. It ends the search even if `catch` names its class.
        self.pool_error: BaseException | None = None

    def task(self, trial: optuna.Trial | None) -> Task:
        study = self._study
        own = {id(part) for part in (trial, study, study.sampler, study.pruner, study._storage) if part}
        return Task(
            in_child.run_objective,
            (self._function, trial),
            {},
            self._named,
            Changes.COME_BACK if self._pool.jobs == 1 else Changes.REFUSED,
            stays=lambda thing: id(thing) in own,
            state=self._state,
        )

    def __call__(self, trial: optuna.Trial) -> Any:
        self._numbers.add(trial.number)
        self._idle_since, inbox, label = None, Inbox(), f"trial {trial.number}"
        try:
            call = self._pool.submit(self.task(trial), inbox, label)
        except Exception as refusal:
            self._stop(refusal)
            raise
        inbox.work_until(call.future.done)
        self._idle_since, attempt = datetime.now(), call.attempt
        error = call.future.exception()
        if attempt is None or isinstance(error, LostChangeError):
            self._stop(error)
        if attempt is None or attempt.outcome in (Outcome.SUCCEEDED, Outcome.PRUNED, Outcome.EXCEPTION):
            self.errors += (
                [error] if error and not isinstance(error, optuna.TrialPruned) and self._state else []
            )
            return call.future.result()
        message = call_result.describe_failure(attempt, label)
        trial.set_user_attr("isorun_outcome", str(attempt.outcome))
        trial.set_user_attr("isorun_message", message)
        raise TrialProcessError(message, str(attempt.outcome)) from error and error.__cause__

    def _stop(self, error: BaseException | None) -> None:
        self.pool_error = self.pool_error or error
        self._study.stop()

    def fail_running_trials(self) -> None:
        """Optuna fails a trial only if Ctrl-C comes while its objective runs, not just before or after."""
        running = self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        since = self._idle_since if self._pool.jobs == 1 else None
        unseen = [t.number for t in running if since and not t.params and (t.datetime_start or since) > since]
        # Of several, some would belong to other processes that share the storage.
        ours = self._numbers | set(unseen if len(unseen) == 1 else [])
        for trial in (trial for trial in running if trial.number in ours):
            self._study._storage.set_trial_state_values(trial._trial_id, TrialState.FAIL)


def _is_bound_to_one_thread(study: optuna.Study) -> bool:
    """An SQLite database in memory is visible only to the thread that made it."""
    url = getattr(getattr(study._storage, "_backend", study._storage), "url", "")
    return url in ("sqlite://", "sqlite:///:memory:")


def _one_at_a_time(callbacks: list[_Callback]) -> list[_Callback]:
    """Callbacks that were written for a plain `optimize` do not expect to overlap."""
    lock = threading.Lock()

    def call_all(study: optuna.Study, trial: optuna.trial.FrozenTrial) -> None:
        with lock:
            for callback in callbacks:
                callback(study, trial)

    return [call_all] if callbacks else []
