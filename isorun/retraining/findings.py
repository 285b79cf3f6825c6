"""What a candidate's training found out: its warnings, its doubts, and its own validation score."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from isorun.core.protocol import OOF_FILE
from isorun.results.result import RunResult, TrialResult
from isorun.retraining.gate.rules import Score

# These say that the model may be wrong, or that its score may not be its own. Once a person has promoted a
# version in spite of one, the same doubt holds no later version.
_LASTING_DOUBTS = ("target_leak", "unused_parameter", "doubt")
# A process that crashed as it ended may have left half a model.
_DOUBTS = (*_LASTING_DOUBTS, "unclean_exit")
_MAX_WARNINGS = 20


class Finding(NamedTuple):
    kind: str
    message: str

    @property
    def key(self) -> str:
        """The same from night to night, although its figures change. Quoted names keep their digits."""
        if self.kind == "unused_parameter":
            return self.message
        return re.sub(r"('[^']*')|\d[\d.,]*(?:e[-+]?\d+)?", lambda part: part[1] or "#", self.message)[:300]


def chosen_trials(trained: RunResult, chosen: RunResult) -> list[TrialResult]:
    """The trials that make up the candidate. `chosen` is the run itself, or its ensemble."""
    if chosen.ensemble:
        return [trained.trials[member["trial"]] for member in chosen.ensemble["members"]]
    assert trained.best
    return [trained.best]


def warnings_of(trained: RunResult, trials: Iterable[TrialResult], refitted: bool) -> list[Finding]:
    """A leak is in the data, so it counts in whichever trial it is found."""
    trials = list(trials)
    found = [each for each in _warnings(trained.trials) if each.kind == "target_leak"]
    found += _warnings(trials)
    if not refitted and (unseen := _unseen_rows(trials)):
        found.append(unseen)
    return distinct(found)


def of_run(result: RunResult) -> list[Finding]:
    """The warnings of a refit or of scoring, neither of which need read every parameter."""
    return distinct(each for each in _warnings(result.trials) if each.kind != "unused_parameter")


def distinct(found: Iterable[Finding]) -> list[Finding]:
    """Each once, with doubts first."""
    first: dict[str, Finding] = {}
    for each in sorted(found, key=lambda each: each.kind not in _DOUBTS):
        first.setdefault(each.key, each)
    return list(first.values())[:_MAX_WARNINGS]


def _warnings(trials: Iterable[TrialResult]) -> Iterator[Finding]:
    for job in (job for trial in trials for job in trial.jobs if job.attempts):
        yield from (Finding(each["kind"], each["message"]) for each in job.attempts[-1].warnings)


def _unseen_rows(trials: list[TrialResult]) -> Finding | None:
    if not (unseen := min(job.attempts[-1].newest_rows_unseen for job in trials[0].jobs)):
        return None
    return Finding(
        "unseen_rows",
        f"the model never saw the newest {unseen:,} rows, which an ordered split keeps for validation; "
        "add refit = true to train on all rows",
    )


def doubts(
    found: Iterable[Finding], params: Mapping[str, Any], live_manifest: Mapping[str, Any]
) -> list[str]:
    known = (Finding(each["kind"], each["message"]) for each in live_manifest.get("warnings", ()))
    accepted = {each.key for each in known if each.kind in _LASTING_DOUBTS}
    # A name that the live version had too is no slip. A warm start may well have no use for it.
    is_new = not params.keys() <= live_manifest.get("params", {}).keys()
    kinds = [kind for kind in _DOUBTS if is_new or kind != "unused_parameter"]
    return [each.message for each in found if each.kind in kinds and each.key not in accepted]


def own_score(trained: RunResult) -> Score:
    """With no holdout, only what training itself shows can reject a model."""
    assert trained.best
    best, flaw = trained.best, None
    for job in (job for job in best.jobs if (job.dir / OOF_FILE).exists()):
        from isorun.predictions import checks
        from isorun.results.oof import read_fold

        if len((fold := read_fold(job)).rows) > 1 and (found := checks.flaw(fold.predictions)):
            flaw = flaw or f"fold {fold.number}'s validation predictions {found}"
    return Score({name: summary.mean for name, summary in best.metrics.items()}, flaw)
