"""A run that takes function calls while it is open, and gives each a fresh process."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from isorun.api import session
from isorun.api.keywords import as_keywords
from isorun.config.options import OPERATING, parse_options, suggestion, text
from isorun.config.request import RunRequest
from isorun.core.records import Outcome
from isorun.core.settings import Settings
from isorun.core.spelling import in_python_terms
from isorun.errors import CallError, UsageError
from isorun.isolation import console
from isorun.isolation.calls import Call, Inbox
from isorun.isolation.output import PoolOutput, tell
from isorun.isolation.payloads import Changes, Payload, Payloads, Task
from isorun.isolation.plan import CallPlan
from isorun.pickling.live import streams
from isorun.runs import backend
from isorun.runs import open as runs
from isorun.store import files
from isorun.store.folders import Store, check_name
from isorun.supervisor.interrupts import Interrupts

_MANY = 10_000
# A function may have effects of its own, so a killed call is repeated only on request.
_DEFAULTS: dict[str, Any] = {"mode": "run", "task": "pooled_call", "retries": 0, "max_failures": 0}
_OWN_KEYWORDS = ("name", "store", "quiet")


def check_options(options: Mapping[str, Any], caller: str) -> dict[str, Any]:
    """Return the options that were given, parsed. `caller` is the function that took them."""
    known = [*OPERATING, "seed", *_OWN_KEYWORDS]
    for key in (key for key in options if key not in known):
        raise UsageError(f"isorun.{caller} has no option {key[:60]!r}. {suggestion(key, known)}")
    own = {key: options[key] for key in _OWN_KEYWORDS if options.get(key) is not None}
    for key in own.keys() - {"quiet"}:
        try:
            own[key] = text(own[key])
        except ValueError:
            raise UsageError(f"{key} must be text, and cannot be {own[key]!r:.60}.") from None
    check_name(own.get("name", "run"))
    with in_python_terms():
        return own | parse_options({k: v for k, v in options.items() if k not in _OWN_KEYWORDS}, os.getcwd())


class Pool:
    """Its supervisor runs in a thread until `close`. As a context manager it also removes its files."""

    def __init__(self, kind: str, options: Mapping[str, Any], most_jobs: int = _MANY) -> None:
        """`options` come from `check_options`. Unless they set `jobs`, at most `most_jobs` run at once."""
        self._quiet = bool(options.get("quiet"))
        self._seed: int | None = options.get("seed")
        self._keeps_logs = "name" in options or "store" in options
        self._numbers = itertools.count()
        self._interrupts, self._stopped = Interrupts(), threading.Event()
        self._output = PoolOutput(self._quiet)
        self._failure: BaseException | None = None
        self._on_stopped: Callable[[], object] = lambda: None
        with in_python_terms(), ExitStack() as stack:
            scratch = stack.enter_context(session.scratch())
            request = self._request(kind, options, most_jobs, scratch)
            self._run = stack.enter_context(runs.open_run(request, self._output, CallPlan))
            self._resources = stack.pop_all()
        self.payloads = Payloads(scratch, self._run.settings, seeded=self._seed is not None)
        self._plan = cast(CallPlan, self._run.plan)
        self._output.running = self._plan.running
        self.jobs = backend.jobs_at_once(self._run.settings) or min(most_jobs, os.cpu_count() or 1)
        if self._keeps_logs and not options.get("quiet"):
            tell(f"The logs are kept in {self._run.folder.path}.")
        threading.Thread(target=self._supervise, name="isorun-supervisor", daemon=True).start()

    def _request(self, kind: str, options: Mapping[str, Any], most_jobs: int, scratch: Path) -> RunRequest:
        given = _DEFAULTS | {key: value for key, value in options.items() if key not in _OWN_KEYWORDS}
        fitted = backend.fit(Settings(**given), given.get("jobs", most_jobs))
        if "jobs" not in given and most_jobs < (backend.jobs_at_once(fitted) or _MANY):
            given["jobs"] = most_jobs
        given |= {"threads": fitted.threads, "cwd": os.getcwd()}
        store, stem = options.get("store") if self._keeps_logs else str(scratch), options.get("name", kind)
        names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
        return RunRequest(
            given, next(name for name in names if not Store(store).folder(name).path.exists()), store
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            (self.interrupt if kind else self.close)()
            self.wait()
        finally:
            self.payloads.close()
            if self._stopped.is_set():
                self._resources.close()

    def check(self, task: Task) -> None:
        """Raise UsageError if the task cannot be sent to a child."""
        self.payloads.remove(self.payloads.write(task))

    def submit(self, task: Task | Payload, inbox: Inbox, label: str | None = None) -> Call:
        """Queue a call. Its output, requests and result need a thread that works through `inbox`.

        `label` names it in the ledger and, if calls overlap, before its output.
        """
        payload = task if isinstance(task, Payload) else self.payloads.write(task)
        name = label or payload.task.named[0][0]
        call = Call(name, payload, self._spec_fields(payload), inbox, partial(self._clean_up, payload))
        call.prefix = f"[{label}] " if label and self.jobs > 1 else ""
        if not self._plan.add(call):
            self.payloads.remove(payload)
            raise self._why_stopped()
        self._interrupts.wake()
        return call

    def run(self, task: Task | Payload, label: str | None = None) -> Any:
        """Carry out one call, and return its value or raise its exception."""
        future = self.submit(task, inbox := Inbox(), label).future
        inbox.work_until(future.done)
        return future.result()

    def close(self) -> list[Call]:
        """Take no more calls, and stop once the queued ones are done. Return those that have not started."""
        waiting = self._plan.close()
        self._interrupts.wake()
        return waiting

    def interrupt(self) -> None:
        """Stop the running calls, and fail the queued ones. A second time kills the children at once."""
        self._output.interrupted = True
        self._plan.close()
        self._interrupts.request()

    @property
    def interrupted(self) -> bool:
        return self._interrupts.count > 0

    @property
    def stopped(self) -> bool:
        """Whether all children are gone, and the end of every call is in its inbox."""
        return self._stopped.is_set()

    def when_stopped(self, callback: Callable[[], object]) -> None:
        """Have the supervisor's thread call `callback` when `stopped` turns true."""
        self._on_stopped = callback

    def wait(self) -> None:
        """Return once all children are gone. Ctrl-C meanwhile stops them, and is then raised."""
        session.wait_for(self._stopped, self.interrupt)

    def _spec_fields(self, payload: Payload) -> dict[str, Any]:
        number, task = next(self._numbers), payload.task
        seed, numpy_seed = streams.new_seeds() if self._seed is None else (self._seed + number, None)
        in_order = task.changes is Changes.COME_BACK and not self._quiet
        params = {
            # A launcher that runs jobs elsewhere sends the files that `*_path` and `*_paths` name.
            "call_path": str(payload.path),
            "array_paths": [str(array.path) for array in payload.arrays],
            "model_paths": [bundle.path for bundle in payload.written.bundles],
            "numpy_seed": numpy_seed,
            "continues_streams": payload.shares_streams,
            "watched": task.changes is not Changes.STAY,
            "comes_back": task.changes is Changes.COME_BACK,
            "notes_files": task.notes_files,
            "may_exit": task.may_exit,
            **console.describe(in_order),
        }
        return {
            **payload.written.sent.settings,
            "preload": payload.preload,
            "params": params,
            "run_seed": seed,
            "cwd": os.getcwd(),
            "environment": dict(os.environ),
        }

    def _clean_up(self, payload: Payload, trial: int | None) -> None:
        self.payloads.remove(payload)
        if trial is not None:
            files.remove(self._run.folder.trial(trial))
            if not self._keeps_logs:
                files.remove(self._run.folder.attempts(trial))
            else:
                for path in Path(self._run.folder.attempts(trial)).glob("*/*.pickle"):
                    path.unlink()

    def _supervise(self) -> None:
        try:
            with in_python_terms():
                runs.supervise([self._run], self._output, self._interrupts, session.templates())
        except BaseException as error:
            self._failure = error
        finally:
            self._plan.abandon(self._why_stopped)
            self._stopped.set()
            self._on_stopped()

    def _why_stopped(self) -> BaseException:
        if self._failure:
            return self._failure
        if self._run.halted:
            return CallError(f"No more calls can run: {as_keywords(self._run.halted)}.", Outcome.LOST)
        return CallError("The call was interrupted.", Outcome.INTERRUPTED)
