"""Records a decision about a model and carries it out, so that a kill at any point loses nothing.

The history is written first. The link, retention and the hook follow, and can all be done again: whoever
next takes the lock finishes them if the history says that they are unfinished.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from isorun.config.publishing import Publishing
from isorun.core import secrets
from isorun.errors import IsorunError, StoreError, UsageError
from isorun.retraining import damage, history, private_values
from isorun.retraining.history import SWAPS, Decision, Entry
from isorun.retraining.private_values import Profile
from isorun.retraining.versions import VersionFolder
from isorun.system.lock import Lock
from isorun.trained import published

_HOOKS = {
    Decision.PROMOTED: "on_promote",
    Decision.ROLLED_BACK: "on_promote",
    Decision.REJECTED: "on_reject",
    Decision.HELD: "on_reject",
    Decision.FAILED: "on_failure",
}


def document(publishing: Publishing, entry: Entry) -> dict[str, Any]:
    """A decision, as `--json` prints it and as a hook reads it."""
    place = {"path": str(publishing.live), "file": publishing.file, "member": publishing.member}
    return {"name": publishing.name, **vars(entry), **place}


def explain(error: Exception) -> str:
    if isinstance(error, IsorunError):
        return secrets.hide(str(error))
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return secrets.hide(f"{type(error).__name__}: {error}")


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
        self._has_begun = False
        self._store: str | None = None

    def use_store(self, store: str) -> None:
        """Profiles are whole only from now on, as their values are kept in the store."""
        self._store = store
        vars(self.history).update(self._profiles(private_values.whole))

    def _profiles(self, change: Callable[[Profile, str | None, Path], Profile]) -> dict[str, Any]:
        stored = {
            name: value for name, value in vars(self.history).items() if name.endswith("profile") and value
        }
        return {name: change(profile, self._store, self.versions.folder) for name, profile in stored.items()}

    @property
    def next_version(self) -> int:
        return self.history.last_version + 1

    @property
    def baseline(self) -> int | None:
        """The version to beat: the live one or, if the link is gone, the one that was live last."""
        kept = (number for number in self.history.lineage[-1:] if self.versions.version(number).is_dir())
        return self.live or next(kept, None)

    def baseline_manifest(self) -> published.Manifest:
        """Empty if there is no baseline, or if it is damaged, which scoring it will report."""
        with suppress(StoreError):
            manifest = published.read_manifest(self.versions.version(self.baseline)) if self.baseline else {}
            if profile := manifest.get("profile"):
                manifest["profile"] = private_values.whole(profile, self._store, self.versions.folder)
            return manifest
        return {}

    def verified_manifest(self, number: int, quick: bool = False) -> published.Manifest:
        """A version's manifest. Raises StoreError if a file that it lists is missing or damaged.

        With `quick`, only a file that has been touched since it was last found whole is read.
        """
        folder = self.versions.version(number)
        manifest = published.read_manifest(folder)
        try:
            worker = manifest.get("worker")
            names = [*manifest.get("models", ()), *([f"worker/{worker['file']}"] if worker else ())]
            names += [] if "checksums" in manifest else manifest.get("files", [])
            fault = next((f"lacks {name}" for name in names if not (folder / name).exists()), None)
            fault = fault or damage.of_version(folder, manifest, quick)
        except (KeyError, TypeError, AttributeError):
            fault = "lacks a valid manifest"
        if fault:
            raise StoreError(
                f"Version {number} of {self.publishing.name} is damaged: {folder} {fault}. "
                "Restore that, or choose another version."
            )
        return manifest

    def save(self) -> None:
        history.save(self.versions.history, replace(self.history, **self._profiles(private_values.public)))

    def record(self, entry: Entry) -> Entry:
        """The commit point of a decision."""
        known = self.history
        known.correct_clock(entry.time)
        if entry.decision is Decision.PROMOTED and entry.version:
            earlier = [*known.lineage, self.live] if self.live not in known.lineage[-1:] else known.lineage
            known.lineage = [*(n for n in earlier if n and n != entry.version), entry.version]
            known.on_hold, known.held = False, None
        if entry.decision in SWAPS and entry.version:
            # From now on the data is checked against this version's own profile.
            known.profile, known.failed_profile, known.accepted_change = None, None, False
            known.hook_error, known.hooks_done = None, []
            if self.publishing.mlflow:
                known.mlflow_waiting = sorted({*known.mlflow_waiting, entry.version})
        entry.live = entry.version if entry.decision in SWAPS else self.live
        known.last_version = max(known.last_version, entry.version or 0)
        known.add(entry)
        known.unfinished = True
        self.save()
        return self.finish()

    def finish(self) -> Entry:
        entry = self.history.entries[-1]
        if entry.decision in SWAPS and entry.version and self.versions.version(entry.version).is_dir():
            self.versions.point_at(entry.version)
        entry.live = self.live = self.versions.live_version()
        # From here on nothing may turn the decision into a failure.
        with warning_into(entry, "old versions could not be removed"):
            self.versions.retain(self.publishing.keep, self._protected())
        if entry.decision in SWAPS:
            self._run_on_promote(entry, entry.warnings)
            self._update_mlflow(entry.warnings)
        else:
            run_hooks(self.publishing, entry)
        self.history.unfinished = False
        with warning_into(entry, "the history could not be updated"):
            self.save()
        return entry

    def catch_up(self) -> list[str]:
        """Try again what an earlier start could not deliver. Return warnings for what fails again."""
        known, warnings = self.history, list[str]()
        before = (known.hook_error, known.mlflow_error, known.mlflow_told)
        if known.hook_error:
            swaps = (entry for entry in reversed(known.entries) if entry.decision in SWAPS)
            self._run_on_promote(
                next(swaps, None) or Entry(Decision.PROMOTED, "", self.live, self.live), warnings
            )
        self._update_mlflow(warnings)
        if before != (known.hook_error, known.mlflow_error, known.mlflow_told):
            self.save()
        return warnings

    def _run_on_promote(self, entry: Entry, warnings: list[str]) -> None:
        known, errors = self.history, []
        for command in self.publishing.hooks["on_promote"]:
            # A command may hold a token, so it is not stored itself.
            if (key := hashlib.sha256(ascii(command).encode()).hexdigest()[:16]) in known.hooks_done:
                continue
            if error := _run_hook(self.publishing, "on_promote", command, entry):
                errors.append(error)
            else:
                known.hooks_done.append(key)
        warnings += errors
        if errors:
            # The version is live here, but not where it was to be deployed.
            warnings += report_failure(self.publishing, errors[0], self.live, entry.version)
        known.hook_error = f"{errors[0]}; each start tries it again" if errors else None
        known.hooks_done = known.hooks_done if errors else []

    def _update_mlflow(self, warnings: list[str]) -> None:
        if not self.publishing.mlflow:
            self.history.mlflow_waiting, self.history.mlflow_error = [], None
        elif self.live:
            from isorun.retraining.mlflow import update

            update(self.publishing, self.history, self.live)
            warnings += filter(None, [self.history.mlflow_error])

    def _protected(self) -> set[int | None]:
        """Also what a rollback returns to, and what was live last, which may still be being read."""
        known = self.history
        last = next((e.live for e in reversed(known.entries) if e.live not in (None, self.live)), None)
        return {self.live, known.held, last, *known.lineage[-2:], *known.pinned, *known.mlflow_waiting}

    def started(self) -> None:
        """Note a start of `retrain`. The next write of the history stores it."""
        self.history.correct_clock(now := time.time())
        self.history.starts = [*self.history.starts[1 - history.MAX_STARTS :], now]

    def begin_training(self) -> None:
        """Stored at once, so that a start which is killed leaves a trace."""
        if not self._has_begun:
            self._has_begun = True
            self.history.unended += 1
            self.save()

    def succeeded(self) -> None:
        self.history.last_success = time.time()


@contextmanager
def warning_into(entry: Entry, what: str) -> Iterator[None]:
    try:
        yield
    except (IsorunError, OSError) as error:
        entry.warnings.append(f"{what}: {explain(error)}")


def _run_hook(publishing: Publishing, hook: str, command: list[str], entry: Entry) -> str | None:
    from isorun.retraining.hooks import run_hook

    try:
        error = run_hook(
            command,
            private_values.for_hook(document(publishing, entry)),
            publishing.base,
            publishing.hook_timeout,
        )
    except OSError as failure:
        error = f"could not run: {explain(failure)}"
    return error and f"the {hook} hook {error}"


def run_hooks(publishing: Publishing, entry: Entry) -> None:
    """Run the decision's hooks. Their failures become its warnings."""
    hook = _HOOKS.get(entry.decision, "")
    for command in publishing.hooks.get(hook, []):
        entry.warnings += filter(None, [_run_hook(publishing, hook, command, entry)])


def report_failure(
    publishing: Publishing, reason: str, live: int | None, version: int | None = None
) -> list[str]:
    """Run `on_failure` for a failure that is no decision of the history. Return the hook's own failures."""
    run_hooks(publishing, entry := Entry(Decision.FAILED, reason, version, live))
    return entry.warnings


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
