"""Prepares one job of a stored run to run again in the foreground."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from isorun.core import function_file
from isorun.core.protocol import SPEC_FILE
from isorun.core.records import Attempt, Status
from isorun.core.worker_ref import WorkerRef
from isorun.errors import UsageError
from isorun.inputs import snapshot, source_scan
from isorun.inputs.watched import changed_inputs, fingerprint_inputs
from isorun.launch.templates import child_environment
from isorun.store.folders import RunFolder
from isorun.store.ledger import Ledger
from isorun.supervisor import specs
from isorun.system.interpreter import python_command
from isorun.system.stored_code import read


class Replay(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    label: str
    dir: str
    changed: list[str]
    # The files that have changed, and whose stored copies it runs.
    edited: list[str]


def prepare(
    folder: RunFolder, trial: int | None, fold: int | None, debug: bool, current_code: bool = False
) -> Replay:
    """Without `trial` or `fold`: the first failed job that matches, or else the first."""
    with Ledger(folder.ledger) as ledger:
        header = ledger.header()
        trials = ledger.trials() if header else []
    matches = [
        (record, job)
        for record in trials
        for job in record.jobs
        if trial in (None, record.number) and fold in (None, job.fold or 0)
    ]
    if header and header.settings.ensemble:
        raise UsageError(f"{folder.name} is an ensemble, which has no jobs to replay. Name a member's run.")
    if not header or not matches:
        folds = len(trials[0].jobs) if trials else 0
        raise UsageError(
            f"{folder.name} has no such job. Its {len(trials)} trials and {folds} folds count from 0."
        )
    record, job = next((match for match in matches if match[1].status is Status.FAILED), matches[0])
    last = job.attempts[-1] if job.attempts else Attempt(1, code=header.code)
    code = None if current_code else snapshot.load(folder, last.code)
    found = code.verified().sources if code else source_scan.inspect(header.settings)
    if code and (function := code.folder / function_file.FILE).exists():
        found.worker = str(WorkerRef.pickled(function))
    replaced = code.replaced() if code else {}
    header = replace(header, fingerprints=code.prints) if code else header
    current = fingerprint_inputs(header.settings, found, header.fingerprints, stored=replaced)
    scratch = RunFolder(Path(tempfile.mkdtemp(prefix="isorun-replay-")))
    spec = replace(
        specs.build(header.settings, found, scratch, record, job, last),
        start="exec",
        files={"tree": code.tree, "stored_cwd": code.cwd, "project": [], "learns": False} if code else None,
        batch_size=last.batch_size if last.batch_size != last.requested_batch_size else None,
        requested_batch_size=last.requested_batch_size,
    )
    for path in (spec.folder, spec.dir):
        os.makedirs(path)
    Path(spec.folder, SPEC_FILE).write_text(spec.to_json())
    command = python_command("isorun.child.replay", Path(spec.folder, SPEC_FILE), int(debug))
    label = f"trial {record.number}" + ("" if job.fold is None else f" fold {job.fold}")
    changed = changed_inputs(header, current)
    edited = [
        known.path for known in replaced.values() if code and read(code.tree + known.path) != read(known.path)
    ]
    return Replay(command, child_environment(spec), label, spec.dir, changed, edited)
