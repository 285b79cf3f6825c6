"""Stores an ensemble as a run of one trial, whose folder is also a published model.

    manifest.json, isorun_model.py, worker/     what any published model has
    model/ensemble.json                         the members' weights and columns
    model/member-0/ ...                         each member, published in its turn

The members' files are hard links, so they cost no space, and outlive `clean` of the runs that they came from.
"""

from __future__ import annotations

import json
import os
import socket
import time
from contextlib import ExitStack, closing
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

from isorun.core import file_kinds, spelling
from isorun.core.notes import Note
from isorun.core.protocol import OOF_FILE
from isorun.core.records import (
    Attempt,
    Fingerprint,
    JobRecord,
    Metrics,
    Outcome,
    RunStatus,
    Status,
    TrialRecord,
)
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.inputs import snapshot
from isorun.loader.blend import PLAN_FILE
from isorun.predictions.oof import OutOfFold
from isorun.results.result import RunResult, read
from isorun.results.trial_refs import RunTrial
from isorun.store import users_files
from isorun.store.folders import RunFolder
from isorun.store.ledger import Header, LedgerWriter
from isorun.system import atomic, copies, drafts
from isorun.system.lock import Lock
from isorun.trained import own_code, published
from isorun.trained.publish import stage
from isorun.trained.published import Model

MODEL_FOLDER = stage.ENSEMBLE_MODEL


class Member(NamedTuple):
    # Its entry in ensemble.json.
    plan: dict[str, Any]
    # The trial that has its models. None if they are gone.
    source: RunTrial | None
    code: stage.Code | None


class Fold(NamedTuple):
    metrics: Metrics
    oof: OutOfFold | None


def existing(folder: RunFolder) -> RunResult | None:
    """The ensemble of that name, if there is one. Anything else in its place is refused."""
    if not os.path.lexists(folder.path) or (folder.path.is_dir() and not os.listdir(folder.path)):
        return None
    if folder.ledger.exists() and (result := read(folder)).ensemble:
        return result
    raise UsageError(
        f"{folder.path} exists and is not an ensemble. Choose another {spelling.option('--name')}."
    )


def write(
    folder: RunFolder, settings: Settings, members: list[Member], folds: list[Fold], notes: list[Note]
) -> RunResult:
    """Assemble the run beside its place and rename it there, so that it appears whole or not at all."""
    with drafts.beside(folder.path) as draft:
        _write_model(draft, members, settings.ensemble or {})
        _keep_configuration(draft, members)
        _write_run(RunFolder(draft), settings, folds, notes, _files_read(members))
        atomic.sync_tree(draft)
        with drafts.turn(folder.path.parent), ExitStack() as stack:
            if existing(folder):
                stack.enter_context(Lock(folder.lock, f"The run {folder.name}"))
                added = published.added_files(folder.path)
                users_files.carry(filterfalse(users_files.is_of_a_run, added), folder.path, draft)
            drafts.install(draft, folder.path)
            return read(folder)


def _keep_configuration(folder: Path, members: list[Member]) -> None:
    """Each member's `predict` gets the configuration files of its own run. They are not published."""
    for number, source in enumerate(member.source for member in members):
        if source and (code := own_code.last_stored(source.result, source.trial.jobs)):
            read = {known.path for known in own_code.files_read(code.replaced()).values()}
            for path in read | set(filter(file_kinds.is_configuration, code.paths())):
                target = Path(f"{folder}/{snapshot.FOLDER}/member-{number}{path}")
                target.parent.mkdir(parents=True, exist_ok=True)
                copies.link_file(code.tree + path, str(target))


def _files_read(members: list[Member]) -> dict[str, Fingerprint]:
    return {
        f"{role} for {source.name}": known
        for source in (member.source for member in members if member.source)
        if (code := own_code.last_stored(source.result, source.trial.jobs))
        for role, known in own_code.files_read(code.prints).items()
    }


def _write_model(folder: Path, members: list[Member], document: dict[str, Any]) -> None:
    (folder / MODEL_FOLDER).mkdir()
    plans, libraries = [], dict[str, str]()
    for number, member in enumerate(members):
        plans.append({**member.plan, "folder": f"member-{number}"})
        if member.source:
            place = folder / MODEL_FOLDER / f"member-{number}"
            place.mkdir()
            published.write_manifest(
                place, staged := stage.stage(member.source, place, member.code, link=True)
            )
            libraries |= staged["libraries"]
    (folder / MODEL_FOLDER / PLAN_FILE).write_text(json.dumps({"members": plans}, indent=1) + "\n")
    stage.seal(
        folder,
        stage.ensemble_worker(folder) | {"ensemble": document, "whole_numbers": None, "libraries": libraries},
    )


def _write_run(
    folder: RunFolder,
    settings: Settings,
    folds: list[Fold],
    notes: list[Note],
    prints: dict[str, Fingerprint],
) -> None:
    now = time.time()
    with closing(LedgerWriter(folder.ledger)) as ledger:
        ledger.put_header(Header(settings, prints, RunStatus.COMPLETE, None, now, notes))
        ledger.put_trial(TrialRecord(0, {}, Status.SUCCEEDED))
        for number, fold in zip(settings.fold_numbers, folds, strict=True):
            attempt = Attempt(1, outcome=Outcome.SUCCEEDED, host=socket.gethostname(), started=now)
            ledger.put_job(0, JobRecord(number, Status.SUCCEEDED, fold.metrics))
            ledger.put_attempt(0, number, attempt)
            os.makedirs(folder.job(0, number))
            os.makedirs(folder.attempt(0, number, 1))
            Path(folder.log(0, number, 1)).write_text("An ensemble trains nothing. See its members' logs.\n")
            if fold.oof:
                fold.oof.save(Path(folder.job(0, number), OOF_FILE))
        ledger.commit()


def member_plans(model_dir: Path) -> list[dict[str, Any]]:
    plans: list[dict[str, Any]] = json.loads((model_dir / PLAN_FILE).read_bytes())["members"]
    return plans


def members_of(model: Model) -> list[Model]:
    root = Path(model.folders[0])
    return [published.open_model(root / plan["folder"], model.cwd) for plan in member_plans(root)]
