"""`isorun retrain`. A night with nothing to train imports nothing that training needs."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from isorun.config.options import absolute
from isorun.config.publishing import Publishing, name_of, read_publishing
from isorun.errors import UsageError
from isorun.retrain import changes
from isorun.retrain.config import read_recipe
from isorun.retrain.history import Decision, Entry
from isorun.retrain.publish import Releases, holding
from isorun.retrain.task import Night
from isorun.retrain.versions import Shelf


class Request(NamedTuple):
    files: list[str]
    # Parsed options that win over every file's.
    flags: Mapping[str, Any]
    store: str | None = None
    force: bool = False

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(absolute(file, "") for file in self.files))


def _claim(publishing: Publishing, taken: dict[object, str]) -> None:
    place = publishing.live.parent.resolve() / publishing.live.name
    for output in filter(None, (place, publishing.prometheus)):
        if (other := taken.setdefault(output, publishing.file)) != publishing.file:
            raise UsageError(f"{other} and {publishing.file} both write {output}. Give each its own path.")


def begin(request: Request, locks: ExitStack) -> list[Night]:
    """Lock and survey each model. Those that are left without an entry are to be trained."""
    nights = [Night(path, name_of(path)) for path in request.paths]
    taken: dict[object, str] = {}
    for night in nights:
        own = locks.enter_context(ExitStack())
        with night.contained():
            night.publishing = read_publishing(night.file)
            night.name = night.publishing.name
            _claim(night.publishing, taken)
            _begin(night, night.publishing, request, own)
        if night.entry:
            # It can be rolled back while the others train.
            own.close()
            night.releases = None
    return nights


def _begin(night: Night, publishing: Publishing, request: Request, locks: ExitStack) -> None:
    if not Shelf(publishing.live).folder.exists():
        # A file that was never right leaves nothing behind.
        read_recipe(publishing, request.flags, request.store)
    night.releases = releases = locks.enter_context(holding(publishing))
    recipe = read_recipe(publishing, request.flags, request.store)
    night.inputs, night.cause = changes.survey(recipe, releases, request.force)
    if night.cause:
        changes.check_functions(night.inputs)
        if _starts_afresh(releases, request):
            releases.history.pending = None
        return
    if releases.recovered and releases.recovered.run and releases.recovered.version:
        # The process that decided this died before it could say so.
        night.entry = releases.recovered
        return
    night.entry = Entry(Decision.UNCHANGED, changes.reason_to_skip(releases), live=releases.live)
    if releases.live is None and (last := releases.incumbent):
        night.entry.warnings.append(
            f"{publishing.live} is gone; `isorun promote` with version {last} puts it back"
        )
    # With their new times, large files that were only touched are not read again.
    releases.history.inputs = night.inputs.prints
    releases.history.neighbours = night.inputs.neighbours
    releases.succeeded()
    releases.save()
    releases.export(night.entry)


def _starts_afresh(releases: Releases, request: Request) -> bool:
    """After a failure, --force distrusts the folds that had finished."""
    return request.force and any(e.decision is Decision.FAILED for e in releases.history.entries[-1:])


def preview(request: Request) -> list[dict[str, Any]]:
    """What each model would do, and why. Takes no lock, and writes nothing."""
    plans = []
    taken: dict[object, str] = {}
    for path in request.paths:
        publishing = read_publishing(path)
        _claim(publishing, taken)
        releases = Releases(publishing)
        recipe = read_recipe(publishing, request.flags, request.store)
        found, cause = changes.survey(recipe, releases, request.force)
        changes.check_functions(found)
        resumes = releases.history.pending == found.training_hash and not _starts_afresh(releases, request)
        plans.append(
            {
                "name": publishing.name,
                "action": ("resume" if resumes else "train") if cause else "skip",
                "reason": cause or changes.reason_to_skip(releases),
                "live": releases.live,
                "on_hold": releases.history.on_hold,
                "path": str(publishing.live),
                "worker": found.settings.worker or found.settings.command,
                "data": found.settings.data,
                "folds": found.settings.folds,
                "params": found.settings.params,
                "gate": found.gate and found.gate._asdict(),
            }
        )
    return plans
