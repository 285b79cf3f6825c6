"""Puts an ensemble's refitted members together again, with the weights that they had."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from isorun.core import spelling
from isorun.errors import UsageError
from isorun.results.result import RunResult
from isorun.results.trial_refs import RunTrial
from isorun.store.folders import Store
from isorun.trained.ensemble import folder as storage
from isorun.trained.publish import stage


def check_name(ensemble: RunResult, name: str) -> None:
    """Only an earlier refit of the same ensemble may be replaced."""
    before = storage.existing(Store(ensemble.dir.parent).folder(name))
    if before and (before.refit or {}).get("run") != ensemble.name:
        raise UsageError(
            f"The run {name} exists, and is no refit of {ensemble.name}. Choose another "
            f"{spelling.option('--name')}."
        )


def assemble(ensemble: RunResult, results: list[RunResult], name: str, origin: dict[str, Any]) -> RunResult:
    """`results` are in the order of the ensemble's members."""
    assert ensemble.ensemble
    names = [f"{member['run']}:{member['trial']}" for member in ensemble.ensemble["members"]]
    refits = dict(zip(names, results, strict=True))
    members = []
    for plan in storage.member_plans(ensemble.dir / storage.MODEL_FOLDER):
        result = refits[plan["name"]]
        code = stage.published_code(ensemble.dir / storage.MODEL_FOLDER / plan["folder"], result)
        members.append(storage.Member(plan, RunTrial(result, result.trials[0]), code))
    lacking = [member.plan["name"] for member in members if not (member.code and member.code.predicts)]
    document = {**ensemble.ensemble, "name": name, "missing": [], "without_predict": lacking}
    settings = replace(ensemble.settings, ensemble=document, refit=origin, folds=None, repeats=None)
    estimate = {metric: summary["mean"] for metric, summary in origin["estimate"].items()}
    folder = Store(ensemble.dir.parent).folder(name)
    return storage.write(folder, settings, members, [storage.Fold(estimate, None)], [])
