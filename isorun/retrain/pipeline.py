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
from isorun.retrain import changes, status
from isorun.retrain.candidate import Candidate
from isorun.retrain.history import Decision, Entry
from isorun.retrain.publish import Publisher, explain
from isorun.retrain.task import ModelTask
from isorun.runs.open import open_run, supervise
from isorun.store import files
from isorun.store.folders import RunFolder, Store
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.run_state import RunState
from isorun.system import lock

_RUNS_KEPT = 2


class Pipeline:
    """Trains and scores the models that share one launcher."""

    def __init__(self, observer: Observer, interrupts: Interrupts, templates: Templates) -> None:
        self._observer, self._interrupts, self._templates = observer, interrupts, templates
        self._labels = steps.Labels(observer)

    def run(self, tasks: list[ModelTask]) -> None:
        with ExitStack() as stack:
            candidates = self._train(tasks, stack)
            self._score(candidates, Candidate.open_scoring, stack)
            self._score(candidates, Candidate.open_rescoring, stack)
            for candidate in candidates:
                if self._undecided(candidate.task):
                    with candidate.task.catching_errors():
                        candidate.decide()
                    candidate.task.refused = False

    def _undecided(self, task: ModelTask) -> bool:
        return task.entry is None and not self._interrupts.count

    def _train(self, tasks: list[ModelTask], stack: ExitStack) -> list[Candidate]:
        runs = []
        for task in filter(self._undecided, tasks):
            with task.catching_errors():
                self._observer.note(f"Training {task.name}: {task.cause}.")
                runs.append((task, self._open_training(task, stack)))
        results = self._supervise(runs, self._observer)
        candidates = []
        for task, run in runs:
            if self._undecided(task):
                with task.catching_errors():
                    candidate = Candidate(task, results[run.key])
                    if candidate.stage():
                        candidates.append(candidate)
            task.refused = False
        return candidates

    def _open_training(self, task: ModelTask, stack: ExitStack) -> RunState:
        assert task.inputs and task.publisher
        found, known = task.inputs, task.publisher.history
        # The thread count is the run's own, unless it is asked for.
        given = {name: value for name, value in vars(found.settings).items() if value or name != "threads"}
        name = os.path.basename(known.runs[-1]) if known.pending == found.training_hash else None
        if name and Store(found.store).folder(name).ledger.exists():
            request = RunRequest(given, name, found.store, retry_failed=found.settings.mode == "run")
            try:
                return stack.enter_context(open_run(request, self._observer))
            except (ChangedInputsError, StoreError) as error:
                self._observer.note(f"Starting afresh, since {name} cannot be resumed: {explain(error)}")
        folder = _new_run(task.publisher, found)
        return stack.enter_context(open_run(RunRequest(given, folder.name, found.store), self._observer))

    def _score(
        self,
        candidates: list[Candidate],
        opener: Callable[[Candidate, steps.Labels, ExitStack], list[RunState]],
        stack: ExitStack,
    ) -> None:
        runs: list[tuple[ModelTask, RunState]] = []
        for candidate in candidates:
            if self._undecided(candidate.task):
                with candidate.task.catching_errors():
                    runs += [(candidate.task, run) for run in opener(candidate, self._labels, stack)]
                candidate.task.refused = False
        results = self._supervise(runs, self._labels)
        for candidate in candidates:
            candidate.results |= results

    def _supervise(self, runs: list[tuple[ModelTask, RunState]], observer: Observer) -> dict[str, RunResult]:
        runs = [(task, run) for task, run in runs if self._undecided(task)]
        if not runs:
            return {}
        try:
            results = supervise([run for _, run in runs], observer, self._interrupts, self._templates)
        except Exception as error:
            for task, _ in runs:
                if task.entry is None:
                    task.fail(explain(error))
            return {}
        return {str(result.dir): result for result in results}


def _new_run(publisher: Publisher, found: changes.Inputs) -> RunFolder:
    """Recorded before it starts, so that the next start can resume it. Older runs are deleted."""
    known = publisher.history
    folder = Store(found.store).create_named_after(known.name)
    earlier = [RunFolder(Path(path)) for path in known.runs if path != str(folder.path)]
    needed = found.params_from and Store(found.store).existing(found.params_from).path
    for old in earlier[: 1 - _RUNS_KEPT]:
        # A copy of a project lists the original's runs, which are not its own to remove.
        if old.path.parent == folder.path.parent and old.path != needed and not lock.is_held(old.lock):
            files.remove(old.path)
    known.runs = [str(run.path) for run in (*earlier[1 - _RUNS_KEPT :], folder)]
    known.pending = found.training_hash
    status.mark_run(folder, publisher.publishing.file)
    publisher.save()
    return folder


def train_and_decide(tasks: list[ModelTask], observer: Observer, interrupts: Interrupts) -> bool:
    """Give each task its entry. Return False if some were interrupted; the history omits those."""
    places: dict[Backend, list[ModelTask]] = {}
    for task in tasks:
        places.setdefault(task.inputs.settings.backend if task.inputs else LOCAL_BACKEND, []).append(task)
    with closing(Templates()) as templates:
        for group in places.values():
            Pipeline(observer, interrupts, templates).run(group)
    cut_short = [task for task in tasks if task.entry is None]
    for task in cut_short:
        live = task.publisher.live if task.publisher else None
        task.entry = Entry(Decision.FAILED, "it was interrupted; the same command resumes it", live=live)
    return not cut_short
