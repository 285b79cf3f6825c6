"""Requests to stop. The first stops cleanly, and the second forces."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from isorun.system.signals import TERMINATING


class Interrupts:
    def __init__(self) -> None:
        self.count = 0
        self.signal: int | None = None
        self.wake: Callable[[], None] = lambda: None

    @property
    def exit_code(self) -> int:
        return 130 if self.signal == signal.SIGINT else 143

    def request(self, number: int = signal.SIGINT) -> None:
        """Safe in a signal handler and in another thread."""
        self.count += 1
        self.signal = self.signal or number
        self.wake()

    @contextmanager
    def from_signals(self) -> Iterator[Interrupts]:
        """Take over the process's signals, for a command line. Under nohup a hang-up stays ignored."""
        numbers = [signal.SIGINT, *TERMINATING]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, lambda caught, _: self.request(caught)) for number in numbers}
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
