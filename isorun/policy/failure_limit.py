"""Tells a general fault, which should stop a run, from the failures of single configurations."""

from __future__ import annotations

from isorun.core.records import OUT_OF_MEMORY, Attempt, Outcome
from isorun.core.text import plural

_BEFORE_ANY_SUCCESS = 6
_AFTER_A_SUCCESS = 12
_TRIALS = 3


class Breaker:
    def __init__(self, max_failures: int | None, proven: bool) -> None:
        """`proven` says that a job of this run has succeeded before."""
        self._max_failures = max_failures
        self._proven = proven
        self._failures = 0
        self._streak = 0
        self._trials: set[int] = set()

    def succeeded(self) -> None:
        self._proven = True
        self._streak = 0
        self._trials.clear()

    def pruned(self) -> None:
        """A job that trained until it was pruned ends a streak, once others have run to the end."""
        if self._proven:
            self.succeeded()

    def failed(self, trial: int, attempt: Attempt, trials: int) -> str | None:
        """Why to stop, if a job of a run with `trials` trials in all has failed for good."""
        if attempt.outcome in OUT_OF_MEMORY:
            return None
        self._failures += 1
        if self._max_failures is not None:
            reached = self._failures >= self._max_failures > 0
            return f"{plural(self._failures, 'job')} failed, which is --max-failures" if reached else None
        if attempt.outcome is Outcome.DIVERGED and self._proven:
            return None
        self._streak += 1
        self._trials.add(trial)
        limit = _AFTER_A_SUCCESS if self._proven else 1 if attempt.fatal else _BEFORE_ANY_SUCCESS
        if self._streak >= limit and len(self._trials) >= min(_TRIALS, trials):
            if attempt.fatal:
                return "the other jobs would fail in the same way"
            return f"{self._streak} jobs in a row failed, which looks like a general fault"
        return None
