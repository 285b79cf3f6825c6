"""The runs that a refit or an ensemble came from. A later run under the same name is not one of them."""

from __future__ import annotations

import json

from isorun.core import secrets, spelling
from isorun.errors import UsageError
from isorun.results.chosen_trial import complete_trial
from isorun.results.result import RunResult, read
from isorun.results.trial_refs import RunTrial, resolve
from isorun.store.folders import Store


def refitted(refit: RunResult, store: Store) -> RunResult:
    """It is known by its age, and by the scores that the refit recorded. An ensemble may be written anew."""
    assert refit.refit
    origin, found = refit.refit, read(store.existing(refit.refit["run"]))
    scores = found.trials[origin["trial"]].metrics if origin["trial"] < len(found.trials) else {}
    same = all(name in scores and scores[name].mean == e["mean"] for name, e in origin["estimate"].items())
    if not same or (found.created > refit.created and not found.ensemble):
        raise UsageError(
            f"{refit.name} is a refit of an earlier run named {found.name}, which has been replaced, so its "
            f"folds' scores are gone. Name {found.name} itself, or refit that."
        )
    return found


def members(ensemble: RunResult, store: Store) -> list[RunTrial]:
    """Each is known by its parameters, and by being older than the ensemble."""
    assert ensemble.ensemble
    stored = ensemble.ensemble["members"]
    references = [f"{member['run']}:{member['trial']}" for member in stored]
    found = [RunTrial(run, complete_trial(run, number)) for run, number in resolve(references, store)]
    for member, source in zip(stored, found, strict=True):
        params = json.loads(json.dumps(source.trial.params))
        other_params = secrets.masked(params) != secrets.masked(member["params"])
        if other_params or source.result.created > ensemble.created:
            raise UsageError(
                f"{source.name} {'has other parameters' if other_params else 'is another run'} than when "
                f"{ensemble.name} was chosen. Repeat its {spelling.verb('ensemble')} with "
                f"{spelling.option('--overwrite')}, and then refit it."
            )
    return found
