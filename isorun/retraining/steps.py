"""How a model's retraining waits for its runs without holding up the other models.

Each stage is a generator. It yields open runs, and is resumed with their results once they have ended.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, ExitStack
from typing import TypeVar

from isorun.results.result import RunResult
from isorun.supervisor.run_state import RunState

_Value = TypeVar("_Value")
Steps = Generator[list[RunState], list[RunResult], _Value]


def run_together(openers: Iterable[AbstractContextManager[RunState]]) -> Steps[list[RunResult]]:
    with ExitStack() as stack:
        return (yield [stack.enter_context(opener) for opener in openers])
