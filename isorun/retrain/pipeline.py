"""Trains the models that need it side by side, then scores them side by side, and decides on each."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from isorun.config.request import RunRequest
from isorun.core.backend import LOCAL_BACKEND, Backend
from isorun.core.observer import Observer
from isorun.errors import ChangedInputsError, StoreError
from isorun.launch.templates import Templates
from isorun.predict import steps
from isorun.results.result import RunResult
from isorun.retrain import changes
from isorun.retrain.candidate import Candidate
from isorun.retrain.history import Decision, Entry
from isorun.retrain.publish import Releases, explain
from isorun.retrain.task import Night
from isorun.runs.open import open_run, supervise
from isorun.store import files
from isorun.store.folders import RunFolder, Store
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.run_state import RunState
from isorun.system import lock

_RUNS_KEPT = 2


class Batch:
    """The nights that share one launcher. Each stage's runs share its scheduler."""

    def __init__(self, observer: Observer, interrupts: Interrupts, templates: Templates) -> None:
        self._observer, self._interrupts, self._templates = observer, interrupts, templates
        self._labels = steps.Labels(observer)

    def carry_out(self, nights: list[Night]) -> None:
        with ExitStack() as stack:
            candidates = self._train(nights, stack)
            self._score(candidates, Candidate.open_scoring, stack)
            self._score(candidates, Candidate.open_rescoring, stack)
            for candidate in candidates:
                if self._goes_on(candidate.night):
                    with candidate.night.contained():
                        candidate.decide()
                    candidate.night.refused = False

    def _goes_on(self, night: Night) -> bool:
        return night.entry is None and not self._interrupts.count

    def _train(self, nights: list[Night], stack: ExitStack) -> list[Candidate]:
        runs = []
        for night in filter(self._goes_on, nights):
            with night.contained():
                self._observer.note(f"Training {night.name}: {night.cause}.")
                runs.append((night, self._open_training(night, stack)))
        results = self._supervise(runs, self._observer)
        candidates = []
        for night, run in runs:
            if self._goes_on(night):
                with night.contained():
                    candidate = Candidate(night, results[run.key])
                    if candidate.stage():
                        candidates.append(candidate)
            night.refused = False
        return candidates

    def _open_training(self, night: Night, stack: ExitStack) -> RunState:
        assert night.inputs and night.releases
        found, known = night.inputs, night.releases.history
        # The thread count is the run's own, unless it is asked for.
        given = {name: value for name, value in vars(found.settings).items() if value or name != "threads"}
        name = os.path.basename(known.runs[-1]) if known.pending == found.training_hash else None
        if name and Store(found.store).folder(name).ledger.exists():
            request = RunRequest(given, name, found.store, retry_failed=found.settings.mode == "run")
            try:
                return stack.enter_context(open_run(request, self._observer))
            except (ChangedInputsError, StoreError) as error:
                self._observer.note(f"Starting afresh, since {name} cannot be resumed: {explain(error)}")
        folder = _new_run(night.releases, found)
        return stack.enter_context(open_run(RunRequest(given, folder.name, found.store), self._observer))

    def _score(
        self,
        candidates: list[Candidate],
        opener: Callable[[Candidate, steps.Labels, ExitStack], list[RunState]],
        stack: ExitStack,
    ) -> None:
        runs: list[tuple[Night, RunState]] = []
        for candidate in candidates:
            if self._goes_on(candidate.night):
                with candidate.night.contained():
                    runs += [(candidate.night, run) for run in opener(candidate, self._labels, stack)]
                candidate.night.refused = False
        results = self._supervise(runs, self._labels)
        for candidate in candidates:
            candidate.results |= results

    def _supervise(self, runs: list[tuple[Night, RunState]], observer: Observer) -> dict[str, RunResult]:
        runs = [(night, run) for night, run in runs if self._goes_on(night)]
        if not runs:
            return {}
        try:
            results = supervise([run for _, run in runs], observer, self._interrupts, self._templates)
        except Exception as error:
            for night, _ in runs:
                if night.entry is None:
                    night.fail(explain(error))
            return {}
        return {str(result.dir): result for result in results}


def _new_run(releases: Releases, found: changes.Inputs) -> RunFolder:
    """Recorded before it starts, so that the next night can resume it. The oldest runs make room."""
    known = releases.history
    folder = Store(found.store).create_named_after(known.name)
    earlier = [RunFolder(Path(path)) for path in known.runs if path != str(folder.path)]
    needed = found.params_from and Store(found.store).existing(found.params_from).path
    for old in earlier[: 1 - _RUNS_KEPT]:
        # A copy of a project lists the original's runs, which are not its own to remove.
        if old.path.parent == folder.path.parent and old.path != needed and not lock.is_held(old.lock):
            files.remove(old.path)
    known.runs = [str(run.path) for run in (*earlier[1 - _RUNS_KEPT :], folder)]
    known.pending = found.training_hash
    releases.save()
    return folder


def train_and_decide(nights: list[Night], observer: Observer, interrupts: Interrupts) -> bool:
    """Gives each night its entry. False means that some were interrupted: those fail, unrecorded."""
    places: dict[Backend, list[Night]] = {}
    for night in nights:
        places.setdefault(night.inputs.settings.backend if night.inputs else LOCAL_BACKEND, []).append(night)
    with closing(Templates()) as templates:
        for group in places.values():
            Batch(observer, interrupts, templates).carry_out(group)
    cut_short = [night for night in nights if night.entry is None]
    for night in cut_short:
        live = night.releases.live if night.releases else None
        night.entry = Entry(Decision.FAILED, "it was interrupted; the same command resumes it", live=live)
    return not cut_short
