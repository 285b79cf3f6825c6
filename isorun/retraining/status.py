"""Describes models for `isorun models`, the Prometheus file and the web page. It takes no lock."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from isorun.config.publishing import Publishing, folder_name, name_of, read_publishing
from isorun.core import spelling
from isorun.errors import IsorunError, UsageError
from isorun.retraining import alarms, upgrades
from isorun.retraining.alarms import Alarm
from isorun.retraining.checks.settings import read_checks
from isorun.retraining.fleet import state as fleet_state
from isorun.retraining.fleet.state import FleetState
from isorun.retraining.history import Decision, Entry
from isorun.retraining.publish import Publisher, explain
from isorun.retraining.versions import VersionFolder
from isorun.store.folders import RETRAIN_FILE, RunFolder, Store
from isorun.system import lock

Document = dict[str, Any]


class Status(NamedTuple):
    models: list[Document]
    # Empty, or one document with the alarms that concern a whole fleet.
    fleets: list[Document]


def _blank(name: str, file: str, path: str | None) -> Document:
    return {
        **dict.fromkeys(("live", "held", "last_success", "last_start", "next_start_due", "trained")),
        **dict.fromkeys(("fleet", "member", "error", "score")),
        "name": name,
        "file": file,
        "path": path,
        "on_hold": False,
        "versions": [],
        "pinned": [],
        "history": [],
        "served": [],
        "checks": [],
        "alarms": [],
    }


def _damaged(document: Document, error: Exception) -> Document:
    return {**document, "error": explain(error), "alarms": [Alarm("damaged", explain(error))._asdict()]}


def describe(publishing: Publishing, fleet: FleetState | None = None) -> Document:
    """One model, which may be a member of `fleet`. Raises StoreError if its history is damaged."""
    publisher = Publisher(publishing)
    known, live = publisher.history, publisher.live
    # A history from before starts were recorded still shows the last one that ended.
    ended = max([known.last_success or 0, *(entry.time for entry in known.entries[-1:])])
    starts = fleet.starts if fleet else known.starts or [ended] * bool(ended)
    silence = read_checks(publishing).max_silence
    is_running = known.unended > 1 and lock.is_held(publisher.versions.lock)
    found = list(alarms.of_history(known, starts[-1] if starts else None, is_running))
    trained = None
    if live:
        try:
            trained = publisher.verified_manifest(live, quick=True).get("time")
        except IsorunError as error:
            found.append(Alarm("damaged", str(error)))
        if trouble := upgrades.trouble(publishing.live, try_it=False):
            found.append(Alarm("libraries", trouble))
    elif not found and not (fleet and publishing.member in fleet.waiting):
        found.append(Alarm("no_model", f"nothing is live at {publishing.live}"))
    success = known.last_success
    if not fleet:
        found += alarms.stopped(starts, silence, time.time())
    elif publishing.member in fleet.vanished:
        found.append(Alarm("vanished", "it is no longer in the data"))
    elif success and not known.unresolved() and not _was_held(known.entries, fleet.finished or 0, ended):
        # An unchanged member's history is not written again.
        success = max(success, fleet.finished or 0)
    return _blank(publishing.name, publishing.file, str(publishing.live)) | {
        "fleet": fleet and fleet.name,
        "member": publishing.member,
        "live": live,
        "on_hold": known.on_hold,
        "held": known.held,
        "versions": publisher.versions.numbers(),
        "pinned": known.pinned,
        "last_success": success,
        "last_start": starts[-1] if starts else None,
        "next_start_due": alarms.deadline(starts, silence),
        "trained": trained,
        "history": list(map(vars, known.entries)),
        "score": _live_score(known.entries, live),
        "served": [
            {
                "time": e.time,
                "version": e.served_version,
                "metric": e.metric,
                "score": e.served_score,
                "rows": e.served_rows,
            }
            for e in known.entries
            if e.served_score is not None
        ],
        "checks": [check for entry in known.unresolved() for check in entry.checks],
        "alarms": [alarm._asdict() for alarm in found],
    }


def _live_score(entries: list[Entry], live: int | None) -> Document | None:
    """The live version's newest score on a holdout: as a candidate, or as the model that one had to beat."""
    lives_before = [None, *(entry.live for entry in entries)]
    for entry, before in reversed(list(zip(entries, lives_before, strict=False)) if live else []):
        is_own = entry.version == live
        score, whose = (entry.score, entry.score_of) if is_own else (entry.live_score, entry.live_score_of)
        # A decision by hand has no run, and only repeats the score of the version's first night.
        if score is not None and entry.run and (is_own or live in (before, entry.live)):
            return {"metric": entry.metric, "score": score, "of": whose, "time": entry.time}
    return None


