"""Keeps what has been read from a store, so that each request reads only what is new."""

from __future__ import annotations

import gc
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from flask import request

from isorun.core.records import RunStatus
from isorun.errors import StoreError, UsageError
from isorun.export.curves import Curves
from isorun.results.follow import RunFollower
from isorun.results.result import RunResult
from isorun.store import labels
from isorun.store.folders import RunFolder, Store
from isorun.store.ledger import Ledger
from isorun.web.report.view import RunView

# Runs that have ended and stay in memory. Those still going are always kept.
_KEPT_RUNS = 12
_KEPT_CURVES = 200
_CURVE_POINTS = 60_000
_IMPORTANCE_INTERVAL = 15.0
# The rows in the HTML itself. The script draws the rest.
_STATIC_ROWS = 10
# With more trials than this, the page comes with its first rows, and then asks for `every_trial`.
_LARGE_RUN = 300
_FIRST_ROWS = 100


def run_url(name: str) -> str:
    return f"{request.script_root}/runs/{quote(name, safe='', errors='replace')}"


@contextmanager
def _without_collection() -> Iterator[None]:
    """Reading a large run makes many objects and no garbage. Looking for some takes a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class WatchedRun:
    """One run. Requests come from several threads, and take turns."""

    def __init__(self, folder: RunFolder) -> None:
        self._follower = RunFollower(folder)
        self._lock = threading.RLock()
        self._result: RunResult | None = None
        self._view: RunView | None = None
        self._page: tuple[bytes, str] | None = None
        self._curves = Curves()
        # The trials whose reports are in `_curves`, and the last report that was read for them.
        self._with_curves: set[int] = set()
        self._last_report = 0
        self._importance: tuple[dict[int, float], float, dict[str, Any]] | None = None

    @property
    def running(self) -> bool:
        return self._result is not None and self._result.status is RunStatus.RUNNING

    def result(self) -> RunResult:
        with self._lock:
            if (result := self._follower.refresh()) is not self._result:
                if self._result is None or result.created != self._result.created:
                    self._curves, self._with_curves, self._importance = Curves(), set(), None
                self._result, self._view, self._page = result, None, None
            return result

    def _current(self, refresh: bool) -> RunView:
        """The charts' requests do not refresh, so that they match the page that asks for them."""
        result = self.result() if refresh or self._result is None else self._result
        self._view = self._view or RunView(result)
        return self._view

    def page(self, render: Callable[[dict[str, Any]], bytes]) -> tuple[bytes, str]:
        """The run's page, and a version that also changes when only its curves have grown."""
        with self._lock, _without_collection():
            view = self._current(refresh=True)
            if (current := labels.read(view.result.folder)) != view.result.labels:
                view.result.labels, self._page = current, None
            if self._page is None:
                context = view.context(_FIRST_ROWS if len(view.result.trials) > _LARGE_RUN else None)
                context["data"]["logs"] = f"{run_url(view.result.name)}/log"
                self._page = render({**context, "static_rows": _STATIC_ROWS}), os.urandom(8).hex()
            return self._page[0], f"{self._page[1]}-{self._follower.cursor.report}"

    def curves(self, trials: Collection[int]) -> Curves:
        """Those trials' curves. The answer is a copy, which later reads leave alone."""
        with self._lock, self._ledger() as ledger:
            if len(self._with_curves) > _KEPT_CURVES:
                self._curves, self._with_curves = Curves(), set()
            end = self._follower.cursor.report
            self._curves.add(ledger.reports(self._with_curves, self._last_report, end))
            if new := set(trials) - self._with_curves:
                self._curves.add(ledger.reports(new, 0, end))
            self._with_curves, self._last_report = self._with_curves | new, end
            return self._curves.copy_of(trials)

    def trial(self, number: int) -> dict[str, Any]:
        with self._lock:
            view = self._current(refresh=False)
            curves = self.curves({view.result.trial(number).number, *view.leaders})
            with self._ledger() as ledger:
                attempts = view.attempts(ledger.memory([number]), number)
            return {**view.curves(curves, number, _CURVE_POINTS), "attempts": attempts}

    def every_trial(self) -> dict[str, Any]:
        with self._lock:
            view = self._current(refresh=False)
        return view.every_trial()

    def attempts(self) -> list[dict[str, Any]]:
        with self._lock:
            view = self._current(refresh=False)
        with self._ledger() as ledger:
            return view.attempts(ledger.memory())

    def importance(self) -> dict[str, Any]:
        """This is costly, so a running search's is brought up to date only now and then."""
        with self._lock:
            view, last = self._current(refresh=False), self._importance
            judged = view.judged()
        recent = last and self.running and last[2]["shares"] and time.time() - last[1] < _IMPORTANCE_INTERVAL
        if last is None or (last[0] != judged and not recent):
            last = self._importance = judged, time.time(), view.importance()
        return last[2]

    def _ledger(self) -> Ledger:
        return Ledger(self._follower.folder.ledger)


class WatchedStore:
    def __init__(self, store: Store) -> None:
        self.store = store
        # The list page's row for each run that has ended, with the stamp that it was read at.
        self.rows: dict[str, tuple[object, Any]] = {}
        self._lock = threading.Lock()
        # The one that was used last comes last.
        self._runs: dict[str, WatchedRun] = {}

    def folder(self, name: str) -> RunFolder:
        folder = self.store.folder(name)
        if not os.path.lexists(folder.ledger):
            raise UsageError(f"There is no run named {name} in {self.store.path}. It may have been deleted.")
        if not folder.ledger.resolve().is_relative_to(self.store.path.resolve()):
            raise StoreError(f"{name} is a link that leads out of the store, so this page does not show it.")
        return folder

    def run(self, name: str) -> WatchedRun:
        folder = self.folder(name)
        with self._lock:
            run = self._runs.pop(name) if name in self._runs else WatchedRun(folder)
            self._runs[name] = run
            for old in [other for other, kept in self._runs.items() if not kept.running][:-_KEPT_RUNS]:
                del self._runs[old]
        return run
