"""What a person does to a model by hand: roll it back, promote, accept an alarm, and pin a version."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from isorun.config.options import suggestion
from isorun.config.publishing import Publishing, folder_name
from isorun.errors import StoreError, UsageError
from isorun.retraining import alarms, status
from isorun.retraining.fleet import state as fleet_state
from isorun.retraining.history import Decision, Entry
from isorun.retraining.publish import Publisher, document, locked
from isorun.retraining.versions import VersionFolder
from isorun.system.lock import Lock

describe = status.describe

# The alarms that `accept` ends. The others have one remedy each, such as starting cron again.
_STATES = {
    "hook": "the failed on_promote hook",
    "stale": "unchanged inputs",
    "degraded": "the served model's score",
    "unfinished": "the starts that were killed",
}
_ACCEPTABLE = ("failed", "rejected", "held", *_STATES)


def chosen(publishing: Publishing, member: str | None) -> Publishing:
    """The file's one model, or that member of its fleet."""
    if not publishing.is_fleet:
        if member is not None:
            raise UsageError(f"{publishing.file} has no [fleet], and so no member {member[:60]!r}.")
        return publishing
    state = fleet_state.load(publishing)
    if member is None:
        example = next(iter(state.members), "NAME")
        raise UsageError(f"{publishing.name} is a fleet. Name one of its models, as in --member {example!r}.")
    # A value that cannot be typed goes by the name of its folder.
    if member not in (everyone := (*state.members, *state.vanished)):
        member = next((value for value in everyone if folder_name(value) == member), member)
    model = publishing.for_member(member)
    if member not in (*state.members, *state.vanished) and not VersionFolder(model.live).folder.exists():
        hint = suggestion(member, state.members)[:300] if state.members else "Run `isorun retrain` first."
        raise UsageError(f"{publishing.name} has no member {member[:60]!r}. {hint}")
    return model


@contextmanager
def _existing(publishing: Publishing) -> Iterator[Publisher]:
    if not VersionFolder(publishing.live).numbers():
        raise UsageError(f"{publishing.name} has no versions yet. Run `isorun retrain` first.")
    with locked(publishing) as publisher:
        yield publisher


def _require_kept(publisher: Publisher, version: int) -> None:
    kept = publisher.versions.numbers()
    if version not in kept:
        raise UsageError(
            f"Version {version} of {publisher.publishing.name} is not on disk: it was rejected, removed or "
            f"never made. Choose from: {', '.join(map(str, kept[-30:]))}."
        )


def _entry(publisher: Publisher, decision: Decision, reason: str, version: int) -> Entry:
    """Refuses a version that is gone or damaged."""
    _require_kept(publisher, version)
    try:
        gate = publisher.verified_manifest(version).get("gate") or {}
    except StoreError as error:
        raise StoreError(f"{error} Nothing was changed.") from None
    metric, score, whose = map(gate.get, ("metric", "score", "score_of"))
    return Entry(decision, reason, version, metric=metric, score=score, score_of=whose)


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
        known.on_hold, known.degraded = True, None
        return publisher.record(entry)


def promote(publishing: Publishing, version: int | None = None) -> Entry:
    """Publish the held candidate, or `version`, and end the hold. Data that failed a check is accepted."""
    with _existing(publishing) as publisher:
        known = publisher.history
        newest = known.unresolved()[:1]
        if version is None and not known.on_hold and newest and newest[0].checks and not newest[0].version:
            return _accept(publisher, ["held"])
        version = known.held if version is None else version
        if version is not None and version != publisher.live:
            entry = _entry(publisher, Decision.PROMOTED, "by hand", version)
            known.vouch_for(version)
            known.degraded = None
            return publisher.record(entry)
        if not known.on_hold and known.held is None:
            raise UsageError(
                f"{publishing.name} has no held candidate and no hold. "
                "To publish a version that `isorun models` lists as kept, give its number."
            )
        known.on_hold, known.held = False, None
        return publisher.record(Entry(Decision.RELEASED, "the hold was ended by hand"))


