"""Locks a file's models, runs `prepare`, and settles those that need no training."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from isorun.config.options import absolute
from isorun.config.publishing import Publishing
from isorun.errors import IsorunError, UsageError
from isorun.retraining import alarms, changes, data_check, mlflow
from isorun.retraining.changes import Detector
from isorun.retraining.config import RetrainConfig, read_config
from isorun.retraining.fleet import members as fleet_members
from isorun.retraining.fleet import state as fleet_state
from isorun.retraining.fleet.members import Members
from isorun.retraining.gate.settings import MEMBER
from isorun.retraining.history import CLOCK_SLACK, MAX_STARTS, Decision, Entry
from isorun.retraining.publish import Publisher, explain, locked, report_failure, run_hooks
from isorun.retraining.task import ModelTask, data_folder
from isorun.retraining.versions import VersionFolder
from isorun.system.lock import Lock


class RetrainRequest(NamedTuple):
    files: list[str]
    # Parsed options that win over every file's.
    flags: Mapping[str, Any]
    store: str | None = None
    force: bool = False

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(absolute(file, "") for file in self.files))


def _prepared(publishing: Publishing, request: RetrainRequest) -> RetrainConfig:
    """Run `prepare`, and read the file with the inputs that it has made."""
    mlflow.require(publishing)
    config = read_config(publishing, request.flags, request.store, before_prepare=True)
    for command in config.prepare:
        from isorun.retraining.hooks import run_hook

        given = {"name": publishing.name, "file": publishing.file, "path": str(publishing.live)}
        if error := run_hook(command, given, publishing.base, config.prepare_timeout, "prepare_timeout"):
            raise IsorunError(f"prepare failed: {error}")
    return read_config(publishing, request.flags, request.store) if "prepare" in publishing.table else config


def _refuse_new_file(publishing: Publishing, request: RetrainRequest) -> None:
    """A file that was never right leaves nothing behind."""
    if not VersionFolder(publishing.live).folder.exists():
        read_config(publishing, request.flags, request.store, before_prepare=True)


def start_model(task: ModelTask, publishing: Publishing, request: RetrainRequest) -> None:
    """Afterwards the task has its entry, or must train."""
    _refuse_new_file(publishing, request)
    if fleet_state.exists(publishing):
        raise UsageError(
            f"{publishing.live} holds a fleet. Add [fleet] again, or choose another publish.path."
        )
    task.publisher = publisher = task.lock.enter_context(locked(publishing))
    publisher.started()
    _detect(task, publisher, _prepared(publishing, request), Detector(request.force), request.force)


def starts_afresh(publisher: Publisher, force: bool) -> bool:
    """After a failure, --force distrusts the folds that had finished."""
    return force and any(entry.decision is Decision.FAILED for entry in publisher.history.entries[-1:])


def _detect(
    task: ModelTask, publisher: Publisher, config: RetrainConfig, detector: Detector, force: bool
) -> None:
    publisher.use_store(config.store)
    if not publisher.recovered:
        task.warnings += publisher.catch_up()
    task.inputs, task.cause = detector.detect(config, publisher)
    if task.cause:
        for alarm in alarms.unfinished(publisher.history.unended):
            # Those starts could tell no one, and this one may be killed too.
            task.warnings += [
                alarm.message,
                *report_failure(publisher.publishing, alarm.message, publisher.live),
            ]
            task.keeps_dying = True
        changes.check_functions(task.inputs)
        publisher.versions.check_links()
        if starts_afresh(publisher, force):
            publisher.history.pending = None
    elif publisher.recovered and publisher.recovered.run and publisher.recovered.version:
        # The process that decided this died before it could say so.
        task.entry = publisher.recovered
    else:
        task.entry = _unchanged(task.inputs, publisher)


def _unchanged(inputs: changes.Inputs, publisher: Publisher) -> Entry:
    known, publishing = publisher.history, publisher.publishing
    before = dict(vars(known))
    profile = data_check.reference(publisher)
    if profile is None and publisher.live and inputs.settings.data and not known.unresolved():
        # The live version is from before profiles were stored.
        with suppress(UsageError):
            profile = known.profile = data_check.examine(inputs, None).profile
    if inputs.config.checks.max_age:
        known.data_time = known.data_time or data_check.data_time(inputs, publisher, profile)
        if failures := data_check.too_old(inputs, publisher, known.data_time):
            return data_check.hold(publisher, failures, None)
    entry = Entry(Decision.UNCHANGED, changes.reason_to_skip(publisher), live=publisher.live)
    if publisher.live is None and (last := publisher.baseline):
        entry.warnings.append(f"{publishing.live} is gone; `isorun promote` with version {last} puts it back")
    if known.unresolved():
        known.resolved, known.failed_profile, known.failed_holdout_profile = True, None, None
    known.unended = 0
    if publishing.member is not None and vars(known) == before:
        # The fleet's own state records this start, which spares a write for each member.
        return entry
    # With their new times, large files that were only touched are not read again.
    known.inputs = inputs.prints
    if not known.unresolved():
        publisher.succeeded()
    publisher.save()
    return entry


def find_members(publishing: Publishing, config: RetrainConfig, folder: str | None = None) -> Members:
    """`folder` takes the place of the store, for a dry run."""
    assert config.fleet
    if config.fleet.files:
        return fleet_members.of_files(config.fleet.files, publishing.base)
    assert config.fleet.by and config.settings.data
    sources = {"data": config.settings.data}
    if config.gate and config.gate.holdout and MEMBER not in config.gate.holdout:
        sources["holdout"] = config.gate.holdout
    place = data_folder(folder or config.store, publishing)
    return fleet_members.of_column(config.fleet.by, sources, config.table_params, place)


def member_config(publishing: Publishing, config: RetrainConfig, members: Members) -> RetrainConfig:
    assert config.fleet and publishing.member is not None
    gate, settings = config.gate, replace(config.settings, data=members.data[publishing.member])
    if gate and gate.holdout and MEMBER in gate.holdout:
        name = publishing.member if config.fleet.files else publishing.live.name
        gate = gate._replace(holdout=gate.holdout.replace(MEMBER, name))
    elif gate and gate.holdout and config.fleet.by:
        if publishing.member not in members.holdouts:
            raise UsageError(f"{gate.holdout} has no rows for this member. Add some, or use gate.time.")
        gate = gate._replace(holdout=members.holdouts[publishing.member])
    if not settings.threads and settings.backend.address is None:
        # Otherwise each member would take every core, and they would train one after another.
        from isorun.system.host import Host

        cores = Host().cores()
        if (at_once := min(settings.jobs or cores, len(members.data))) > 1:
            settings = replace(settings, threads=max(1, cores // at_once))
    return config._replace(settings=settings, gate=gate)


class FleetTask:
    """A fleet's start. `task` stands for the fleet itself, and gets an entry only if no member is reached."""

    def __init__(self, task: ModelTask, publishing: Publishing, request: RetrainRequest) -> None:
        self.task, self._publishing, self._request = task, publishing, request
        self.members: list[ModelTask] = []
        self.new: list[str] = []
        self.state = fleet_state.FleetState(publishing.name)
        self.is_first, self.is_over = True, False
        self._ready: tuple[RetrainConfig, Members] | None = None

    def start(self) -> None:
        publishing = self._publishing
        _refuse_new_file(publishing, self._request)
        folder = VersionFolder(publishing.live)
        if publishing.live.is_symlink() and folder.history.exists():
            raise UsageError(f"{publishing.live} holds a single model. Give the fleet another publish.path.")
        folder.create()
        self.task.lock.enter_context(Lock(folder.lock, f"The fleet {publishing.name}"))
        folder.remove_leftovers()
        self.state = state = fleet_state.load(publishing)
        now = time.time()
        state.starts = [*(each for each in state.starts[1 - MAX_STARTS :] if each <= now + CLOCK_SLACK), now]
        try:
            config = _prepared(publishing, self._request)
            members = find_members(publishing, config)
        except Exception as error:
            state.failure = explain(error)
            with suppress(IsorunError):
                fleet_state.save(publishing, state)
            raise
        self.is_first, earlier = not state.members, {*state.members, *state.vanished}
        self.new = sorted(members.data.keys() - earlier)
        state.members, state.vanished = sorted(members.data), sorted(earlier - members.data.keys())
        if members.unassigned <= state.unassigned:
            self.task.minor_warnings += members.warnings
        state.failure, state.unassigned = None, members.unassigned
        fleet_state.save(publishing, state)
        self.task.warnings += members.warnings
        self._ready = config, members

    def due(self) -> Iterator[ModelTask]:
        """Lock each member only as its turn comes, and yield those that must train."""
        if not self._ready:
            return
        config, members = self._ready
        detector = Detector(self._request.force)
        for publishing in map(self._publishing.for_member, self.state.members):
            self.members.append(task := ModelTask(publishing.file, publishing.name, publishing))
            with task.catching_errors():
                task.publisher = publisher = task.lock.enter_context(locked(publishing))
                own = member_config(publishing, config, members)
                _detect(task, publisher, own, detector, self._request.force)
            if task.entry:
                task.close()
            else:
                yield task

    def close(self) -> None:
        for member in self.members:
            member.close()

    def finish(self) -> None:
        reached_all = len(self.members) == len(self.state.members) and all(
            each.entry for each in self.members
        )
        self.is_over = reached_all or not self._ready
        if not (self._ready and reached_all):
            return
        self.state.waiting = [t.publishing.member or "" for t in self.members if t.waiting and t.publishing]
        self.state.finished = time.time()
        for publishing in map(self._publishing.for_member, self.state.vanished):
            self.members.append(task := ModelTask(publishing.file, publishing.name, publishing))
            task.entry = Entry(Decision.HELD, "it has vanished from the data", live=task.live_version())
            run_hooks(publishing, task.entry)
        with self.task.catching_errors():
            fleet_state.save(self._publishing, self.state)
