"""What a person does to a model by hand: read its history, roll it back, and promote."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from isorun.config.publishing import Publishing
from isorun.errors import UsageError
from isorun.retrain.history import Decision, Entry
from isorun.retrain.publish import Publisher, locked
from isorun.retrain.versions import VersionFolder
from isorun.store import published


def describe(publishing: Publishing) -> dict[str, Any]:
    """Takes no lock, and writes nothing."""
    publisher = Publisher(publishing)
    known = publisher.history
    return {
        "name": publishing.name,
        "path": str(publishing.live),
        "live": publisher.live,
        "on_hold": known.on_hold,
        "held": known.held,
        "versions": publisher.versions.numbers(),
        "last_success": known.last_success,
        "history": list(map(vars, known.entries)),
    }


@contextmanager
def _existing(publishing: Publishing) -> Iterator[Publisher]:
    if not VersionFolder(publishing.live).numbers():
        raise UsageError(f"{publishing.name} has no versions yet. Run `isorun retrain` first.")
    with locked(publishing) as publisher:
        yield publisher


def _entry(publisher: Publisher, decision: Decision, reason: str, version: int) -> Entry:
    """Refuses a version that is gone or damaged."""
    kept = publisher.versions.numbers()
    if version not in kept:
        raise UsageError(
            f"Version {version} of {publisher.publishing.name} is not on disk: it was rejected, removed or "
            f"never made. Choose from: {', '.join(map(str, kept[-30:]))}."
        )
    gate = published.read_manifest(publisher.versions.version(version)).get("gate") or {}
    return Entry(decision, reason, version, metric=gate.get("metric"), score=gate.get("score"))


def rollback(publishing: Publishing, version: int | None = None) -> Entry:
    """Return to the version that was live before, or to `version`, and hold later candidates."""
    with _existing(publishing) as publisher:
        known, live = publisher.history, publisher.live
        if publisher.recovered and publisher.recovered.decision is Decision.ROLLED_BACK and version is None:
            # The same command again, after a kill: it must not go back twice.
            return publisher.recovered
        kept = publisher.versions.numbers()
        earlier = [number for number in known.lineage if number != live and number in kept]
        if version is None and not earlier:
            raise UsageError(
                f"{publishing.name} has no earlier version to return to. "
                f"`isorun models` shows what is kept; name one with --to."
            )
        version = earlier[-1] if version is None else version
        if version == live:
            raise UsageError(f"Version {version} of {publishing.name} is live already. Choose another.")
        origin = f"from version {live}" if live else "from nothing live"
        entry = _entry(publisher, Decision.ROLLED_BACK, f"by hand, {origin}", version)
        known.lineage = [*(earlier[: earlier.index(version)] if version in earlier else earlier), version]
        known.on_hold = True
        return publisher.record(entry)


def promote(publishing: Publishing, version: int | None = None) -> Entry:
    """Publish the held candidate, or `version`, and end the hold."""
    with _existing(publishing) as publisher:
        known = publisher.history
        version = known.held if version is None else version
        if version is not None and version != publisher.live:
            return publisher.record(_entry(publisher, Decision.PROMOTED, "by hand", version))
        if not known.on_hold and known.held is None:
            raise UsageError(
                f"{publishing.name} has no held candidate and no hold. "
                "To publish a version that `isorun models` lists as kept, give its number."
            )
        known.on_hold, known.held = False, None
        return publisher.record(Entry(Decision.RELEASED, "the hold was ended by hand"))