def pin(publishing: Publishing, version: int, remove: bool = False) -> list[int]:
    """Protect a version from retention, or end that. Return the pinned versions."""
    with _existing(publishing) as publisher:
        known = publisher.history
        if remove and version not in known.pinned:
            raise UsageError(f"Version {version} of {publishing.name} is not pinned. See `isorun models`.")
        if not remove:
            _require_kept(publisher, version)
        known.pinned = sorted({*known.pinned, version} - ({version} if remove else set()))
        publisher.save()
        return known.pinned


def accept(publishing: Publishing, member: str | None = None) -> list[tuple[Publishing, Entry]]:
    """End the alarms of a model, or of every member of a fleet, as a person has seen them."""
    if publishing.is_fleet and member is None:
        state = fleet_state.load(publishing)
        models = list(map(publishing.for_member, state.members))
    else:
        models = [chosen(publishing, member)]
        member = models[0].member
    done = _accept_vanished(publishing, member) if publishing.is_fleet else []
    fleet = fleet_state.load(publishing) if publishing.is_fleet else None
    for model in models:
        found = status.describe_safely(model, fleet) if len(models) > 1 else describe(model, fleet)
        if kinds := [alarm["kind"] for alarm in found["alarms"] if alarm["kind"] in _ACCEPTABLE]:
            with locked(model) as publisher:
                done.append((model, _accept(publisher, kinds)))
    if not done:
        raise UsageError(
            f"{publishing.name} has no failed check or bad decision to accept. "
            "`isorun models --check` lists what needs a person."
        )
    return done


def _accept(publisher: Publisher, kinds: list[str]) -> Entry:
    known = publisher.history
    entries = known.unresolved()
    reasons = [f"{entry.decision} on {alarms.when(entry.time)}" for entry in entries]
    reasons += [_STATES[kind] for kind in kinds if kind in _STATES]
    if entries and entries[0].checks and not entries[0].version:
        reasons[0] = entries[0].reason
        if known.failed_profile or known.failed_holdout_profile:
            known.profile, known.accepted_change = known.failed_profile or known.profile, True
            known.holdout_profile = known.failed_holdout_profile or known.holdout_profile
            reasons[0] = f"the next start trains on this data, though {entries[0].reason}"
        known.accepted_data_time = known.stale_data_time
    elif entries and entries[-1].checks:
        # The data that the held candidate was trained on is as it should be.
        known.vouch_for(entries[-1].version)
        with suppress(StoreError):
            known.profile = publisher.verified_manifest(entries[-1].version or 0).get("profile")
    known.failed_profile = known.failed_holdout_profile = known.hook_error = known.degraded = None
    known.hooks_done = []
    if "degraded" in kinds:
        known.accept_served()
    return publisher.record(Entry(Decision.ACCEPTED, "; ".join(reasons)))


def _accept_vanished(publishing: Publishing, member: str | None) -> list[tuple[Publishing, Entry]]:
    """The members' live folders stay, as something may still read them."""
    if not [value for value in fleet_state.load(publishing).vanished if member in (None, value)]:
        return []
    with Lock(VersionFolder(publishing.live).lock, f"The fleet {publishing.name}"):
        state = fleet_state.load(publishing)
        gone = [publishing.for_member(value) for value in state.vanished if member in (None, value)]
        state.vanished = [value for value in state.vanished if member not in (None, value)]
        fleet_state.save(publishing, state)
    reason = "it has left the fleet; its folders stay until you delete them"
    return [(m, Entry(Decision.ACCEPTED, reason, live=VersionFolder(m.live).live_version())) for m in gone]


def carry_out(
    verb: str, publishing: Publishing, member: str | None, version: int | None = None
) -> list[dict[str, Any]]:
    """Do "accept", "promote" or "rollback", update the Prometheus file, and return the decisions."""
    if verb == "accept":
        done = accept(publishing, member)
    else:
        model = chosen(publishing, member)
        done = [(model, (promote if verb == "promote" else rollback)(model, version))]
    done[0][1].warnings += filter(None, [status.export(publishing, {})])
    return [document(model, entry) for model, entry in done]
