"""The process that sends a run to MLflow.

Its standard input gives the URI, and closes when the run is over or isorun has died. It then sends what is
left, and exits with 0 if MLflow has everything. Each failure is a line on standard output.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from isorun.core.text import one_line
from isorun.core.uris import without_password
from isorun.errors import StoreError
from isorun.export.mlflow.mirror import Mirror
from isorun.store.folders import RunFolder
from isorun.system.lock import Lock

_INTERVAL = 1.0
_LONGEST_PAUSE = 30.0
# How long it may live on after isorun, should that have been killed.
_DEADLINE = 40


def main() -> None:
    folder, uri = RunFolder(Path(sys.argv[1])), json.loads(sys.stdin.readline())
    # MLflow prints links to its runs, which must not be taken for failures.
    failures, sys.stdout = sys.stdout, sys.stderr
    over = threading.Event()

    def wait_for_the_end() -> None:
        if not sys.stdin.read():
            signal.alarm(_DEADLINE)
        over.set()

    threading.Thread(target=wait_for_the_end, daemon=True).start()
    mirror, pause = None, _INTERVAL
    while True:
        last = over.is_set()
        try:
            with ExitStack() as stack:
                if mirror is None:
                    from mlflow import MlflowClient

                    mirror = Mirror(MlflowClient(uri), folder)
                # Two senders at once would each create the same MLflow runs.
                with suppress(StoreError):
                    stack.enter_context(Lock(folder.path / "mlflow.lock", "Its MLflow copy"))
                mirror.send_changes()
            pause = _INTERVAL
        except Exception as error:
            # Start again from what the server says it has, as a request may have been half carried out.
            mirror, pause = None, min(_LONGEST_PAUSE, 2 * pause)
            with suppress(OSError):
                print(_reason(error), file=failures, flush=True)
            last = over.is_set()
        if last:
            os._exit(mirror is None)
        over.wait(pause)


def _reason(error: BaseException) -> str:
    """The innermost network error says more than the layers that MLflow wraps around it."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, TimeoutError | ConnectionError):
            return cause.strerror or "the server does not answer"
        cause = cause.__cause__ or cause.__context__
    return one_line(without_password(str(error)), 300) or type(error).__name__
