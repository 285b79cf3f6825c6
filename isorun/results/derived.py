"""What every view says about a refit or an ensemble, and which of the two to make next."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from isorun.core.records import RunStatus, Status
from isorun.core.text import format_number, plain, plural
from isorun.results.rerun_command import quoted, store_flag
from isorun.store import files

if TYPE_CHECKING:
    from isorun.results.result import RunResult


def remarks(result: RunResult) -> list[str]:
    """Sentences on where the run's scores come from. None for an ordinary run."""
    lines = _of_ensemble(result.ensemble) if result.ensemble else []
    lines += _of_refit(result.refit, bool(result.ensemble)) if result.refit else []
    return [*map(plain, lines), *warnings(result)]


def _of_refit(origin: dict[str, Any], is_ensemble: bool) -> list[str]:
    source = origin["run"] if is_ensemble else f"{origin['run']}:{origin['trial']}"
    stages = origin["fit_epochs"][:-1]
    length = (
        f", for {' + '.join([*map(str, stages), plural(origin['epochs'], 'epoch')])}"
        if origin["epochs"]
        else ""
    )
    return [
        f"A refit of {source} on all rows{length}. No rows are left to score it on, so its scores are "
        f"an estimate: those of {source} in cross-validation."
    ]


def _of_ensemble(document: dict[str, Any]) -> list[str]:
    metric, best = document["metric"], "{run}:{trial}".format(**document["best_member"])
    score, single, blend = (format_number(document[key]) for key in ("score", "best_single", "blend_score"))
    among = plural(document["candidates"], "trial")
    if document["improves"]:
        lines = [
            f"A blend of {len(document['members'])} of {among} has {metric} {score}, against {single} for "
            f"the best one, {best}. Each fold was scored with weights from the other folds."
        ]
    elif document["candidates"] == 1:
        lines = [f"{best} is the only complete trial, and so the only member."]
    else:
        lines = [
            f"No blend of the {among} beats the best one, {best}, so it is the only member: {metric} {blend} "
            f"against {single}."
        ]
        if score != single:
            lines.append(
                f"Its {single} is the best of many. Chosen on other folds, the best trial scores {score}."
            )
    if (pruned := document.get("pruned", 0)) >= document["candidates"]:
        lines.append(
            f"Pruning left out {plural(pruned, 'trial')}. For more to choose from, search with --pruner none."
        )
    if lacking := document["without_predict"]:
        lines.append(f"{', '.join(lacking)} had no function predict, so predicting needs --worker.")
    return lines


def warnings(result: RunResult) -> list[str]:
    """The warnings that are stored with an ensemble, which has no jobs to give them."""
    return [plain(note.text) for note in result.header.notes] if result.ensemble else []


def next_commands(result: RunResult) -> list[str]:
    """Lines that suggest what to run after a complete search, ensemble or refit."""
    settings = result.settings
    if (
        result.status is not RunStatus.COMPLETE
        or result.best is None
        or (result.ensemble or {}).get("missing")
    ):
        return []
    steps = []
    if settings.mode == "search" and _can_blend(result):
        steps.append(("ensemble", "", "blend its trials"))
    if (settings.mode == "search" and not settings.command) or (result.ensemble and not result.refit):
        steps.append(
            ("refit", "", f"train {'its members' if result.ensemble else 'the best trial'} on all rows")
        )
    if result.ensemble or result.refit:
        steps.append(("predict", " FILE -o predictions.csv", "predict new rows"))
        steps.append(("publish", " DIR", "write a folder that predicts without isorun"))
    name = " ".join(map(quoted, [result.name, *store_flag(result)]))
    commands = [(f"isorun {verb} {name}{rest}", purpose) for verb, rest, purpose in steps]
    width = max((len(command) for command, _ in commands), default=0)
    return (
        ["Next:", *(f"  {command:<{width}}  # {purpose}" for command, purpose in commands)] if steps else []
    )


def _can_blend(result: RunResult) -> bool:
    complete = [trial for trial in result.records if trial.status is Status.SUCCEEDED]
    return len(complete) > 1 and files.has_targets(result.folder, complete[0])
