"""Stops a run when its failures look like one general fault, and not like a few bad configurations."""

from __future__ import annotations

from isorun.core.records import OUT_OF_MEMORY, Attempt, Outcome
from isorun.core.text import plural

_BEFORE_ANY_SUCCESS = 6
_AFTER_A_SUCCESS = 12
_TRIALS = 3


class FailureLimit:
    def __init__(self, max_failures: int | None, any_succeeded: bool) -> None:
        self._max_failures = max_failures
        self._any_succeeded = any_succeeded
        self._failures = 0
        self._streak = 0
        self._trials: set[int] = set()

    def succeeded(self) -> None:
        self._any_succeeded = True
        self._streak = 0
        self._trials.clear()

    def pruned(self) -> None:
        """Count a pruned job as a success, if some job has shown that the worker can finish."""
        if self._any_succeeded:
            self.succeeded()

    def failed(self, trial: int, attempt: Attempt, trials: int) -> str | None:
        """Record a job's final failure, and return why to stop, if at all. The run plans `trials` trials."""
        if attempt.outcome in OUT_OF_MEMORY:
            return None
        self._failures += 1
        if self._max_failures is not None:
            reached = self._failures >= self._max_failures > 0
            return f"{plural(self._failures, 'job')} failed, which is --max-failures" if reached else None
        if attempt.outcome is Outcome.DIVERGED and self._any_succeeded:
            return None
        self._streak += 1
        self._trials.add(trial)
        limit = _AFTER_A_SUCCESS if self._any_succeeded else 1 if attempt.fatal else _BEFORE_ANY_SUCCESS
        if self._streak >= limit and len(self._trials) >= min(_TRIALS, trials):
            if attempt.fatal:
                return "the other jobs would fail in the same way"
            return f"{self._streak} jobs in a row failed, which looks like a general fault"
        return None
