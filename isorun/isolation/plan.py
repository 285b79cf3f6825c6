"""An open-ended plan: each call that arrives in its inbox becomes a trial of one job."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from isorun.core.protocol import Spec
from isorun.core.questions import CallerRequest, Question
from isorun.core.records import JobRecord, TrialRecord
from isorun.isolation.calls import Call
from isorun.plans.base import Plan, PlanContext


class CallPlan(Plan):
    """`add` and `close` are for any thread. The rest runs in the supervisor's."""

    def __init__(self, run: PlanContext) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._waiting: deque[Call] = deque()
        # By trial number.
        self.running: dict[int, Call] = {}
        self.open_ended = True

    def add(self, call: Call) -> bool:
        """Return False if the plan is closed."""
        with self._lock:
            if self.open_ended:
                self._waiting.append(call)
            return self.open_ended

    def close(self) -> list[Call]:
        """Take no more calls. Return those that have not started, which still will."""
        with self._lock:
            self.open_ended = False
            return list(self._waiting)

    def propose(self) -> tuple[int, int | None] | None:
        while self._waiting:
            with self._lock:
                call = self._waiting.popleft()
            if call.begin():
                trial = self._run.add_trial(call.params)
                self.running[trial.number] = call
                return trial.number, None
        return None

    def jobs_left(self) -> int:
        return len(self._waiting)

    def trials_planned(self) -> int:
        return len(self._run.trials) + len(self._waiting)

    def spec_for(self, trial: TrialRecord, spec: Spec) -> Spec:
        return replace(spec, **self.running[trial.number].spec_fields)

    def asked(self, trial: TrialRecord, question: Question, answer: Callable[[Any], None]) -> None:
        assert isinstance(question, CallerRequest)
        self.running[trial.number].asked(question.pickled, answer)

    def ended(self, trial: TrialRecord, job: JobRecord) -> None:
        attempt = job.attempts[-1]
        folder = self._run.folder.attempt(trial.number, None, attempt.number)
        self.running.pop(trial.number).ended(trial.number, attempt, folder)

    def abandon(self, error: Callable[[], BaseException]) -> None:
        """The supervisor has stopped: fail every call that has not ended."""
        for call in [*self.running.values(), *filter(Call.begin, self.close())]:
            call.abandon(error())
        self.running.clear()
        self._waiting.clear()
