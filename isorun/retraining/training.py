"""Trains one model: its folds or its search, an ensemble of the trials, and a refit on all rows."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from isorun.config.options import OPERATING, SEARCH_ONLY
from isorun.config.request import RunRequest
from isorun.core import secrets
from isorun.core.observer import Observer
from isorun.core.settings import Settings
from isorun.errors import ChangedInputsError, IsorunError, StoreError
from isorun.results.result import RunResult
from isorun.retraining import damage, status
from isorun.retraining.changes import Inputs
from isorun.retraining.publish import Publisher, explain
from isorun.retraining.steps import Steps, run_together
from isorun.runs.open import open_run
from isorun.store.folders import RunFolder, Store
from isorun.supervisor.run_state import RunState
from isorun.system import drafts, lock
from isorun.trained.predict import steps

_RUNS_KEPT = 2
# Cron starts a little earlier or later each time, so an interval counts as over slightly before it is.
_EARLY = 0.02


class Trainer:
    def __init__(self, inputs: Inputs, publisher: Publisher, observer: Observer) -> None:
        self._inputs, self._config, self._publisher = inputs, inputs.config, publisher
        self._observer, self._store = observer, inputs.config.store
        settings = {name: value for name, value in inputs.experiment.items() if not name.startswith("gate")}
        self._search_hash = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
        self.searches = inputs.settings.mode == "search" and self._search_is_due()

    def _search_is_due(self) -> bool:
        known, every = self._publisher.history, self._config.search_every
        if not (every and known.search_best and known.search_time and known.search_hash == self._search_hash):
            return True
        # A time in the future comes from a wrong clock.
        return not 0 <= time.time() - known.search_time < every * (1 - _EARLY)

    def train(self, data: str | None, previous: str | None) -> Steps[RunResult]:
        """Resume the unfinished run if its inputs are the same, or else start one."""
        settings = replace(self._inputs.settings, data=data, previous=damage.if_whole(previous))
        if settings.mode == "search" and not self.searches:
            settings = _without_search(settings, self._publisher.history.search_best)
        with ExitStack() as stack:
            [result] = yield [self._open(settings, stack)]
        return result

    def _open(self, settings: Settings, stack: ExitStack) -> RunState:
        known = self._publisher.history
        # The thread count is the run's own, unless it is asked for.
        given = {name: value for name, value in vars(settings).items() if value or name != "threads"}
        name = os.path.basename(known.runs[-1]) if known.pending == self._inputs.training_hash else None
        if name and Store(self._store).folder(name).ledger.exists():
            request = RunRequest(given, name, self._store, retry_failed=settings.mode == "run")
            try:
                return stack.enter_context(open_run(request, self._observer))
            except (ChangedInputsError, StoreError) as error:
                self._observer.note(f"Starting afresh, since {name} cannot be resumed: {explain(error)}")
        request = RunRequest(given, self._new_run().name, self._store)
        return stack.enter_context(open_run(request, self._observer))

    def _new_run(self) -> RunFolder:
        """Recorded before it starts, so that the next start can resume it. Older runs are deleted."""
        known, store = self._publisher.history, Store(self._store)
        folder = store.create_named_after(known.name)
        earlier = [RunFolder(Path(path)) for path in known.runs if path != str(folder.path)]
        needed = self._config.params_from and store.existing(self._config.params_from).path
        for old in earlier[: 1 - _RUNS_KEPT]:
            # A copy of a project lists the original's runs, which are not its own to remove.
            if old.path.parent == folder.path.parent and old.path != needed and not lock.is_held(old.lock):
                derived = (
                    store.path.glob(f"{glob.escape(old.name)}.{kind}*") for kind in ("ensemble", "refit")
                )
                for path in [old.path, *(path for paths in derived for path in paths)]:
                    with suppress(OSError):
                        drafts.discard(path)
        known.runs = [str(run.path) for run in (*earlier[1 - _RUNS_KEPT :], folder)]
        known.pending = self._inputs.training_hash
        status.mark_run(folder, self._publisher.publishing.file)
        self._publisher.save()
        return folder

    def blend(self, trained: RunResult) -> RunResult:
        from isorun.trained.ensemble.command import EnsembleRequest, build

        name, include = f"{trained.name}.ensemble", self._publisher.publishing.include
        options = self._config.ensemble or {}
        return build(
            EnsembleRequest([trained.name], name, self._store, include=include, overwrite=True, **options)
        )

    def refit(
        self, source: RunResult, data: str | None, previous: str | None
    ) -> Steps[tuple[RunResult, list[RunResult]]]:
        """Train the best trial, or an ensemble's members, on all rows. Return the model, and its runs."""
        from isorun.trained.refit.command import RefitRequest, conclude, run_requests

        settings = self._inputs.settings
        options: dict[str, Any] = {name: value for name in OPERATING if (value := getattr(settings, name))}
        options |= {"data": data, "previous": damage.if_whole(previous)}
        name = f"{source.name}.refit"
        request = RefitRequest(
            source.name, name, self._store, options=options, retry_failed=True, **self._config.refit or {}
        )
        results = yield from run_together(open_run(each, self._observer) for each in run_requests(request))
        if not (result := conclude(request, results)).ok:
            raise IsorunError(f"the refit failed: {steps.trouble(result)}")
        return result, results

    def remember_search(self, trained: RunResult, chosen: RunResult, is_good: bool) -> None:
        """Until the next search, this one's choice is trained again, unless the gate refused it."""
        known = self._publisher.history
        if not (self.searches and self._config.search_every and trained.best):
            return
        if is_good:
            numbers = (
                [each["trial"] for each in chosen.ensemble["members"]]
                if chosen.ensemble
                else [trained.best.number]
            )
            known.search_best = [trained.records[number].params for number in numbers]
            known.search_hash = self._search_hash
        known.search_time = time.time()


def _without_search(settings: Settings, points: list[dict[str, Any]]) -> Settings:
    """A plain run of these trials. All of a command's parameters must stay known."""
    usual = vars(Settings())
    # The history holds no secrets, so those come from today's settings.
    for name, values in settings.params.items():
        for value in values if isinstance(values, list) and secrets.found_in({name: values}) else ():
            shown = secrets.masked({name: value})[name]
            points = [
                point | {name: value} if point.get(name) == shown != value else point for point in points
            ]
    params = {name: [points[0].get(name)] for name in settings.params} if settings.command else {}
    params |= {name: [value] for name, value in points[0].items()}
    cleared = {name: usual[name] for name in (*SEARCH_ONLY, "time_budget")}
    return replace(settings, **{**cleared, "mode": "run", "params": params, "points": points})
