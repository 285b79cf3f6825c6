"""`isorun retrain`. When no model has changed, nothing that training needs is imported."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any

from isorun.config.publishing import Publishing, name_of, read_publishing
from isorun.core import secrets
from isorun.errors import IsorunError, UsageError
from isorun.retraining import changes, data_check, mlflow, start, status
from isorun.retraining.changes import Detector
from isorun.retraining.config import RetrainConfig, read_config
from isorun.retraining.history import Decision, Entry
from isorun.retraining.publish import Publisher, run_hooks
from isorun.retraining.start import FleetTask, RetrainRequest
from isorun.retraining.task import ModelTask
from isorun.system.scratch import scratch

__all__ = ["Outcome", "RetrainRequest", "preview", "retrain"]

# The worst comes first, and wins.
EXIT_CODES = {"failed": 1, "busy": 75, "rejected": 3, "held": 3}


class Outcome:
    """What one command decided."""

    def __init__(self, tasks: list[ModelTask], fleets: list[FleetTask], interrupted: bool) -> None:
        self.tasks, self.fleets, self.interrupted = tasks, fleets, interrupted

    @property
    def exit_code(self) -> int:
        if all(task.refused for task in self.tasks):
            return 2
        decisions = {task.entry.decision for task in self.tasks if task.entry}
        return next((code for decision, code in EXIT_CODES.items() if decision in decisions), 0)

    def to_dict(self) -> dict[str, Any]:
        return {"models": [task.to_dict() for task in self.tasks], "fleets": list(map(summary, self.fleets))}


def summary(fleet: FleetTask) -> dict[str, Any]:
    return {
        "name": fleet.task.name,
        "file": fleet.task.file,
        "decisions": dict(Counter(task.entry.decision.value for task in fleet.members if task.entry)),
        "new": fleet.new,
        "vanished": fleet.state.vanished,
        "waiting": fleet.state.waiting,
        "warnings": fleet.task.warnings,
    }


def _check_unique_outputs(publishing: Publishing, taken: dict[object, str]) -> None:
    place = publishing.live.parent.resolve() / publishing.live.name
    for output in filter(None, (place, publishing.prometheus)):
        if (other := taken.setdefault(output, publishing.file)) != publishing.file:
            raise UsageError(f"{other} and {publishing.file} both write {output}. Give each its own path.")


def retrain(request: RetrainRequest, train: Callable[[Iterator[ModelTask]], None]) -> Outcome:
    """`train` is called at most once, with the models that need it, and gives each its entry."""
    tasks = [ModelTask(path, name_of(path)) for path in request.paths]
    fleets: dict[ModelTask, FleetTask] = {}
    exported: list[ModelTask] = []
    taken: dict[object, str] = {}
    with ExitStack() as locks:
        for task in tasks:
            locks.callback(task.close)
            with task.catching_errors():
                task.publishing = publishing = read_publishing(task.file)
                task.name = publishing.name
                _check_unique_outputs(publishing, taken)
                exported.append(task)
                if publishing.is_fleet:
                    fleets[task] = FleetTask(task, publishing, request)
                    locks.callback(fleets[task].close)
                    fleets[task].start()
                else:
                    start.start_model(task, publishing, request)
            if task.entry:
                task.close()
        single = [task for task in tasks if not task.entry and task not in fleets]
        due = chain(single, *(fleet.due() for fleet in fleets.values()))
        if first := next(due, None):
            train(_with_alarms_exported(chain([first], due)))
        for fleet in fleets.values():
            fleet.finish()
    everyone = []
    interrupted = any(not task.entry for task in single) or not all(
        fleet.is_over for fleet in fleets.values()
    )
    for task in tasks:
        own = _ended(task, fleets.get(task))
        everyone += own
        if task in exported and task.publishing and not (task.entry and task.entry.decision is Decision.BUSY):
            warning = status.export(
                task.publishing,
                {each.name: each.entry for each in own if each.entry and not each.interrupted},
            )
            (task.entry.warnings if task.entry else task.warnings).extend(filter(None, [warning]))
    return Outcome(everyone, list(fleets.values()), interrupted)


def _with_alarms_exported(tasks: Iterator[ModelTask]) -> Iterator[ModelTask]:
    """A start that is killed writes no Prometheus file, so after such starts it is written first."""
    done = set()
    for task in tasks:
        if task.keeps_dying and task.publisher and task.file not in done:
            done.add(task.file)
            # `status` takes the holder of a lock for a start that is counted already.
            task.publisher.begin_training()
            with suppress(IsorunError):
                status.export(read_publishing(task.file), {})
        yield task


def report_termination(outcome: Outcome) -> None:
    """Run `on_failure` once for each file that a time limit or a shutdown has cut short."""
    cut_short = {task.file: task for task in outcome.tasks if task.interrupted}
    for task in cut_short.values():
        if task.publishing and task.entry:
            run_hooks(task.publishing, task.entry)


def _ended(task: ModelTask, fleet: FleetTask | None) -> list[ModelTask]:
    """The tasks to report for a file. Those that a signal cut short fail, which no history records."""
    own = [*fleet.members, *([task] if task.entry or not fleet.is_over else [])] if fleet else [task]
    for each in (each for each in own if each.entry is None):
        reason = "it was interrupted; the same command resumes it"
        each.entry = Entry(Decision.FAILED, reason, live=each.live_version())
        each.interrupted = True
    return own


def preview(request: RetrainRequest) -> list[dict[str, Any]]:
    """What each model would do, and why. It takes no lock, runs no `prepare`, and leaves no file."""
    plans = []
    taken: dict[object, str] = {}
    for path in request.paths:
        publishing = read_publishing(path)
        _check_unique_outputs(publishing, taken)
        mlflow.require(publishing)
        config = read_config(publishing, request.flags, request.store, before_prepare=True)
        detector = Detector(request.force)
        with scratch() as place:
            try:
                read_config(publishing, request.flags, request.store)
                members = start.find_members(publishing, config, str(place)) if config.fleet else None
            except UsageError as error:
                if not config.prepare:
                    raise
                plans.append(_plan(publishing, config, "prepare", f"its inputs are not ready: {error}"))
                continue
            for model in map(publishing.for_member, sorted(members.data)) if members else [publishing]:
                own = start.member_config(model, config, members) if members else config
                plans.append(_preview(model, own, detector, request.force))
                if config.fleet and config.fleet.by:
                    # The member's own files are temporary here.
                    plans[-1] |= {
                        "data": config.settings.data,
                        "gate": config.gate and secrets.masked(config.gate._asdict()),
                    }
    return plans


def _preview(
    publishing: Publishing, config: RetrainConfig, detector: Detector, force: bool
) -> dict[str, Any]:
    publisher = Publisher(publishing)
    found, cause = detector.detect(config, publisher)
    changes.check_functions(found)
    resumes = publisher.history.pending == found.training_hash and not start.starts_afresh(publisher, force)
    action = ("resume" if resumes else "train") if cause else "skip"
    reason = cause or changes.reason_to_skip(publisher)
    failures = cause and data_check.failures_of(
        data_check.examine(found, data_check.reference(publisher)),
        data_check.examine_holdout(found, publisher),
    )
    if failures:
        action, reason = "hold", "; ".join(failure.message for failure in failures)
    plan = _plan(publishing, config._replace(settings=found.settings), action, reason)
    return plan | {"live": publisher.live, "on_hold": publisher.history.on_hold}


def _plan(publishing: Publishing, config: RetrainConfig, action: str, reason: str) -> dict[str, Any]:
    settings = config.settings
    return {
        "name": publishing.name,
        "member": publishing.member,
        "action": action,
        "reason": reason.rstrip("."),
        "live": None,
        "on_hold": False,
        "path": str(publishing.live),
        "prepare": secrets.masked(config.prepare),
        "worker": settings.worker or secrets.masked(settings.command),
        "data": settings.data,
        "folds": settings.folds,
        "params": secrets.masked(settings.params),
        "gate": config.gate and config.gate._asdict(),
    }
