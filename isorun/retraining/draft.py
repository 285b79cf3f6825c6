"""Assembles a new version's folder: the models, the worker and the manifest."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

from isorun.core.input_roles import imported_modules, is_code
from isorun.inputs.git import git_state
from isorun.inputs.published_code import copy_code
from isorun.results.result import RunResult
from isorun.results.trial_refs import RunTrial
from isorun.retraining import private_values
from isorun.retraining.changes import Inputs
from isorun.retraining.history import Entry
from isorun.retraining.steps import Steps
from isorun.store.folders import WORKER_FOLDER
from isorun.trained import own_code, published
from isorun.trained.predict import answers
from isorun.trained.publish import loader_file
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
    if inputs.settings.worker and not result.ensemble:
        included = [known.path for role, known in inputs.prints.items() if role.startswith("include ")]
        code = staging.code_of(RunTrial(result, result.best), None, included)
        staging.check_included(included, [code])
    elif not result.ensemble:
        stored = own_code.last_stored(result, result.best.jobs)
        files, imported = (own_code.from_store(stored, paths) for paths in (inputs.code, imported))
        copy_code(folder / WORKER_FOLDER, files, imported, inputs.sources.module)
    staged = staging.stage(RunTrial(result, result.best), folder, code, metrics=[gate.metric] if gate else [])
    if code and not code.predicts:
        staged["answers"] = None  # There is nothing to try out.
    sizes = [size for job in result.best.jobs for each in job.attempts[-1:] if (size := each.batch_size)]
    if sizes and "batch_size" in staged["params"]:
        # Memory may have run out at the size that was asked for.
        staged["params"] = {**staged["params"], "batch_size": min(sizes)}
    return staged


def try_out(folder: Path, staged: Manifest, trained: RunResult) -> Steps[None]:
    """Raise if the staged model needs a file outside `folder`. Note in `staged` where its answers are."""
    if staged["worker"] and "answers" not in staged:
        loader_file.write(folder)
        model, options = published.model_of(folder, staged, str(folder)), answers.options_of(trained.settings)
        staged["answers"] = yield from answers.record_for_folder(model, trained, folder.parent, options)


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
        "data": {"rows": profile.get("all_rows", profile.get("rows")), "schema": schema},
        "git": staged.get("git")
        or git_state(settings.cwd, [known.path for role, known in prints.items() if is_code(role)]),
        "data_sha256": prints["data"].digest if "data" in prints else None,
        "inputs": staging.listed_inputs(prints),
        "gate": gate if inputs.config.gate else None,
        "files": [str(path.relative_to(folder)) for path in saved][:_MAX_LISTED_FILES],
    }
    manifest["profile"] = private_values.public(profile, inputs.config.store, folder.parent)
    staging.seal(folder, staged | manifest)
