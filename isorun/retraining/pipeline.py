"""Takes the models that need training through their stages, several at a time and on shared slots."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

from isorun.core.backend import LOCAL_BACKEND
from isorun.core.observer import Observer
from isorun.launch.templates import Templates
from isorun.results.result import RunResult
from isorun.retraining.candidate import retrain_model
from isorun.retraining.publish import explain
from isorun.retraining.steps import Steps
from isorun.retraining.task import ModelTask
from isorun.runs.open import supervise
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.run_state import RunState
from isorun.system.host import Host

# How many models are open at once on a cluster, whose size is not known beforehand.
_REMOTE_MODELS = 64


@dataclass(eq=False)
class _OpenModel:
    task: ModelTask
    steps: Steps[None]
    # The runs that it waits for, by key, and the result of each that has ended.
    results: dict[str, RunResult | None] = field(default_factory=dict)


class _Pipeline:
    """Only a few models are open at a time, so that memory and open files do not grow with a fleet."""

    def __init__(self, tasks: Iterator[ModelTask], observer: Observer, interrupts: Interrupts) -> None:
        self._tasks, self._observer, self._interrupts = tasks, observer, interrupts
        self._open: list[_OpenModel] = []
        self._limit = 1

    def run(self, templates: Templates, is_local: bool) -> None:
        self._limit = 2 * Host().cores() if is_local else _REMOTE_MODELS
        try:
            runs = self._advance([])
            while runs and not self._interrupts.count:
                # A cluster's launcher must know its runs when it starts, so each stage gets a new one.
                refill = self._advance if is_local else None
                try:
                    ended = supervise(runs, self._observer, self._interrupts, templates, refill)
                except Exception as error:
                    self._close_all(explain(error))
                    ended = []
                runs = self._advance(ended)
        finally:
            self._close_all(None)

    def _advance(self, ended: list[RunResult]) -> list[RunState]:
        """Hand these results to their models, open further models, and return the runs that are new."""
        runs: list[RunState] = []
        by_key = {str(result.dir): result for result in ended}
        for model in list(self._open):
            model.results |= {key: by_key[key] for key in model.results.keys() & by_key.keys()}
            if all(model.results.values()) and not self._interrupts.count:
                runs += self._resume(model)
        while len(self._open) < self._limit and not self._interrupts.count:
            if (task := next(self._tasks, None)) is None:
                break
            self._limit = max(self._limit, 2 * ((task.inputs and task.inputs.settings.jobs) or 1))
            self._open.append(model := _OpenModel(task, retrain_model(task, self._observer)))
            runs += self._resume(model)
        return runs

    def _resume(self, model: _OpenModel) -> list[RunState]:
        results = [result for result in model.results.values() if result]
        runs: list[RunState] = []
        with model.task.catching_errors(), suppress(StopIteration):
            runs = model.steps.send(results) if results else next(model.steps)
        # Once something has trained, an error is no longer a mistake in the file.
        model.task.refused &= not results
        model.results = dict.fromkeys(run.key for run in runs)
        if not runs:
            self._open.remove(model)
            model.task.close()
        return runs

    def _close_all(self, error: str | None) -> None:
        while self._open:
            model = self._open.pop()
            model.steps.close()
            if error:
                model.task.fail(error)
            model.task.close()


def train_and_decide(
    tasks: Iterable[ModelTask], observer: Observer, interrupts: Interrupts, templates: Templates
) -> None:
    """Give each task its entry, and close it. After an interruption, some are left without an entry."""
    for backend, group in groupby(tasks, lambda task: task.inputs and task.inputs.settings.backend):
        _Pipeline(group, observer, interrupts).run(templates, backend == LOCAL_BACKEND)
        if interrupts.count:
            break
