"""The backend behind `isorun.joblib_backend()`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import joblib
from joblib._parallel_backends import FallbackToBackend, SequentialBackend, ThreadingBackend

from isorun.core.records import Outcome
from isorun.errors import CallError
from isorun.isolation.executor import BackgroundPool, initialized
from isorun.isolation.payloads import Task
from isorun.pickling import send
from isorun.pickling.live import settings


class IsorunBackend(joblib.ParallelBackendBase):
    """What a `with` block installs. Each `Parallel` in the block then changes to a backend of its own."""

    supports_retrieve_callback = True
    default_n_jobs = -1

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._options = options

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        n_jobs = self._options.get("jobs") or n_jobs or self.default_n_jobs
        return n_jobs if n_jobs > 0 else max(1, int(joblib.cpu_count()) + 1 + n_jobs)

    def configure(
        self, n_jobs: int = 1, parallel: Any = None, prefer: str | None = None, **given: Any
    ) -> int:
        if prefer == "threads":
            # The tasks are said to be small, as the trees of a random forest are.
            fallback = SequentialBackend if n_jobs == 1 else ThreadingBackend
            raise FallbackToBackend(fallback(nesting_level=self.nesting_level))
        jobs = {} if n_jobs == -1 else {"jobs": self.effective_n_jobs(n_jobs)}
        raise FallbackToBackend(_ParallelBackend({**jobs, **self._options}, self.nesting_level, given))


class _ParallelBackend(joblib.ParallelBackendBase):
    """Serves one `Parallel`, so that its failure stops only its own tasks."""

    supports_retrieve_callback = True

    def __init__(
        self, options: Mapping[str, Any], nesting_level: int | None, given: Mapping[str, Any]
    ) -> None:
        """`given` are the keywords of `Parallel` for its backend."""
        super().__init__(nesting_level=nesting_level)
        self._options = options
        self._initializer = given.get("initializer"), tuple(given.get("initargs", ()))
        self._state: settings.State | None = None
        self._background: BackgroundPool | None = None

    def start_call(self) -> None:
        """Later tasks are submitted from another thread, which lacks the settings of the caller's."""
        self._state = settings.capture()

    def _open(self) -> BackgroundPool:
        self._background = self._background or BackgroundPool("joblib", self._options)
        return self._background

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """Never 1, at which joblib would run the tasks in the caller. The pool keeps to the true number."""
        return max(2, self._open().pool.jobs)

    def submit(self, func: Any, callback: Callable[[Any], object] | None = None) -> Future[Any]:
        """`func` is joblib's batch of calls, which holds one unless `batch_size` was given."""
        future: Future[Any]
        try:
            function, arguments, keywords = func.items[0]
            named = send.named_parts(getattr(function, "function", function), arguments, keywords)
            future = self._open().submit(
                initialized(Task(func, (), {}, named, state=self._state), *self._initializer)
            )
        except Exception as error:
            # joblib also submits from its callbacks, where an exception would be lost.
            future = Future()
            future.set_exception(error)
        if callback:
            future.add_done_callback(lambda done: callback((done, func)))
        return future

    apply_async = submit  # Its name before joblib 1.5.

    def retrieve_result_callback(self, out: tuple[Future[Any], Any]) -> Any:
        future, batch = out
        try:
            return future.result()
        except CallError as error:
            is_fit = len(batch) == 1 and getattr(batch.items[0][0], "__name__", None) == "_fit_and_score"
            if not is_fit or error.outcome in (Outcome.INTERRUPTED, Outcome.LOST, Outcome.EXCEPTION):
                raise
            from isorun.isolation import failed_fit

            return [failed_fit.score(error, *batch.items[0])]

    def abort_everything(self, ensure_ready: bool = True) -> None:
        if self._background:
            self._background.pool.interrupt()
        self.terminate()

    def terminate(self) -> None:
        background, self._background = self._background, None
        if background:
            background.pool.close()
            background.wait()
