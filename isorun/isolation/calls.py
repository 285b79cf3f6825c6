"""One call of a pool, from its submission to its result."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from isorun.core.protocol import MAX_LINE
from isorun.core.records import Attempt, Params
from isorun.isolation import call_result
from isorun.isolation.payloads import Payload

# A signal that another thread receives does not end a wait, so waits are short.
_SIGNAL_POLL = 0.1


class Inbox:
    """Work that the supervisor's thread must not do, since it may block or run the user's code.

    That is printing, unpickling results, futures' callbacks and the children's requests. The thread
    that owns the inbox does it, in order.
    """

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def __len__(self) -> int:
        return self._work.qsize()

    def put(self, function: Callable[..., object], *arguments: Any) -> None:
        self._work.put(partial(function, *arguments))

    def wake(self) -> None:
        """Make `work_until` check its condition."""
        self._work.put(lambda: None)

    def work_until(self, done: Callable[[], object]) -> None:
        while not done():
            try:
                work = self._work.get(timeout=_SIGNAL_POLL)
            except queue.Empty:
                continue
            work()
            del work  # It may hold a large result.


class Call:
    """The plan calls these methods in the supervisor's thread. Each passes its work on to `inbox`."""

    def __init__(
        self,
        name: str,
        payload: Payload,
        spec_fields: dict[str, Any],
        inbox: Inbox,
        clean_up: Callable[[int | None], None],
    ) -> None:
        """`clean_up` gets the number of the call's trial, if it ran, once its files have been read."""
        self.name, self.spec_fields, self.inbox = name, spec_fields, inbox
        self._payload, self._clean_up, self.console = payload, clean_up, payload.console
        self._requests: Inbox | None = None
        self.future: Future[Any] = Future()
        # What the run's ledger says of it, and what goes in front of each line of its output.
        self.params: Params = {"function": name}
        self.prefix = ""
        # Its last attempt, once it has ended. None if the pool stopped first.
        self.attempt: Attempt | None = None

    def begin(self) -> bool:
        """Return False if it was cancelled."""
        if not (running := self.future.set_running_or_notify_cancel()):
            self.inbox.put(self._clean_up, None)
        return running

    def asked(self, request: str, answer: Callable[[Any], None]) -> None:
        objects = self._payload.objects
        if objects.may_block and self._requests is None:
            # Waiting for a lock or a queue must hold up no other call, and a lock belongs to one thread.
            self._requests = Inbox()
            threading.Thread(target=self._requests.work_until, args=[self.future.done], daemon=True).start()
        inbox = self.inbox if self._requests is None else self._requests
        inbox.put(lambda: answer(objects.serve(request, MAX_LINE - 100)))

    def ended(self, trial: int, attempt: Attempt, folder: str) -> None:
        self.inbox.put(self._deliver, trial, attempt, Path(folder))

    def abandon(self, error: BaseException) -> None:
        self.inbox.put(self.future.set_exception, error)

    def _deliver(self, trial: int, attempt: Attempt, folder: Path) -> None:
        self.attempt = attempt
        settle: Callable[[], None]
        try:
            settle = partial(
                self.future.set_result, call_result.read(attempt, folder, self.name, self._payload)
            )
        except BaseException as error:  # Loading a value can run any code, and that can exit.
            settle = partial(self.future.set_exception, error.with_traceback(None))
        self._clean_up(trial)
        settle()
