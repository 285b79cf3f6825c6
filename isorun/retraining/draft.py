"""Assembles a new version's folder: the models, the worker and the manifest."""

from __future__ import annotations

import math
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from isorun.core.input_roles import imported_modules, is_code
from isorun.inputs.published_code import copy_code
from isorun.results.result import RunResult
from isorun.results.trial_refs import RunTrial
from isorun.retraining.changes import Inputs
from isorun.retraining.history import Entry
from isorun.store.folders import WORKER_FOLDER
from isorun.trained.publish import stage as staging
from isorun.trained.published import Manifest

# In a version that was refitted on the holdout too: the model that the gate scored, published in its turn.
GATED_FOLDER = "gated"
_MAX_LISTED_FILES = 1000


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def stage(folder: Path, result: RunResult, inputs: Inputs) -> Manifest:
    """Copy the result's best trial, or its ensemble, into `folder`. Return the start of its manifest."""
    assert result.best
    folder.mkdir()
    imported, gate = imported_modules(inputs.prints), inputs.config.gate
    code = None
    if inputs.settings.worker:
        code = staging.Code(
            staging.entry_of(inputs.code, imported, inputs.sources.module), inputs.code, imported, True
        )
    elif not result.ensemble:
        copy_code(folder / WORKER_FOLDER, inputs.code, imported, inputs.sources.module)
    staged = staging.stage(RunTrial(result, result.best), folder, code, metrics=[gate.metric] if gate else [])
    sizes = [size for job in result.best.jobs for each in job.attempts[-1:] if (size := each.batch_size)]
    if sizes and "batch_size" in staged["params"]:
        # Memory may have run out at the size that was asked for.
        staged["params"] = {**staged["params"], "batch_size": min(sizes)}
    return staged


def write_manifest(
    folder: Path,
    staged: Manifest,
    entry: Entry,
    scores: Mapping[str, float],
    inputs: Inputs,
) -> None:
    """`staged` is all that is known already."""
    settings, prints, profile = inputs.settings, inputs.prints, staged["profile"]
    gate = {
        "metric": entry.metric,
        "score": entry.score,
        "score_of": entry.score_of,
        "refit_score": entry.refit_score,
        "metrics": {name: finite(value) for name, value in scores.items()},
    }
    saved = (
        path for name in staged["models"] for path in sorted((folder / name).rglob("*")) if path.is_file()
    )
    schema = (
        {name: column["kind"] for name, column in profile["columns"].items()} if profile["unit"] else None
    )
    assert entry.version
    manifest: Manifest = {
        "version": entry.version,
        "time": entry.time,
        "folds": settings.folds,
        "git": git_state(settings.cwd, [known.path for role, known in prints.items() if is_code(role)]),
        "data": {"rows": profile.get("all_rows", profile.get("rows")), "schema": schema},
        "data_sha256": prints["data"].digest if "data" in prints else None,
        "inputs": {role: {"path": known.path, "sha256": known.digest} for role, known in prints.items()},
        "gate": gate if inputs.config.gate else None,
        "files": [str(path.relative_to(folder)) for path in saved][:_MAX_LISTED_FILES],
    }
    staging.seal(folder, staged | manifest)


def git_state(folder: str, code: list[str]) -> dict[str, Any] | None:
    """The commit that `folder` is at, and whether a tracked file or the worker's code differs from it."""
    try:
        listing = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=no").splitlines()
        commit = next(line.split()[2] for line in listing if line.startswith("# branch.oid "))
        root = _git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")
        inside = [path for path in map(os.path.realpath, code) if Path(path).is_relative_to(root)]
        untracked = inside and _git(folder, "ls-files", "--others", "--exclude-standard", "--", *inside)
    except (OSError, subprocess.SubprocessError, StopIteration):
        return None
    is_dirty = bool(untracked) or any(not line.startswith("#") for line in listing)
    return {"commit": commit, "dirty": is_dirty} if commit.isalnum() else None


def _git(folder: str, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True
    )
    return os.fsdecode(done.stdout)
