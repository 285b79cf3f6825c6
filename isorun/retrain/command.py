"""`isorun retrain`. When no model has changed, nothing that training needs is imported."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from isorun.config.options import absolute
from isorun.config.publishing import Publishing, name_of, read_publishing
from isorun.errors import UsageError
from isorun.retrain import changes
from isorun.retrain.config import read_config
from isorun.retrain.history import Decision, Entry
from isorun.retrain.publish import Publisher, locked
from isorun.retrain.task import ModelTask
from isorun.retrain.versions import VersionFolder


class RetrainRequest(NamedTuple):
    files: list[str]
    # Parsed options that win over every file's.
    flags: Mapping[str, Any]
    store: str | None = None
    force: bool = False

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(absolute(file, "") for file in self.files))


def _check_unique_outputs(publishing: Publishing, taken: dict[object, str]) -> None:
    place = publishing.live.parent.resolve() / publishing.live.name
    for output in filter(None, (place, publishing.prometheus)):
        if (other := taken.setdefault(output, publishing.file)) != publishing.file:
            raise UsageError(f"{other} and {publishing.file} both write {output}. Give each its own path.")


def begin(request: RetrainRequest, locks: ExitStack) -> list[ModelTask]:
    """Lock each model and look for changes. A task that has no entry afterwards must train."""
    tasks = [ModelTask(path, name_of(path)) for path in request.paths]
    taken: dict[object, str] = {}
    for task in tasks:
        own = locks.enter_context(ExitStack())
        with task.catching_errors():
            task.publishing = read_publishing(task.file)
            task.name = task.publishing.name
            _check_unique_outputs(task.publishing, taken)
            _begin(task, task.publishing, request, own)
        if task.entry:
            # It can be rolled back while the others train.
            own.close()
            task.publisher = None
    return tasks


def _begin(task: ModelTask, publishing: Publishing, request: RetrainRequest, locks: ExitStack) -> None:
    if not VersionFolder(publishing.live).folder.exists():
        # A file that was never right leaves nothing behind.
        read_config(publishing, request.flags, request.store)
    task.publisher = publisher = locks.enter_context(locked(publishing))
    publisher.started()
    config = read_config(publishing, request.flags, request.store)
    task.inputs, task.cause = changes.detect(config, publisher, request.force)
    if task.cause:
        changes.check_functions(task.inputs)
        publisher.versions.check_links()
        if _starts_afresh(publisher, request):
            publisher.history.pending = None
        return
    if publisher.recovered and publisher.recovered.run and publisher.recovered.version:
        # The process that decided this died before it could say so.
        task.entry = publisher.recovered
        return
    task.entry = Entry(Decision.UNCHANGED, changes.reason_to_skip(publisher), live=publisher.live)
    if publisher.live is None and (last := publisher.baseline):
        task.entry.warnings.append(
            f"{publishing.live} is gone; `isorun promote` with version {last} puts it back"
        )
    # With their new times, large files that were only touched are not read again.
    publisher.history.inputs = task.inputs.prints
    publisher.succeeded()
    publisher.save()


def _starts_afresh(publisher: Publisher, request: RetrainRequest) -> bool:
    """After a failure, --force distrusts the folds that had finished."""
    return request.force and any(e.decision is Decision.FAILED for e in publisher.history.entries[-1:])


def preview(request: RetrainRequest) -> list[dict[str, Any]]:
    """What each model would do, and why. Takes no lock, and writes nothing."""
    plans = []
    taken: dict[object, str] = {}
    for path in request.paths:
        publishing = read_publishing(path)
        _check_unique_outputs(publishing, taken)
        publisher = Publisher(publishing)
        config = read_config(publishing, request.flags, request.store)
        found, cause = changes.detect(config, publisher, request.force)
        changes.check_functions(found)
        resumes = publisher.history.pending == found.training_hash and not _starts_afresh(publisher, request)
        plans.append(
            {
                "name": publishing.name,
                "action": ("resume" if resumes else "train") if cause else "skip",
                "reason": cause or changes.reason_to_skip(publisher),
                "live": publisher.live,
                "on_hold": publisher.history.on_hold,
                "path": str(publishing.live),
                "worker": found.settings.worker or found.settings.command,
                "data": found.settings.data,
                "folds": found.settings.folds,
                "params": found.settings.params,
                "gate": found.gate and found.gate._asdict(),
            }
        )
    return plans
