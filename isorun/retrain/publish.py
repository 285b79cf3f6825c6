"""Records a decision about a model and carries it out, so that a kill at any point loses nothing.

The history is written first. The link, retention and the hook follow, and can all be done again: whoever
next takes the lock finishes them if the history says that they are unfinished.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from isorun.config.publishing import Publishing
from isorun.errors import IsorunError, UsageError
from isorun.retrain import history
from isorun.retrain.history import Decision, Entry
from isorun.retrain.versions import VersionFolder
from isorun.store import published
from isorun.system.lock import Lock

_HOOKS = {
    Decision.PROMOTED: "on_promote",
    Decision.ROLLED_BACK: "on_promote",
    Decision.REJECTED: "on_reject",
    Decision.HELD: "on_reject",
    Decision.FAILED: "on_failure",
}
_SWAPS = (Decision.PROMOTED, Decision.ROLLED_BACK)


def document(publishing: Publishing, entry: Entry) -> dict[str, Any]:
    """A decision, as `--json` prints it and as a hook reads it."""
    return {"name": publishing.name, **vars(entry), "path": str(publishing.live), "file": publishing.file}


def explain(error: Exception) -> str:
    if isinstance(error, IsorunError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"


class Publisher:
    """One model's history and versions. Only the holder of its lock may call what writes."""

    def __init__(self, publishing: Publishing) -> None:
        self.publishing = publishing
        self.versions = VersionFolder(publishing.live)
        self.history = history.load(self.versions.history, publishing.name)
        if self.history.name != publishing.name:
            raise UsageError(
                f"{publishing.live} belongs to the model {self.history.name}. Choose another publish.path "
                f'in {publishing.file} or, if the file was renamed, add name = "{self.history.name}".'
            )
        self.live = self.versions.live_version()
        if not self.versions.history.exists() or self.history.last_version < (self.live or 0):
            # The history was lost or is an old copy, and the folders show which numbers are taken.
            self.history.last_version = max(self.versions.numbers(), default=0)
        # The decision that a killed process left unfinished.
        self.recovered: Entry | None = None

    @property
    def next_version(self) -> int:
        return self.history.last_version + 1

    @property
    def baseline(self) -> int | None:
        """The version to beat: the live one or, if the link is gone, the one that was live last."""
        kept = (number for number in self.history.lineage[-1:] if self.versions.version(number).is_dir())
        return self.live or next(kept, None)

    def save(self) -> None:
        history.save(self.versions.history, self.history)

    def record(self, entry: Entry) -> Entry:
        """The commit point of a decision."""
        known = self.history
        if entry.decision is Decision.PROMOTED and entry.version:
            earlier = [*known.lineage, self.live] if self.live not in known.lineage[-1:] else known.lineage
            known.lineage = [*(n for n in earlier if n and n != entry.version), entry.version]
            known.on_hold, known.held = False, None
        entry.live = entry.version if entry.decision in _SWAPS else self.live
        known.last_version = max(known.last_version, entry.version or 0)
        known.add(entry)
        known.unfinished = True
        self.save()
        return self.finish()

    def finish(self) -> Entry:
        entry = self.history.entries[-1]
        if entry.decision in _SWAPS and entry.version and self.versions.version(entry.version).is_dir():
            self.versions.point_at(entry.version)
        entry.live = self.live = self.versions.live_version()
        # From here on nothing may turn the decision into a failure.
        with warning_into(entry, "old versions could not be removed"):
            self.versions.retain(self.publishing.keep, self._protected())
        self.export(entry)
        run_hooks(self.publishing, entry)
        self.history.unfinished = False
        with warning_into(entry, "the history could not be updated"):
            self.save()
        return entry

    def _protected(self) -> set[int | None]:
        """Live, held, what a rollback returns to, and what was live last, which may still be being read."""
        known = self.history
        last = next((e.live for e in reversed(known.entries) if e.live not in (None, self.live)), None)
        return {self.live, known.held, last, *known.lineage[-2:]}

    def export(self, entry: Entry) -> None:
        if path := self.publishing.prometheus:
            from isorun.retrain import prometheus

            with warning_into(entry, "the Prometheus file could not be written"):
                made = (
                    published.read_manifest(self.versions.version(self.live)).get("time")
                    if self.live
                    else None
                )
                prometheus.write(path, prometheus.render(self.history, entry, made))

    def succeeded(self) -> None:
        self.history.last_success = time.time()


@contextmanager
def warning_into(entry: Entry, what: str) -> Iterator[None]:
    try:
        yield
    except (IsorunError, OSError) as error:
        entry.warnings.append(f"{what}: {explain(error)}")


def run_hooks(publishing: Publishing, entry: Entry) -> None:
    """Run the decision's hooks. Their failures become its warnings."""
    hook = _HOOKS.get(entry.decision, "")
    for command in publishing.hooks.get(hook, []):
        from isorun.retrain.hooks import run_hook

        with warning_into(entry, f"the {hook} hook could not run"):
            given = document(publishing, entry)
            if trouble := run_hook(command, given, publishing.base, publishing.hook_timeout):
                entry.warnings.append(f"the {hook} hook {trouble}")


@contextmanager
def locked(publishing: Publishing) -> Iterator[Publisher]:
    """Take the model's lock, and finish what an earlier process left. Raises BusyError."""
    versions = VersionFolder(publishing.live)
    versions.live_version()
    versions.create()
    with Lock(versions.lock, f"The model {publishing.name}"):
        versions.remove_leftovers()
        publisher = Publisher(publishing)
        if publisher.history.unfinished:
            publisher.recovered = publisher.finish()
        try:
            yield publisher
        finally:
            versions.remove_leftovers()