def describe_safely(publishing: Publishing, fleet: FleetState | None = None) -> Document:
    """As `describe`, but damage is an alarm."""
    try:
        return describe(publishing, fleet)
    except (IsorunError, OSError) as error:
        blank = _blank(publishing.name, publishing.file, str(publishing.live))
        with suppress(IsorunError, OSError):  # The link says what is live, whatever the history does.
            versions = VersionFolder(publishing.live)
            blank |= {"live": versions.live_version(), "versions": versions.numbers()}
        return _damaged(blank | {"fleet": fleet and fleet.name, "member": publishing.member}, error)


def describe_fleet(publishing: Publishing) -> tuple[Document, FleetState]:
    document: Document = _blank(publishing.name, publishing.file, str(publishing.live)) | {
        "members": [],
        "vanished": [],
    }
    try:
        state, silence = fleet_state.load(publishing), read_checks(publishing).max_silence
    except IsorunError as error:
        return _damaged(document, error), FleetState(publishing.name)
    found = list(alarms.stopped(state.starts, silence, time.time()))
    if state.failure:
        found.append(Alarm("failed", state.failure))
    elif not state.members:
        found.append(Alarm("no_model", f"nothing is live at {publishing.live}"))
    return document | {
        "members": state.members,
        "vanished": state.vanished,
        "last_success": state.finished,
        "last_start": state.starts[-1] if state.starts else None,
        "next_start_due": alarms.deadline(state.starts, silence),
        "alarms": [alarm._asdict() for alarm in found],
    }, state


def _was_held(entries: list[Entry], finished: float, ended: float) -> bool:
    """Whether the fleet's last night stopped this member, which was then accepted or promoted by hand."""
    last = [entry.decision for entry in entries if entry.time <= finished][-1:]
    return finished <= ended and last not in ([Decision.PROMOTED], [Decision.KEPT])


def _each_model(publishing: Publishing) -> Iterator[Document]:
    """The file's model, or its fleet followed by each member."""
    if not publishing.is_fleet:
        yield describe_safely(publishing)
        return
    document, state = describe_fleet(publishing)
    yield document
    for value in sorted({*state.members, *state.vanished}):
        yield describe_safely(publishing.for_member(value), state)


def of_file(publishing: Publishing) -> Status:
    first, *members = _each_model(publishing)
    return Status(members, [first]) if publishing.is_fleet else Status([first], [])


def export(publishing: Publishing, latest: dict[str, Entry]) -> str | None:
    """Write the Prometheus file, if there is one. Return a warning if that fails."""
    if not publishing.prometheus:
        return None
    from isorun.retraining import prometheus

    try:
        prometheus.write(publishing.prometheus, _each_model(publishing), latest)
    except OSError as error:
        return f"the Prometheus file could not be written: {explain(error)}"
    return None


def overview(files: list[str], member: str | None = None, store: str | None = None) -> Status:
    """The models of these files or, with none, of the store. Damage is an alarm, and raises nothing."""
    if not files and not (files := files_in(Store(store))):
        raise UsageError(
            f"No model has been retrained in {Store(store).path}. Name a TOML file, or give "
            f"{spelling.option('--store')}."
        )
    found = Status([], [])
    for publishing in map(read_publishing, files):
        own = of_file(publishing)
        found.fleets.extend(own.fleets)
        found.models.extend(model for model in own.models if _is_named(model, member))
    for model in (model for model in found.models if model["live"]):
        model["alarms"] = [alarm for alarm in model["alarms"] if alarm["kind"] != "libraries"]
        if trouble := upgrades.trouble(Path(model["path"])):
            model["alarms"].append(Alarm("libraries", trouble)._asdict())
    if member is not None and not found.models:
        raise UsageError(
            f"No fleet here has a member {member[:60]!r}. Leave {spelling.option('--member')} out to list "
            "them."
        )
    return found


def _is_named(model: Document, member: str | None) -> bool:
    return member is None or (
        model["member"] is not None and member in (model["member"], folder_name(model["member"]))
    )


def mark_run(folder: RunFolder, file: str) -> None:
    """Record which TOML file a run belongs to. The path is relative, so that a project can be moved."""
    folder.lock.touch()
    relative = os.path.relpath(os.path.realpath(file), folder.path.parent.resolve())
    (folder.path / RETRAIN_FILE).write_text(json.dumps({"file": relative}))


def files_in(store: Store) -> list[str]:
    """The TOML files whose models have runs in this store, and that still exist."""
    found = set()
    for marker in store.path.glob(f"*/{RETRAIN_FILE}"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            found.add((store.path / json.loads(marker.read_bytes())["file"]).resolve())
    return sorted(str(path) for path in found if path.is_file())


def models(store: Store | str | None = None) -> list[Document]:
    """Every model that trains in this store. A fleet's own alarms are added to each of its members."""
    found = []
    for file in files_in(store if isinstance(store, Store) else Store(store)):
        try:
            status = of_file(read_publishing(file))
        except IsorunError as error:
            found.append(_damaged(_blank(name_of(file), file, None), error))
            continue
        shared = [alarm for fleet in status.fleets for alarm in fleet["alarms"]]
        found += [
            {**model, "alarms": [*model["alarms"], *shared]} for model in status.models
        ] or status.fleets
    return found
