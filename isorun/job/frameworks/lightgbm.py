"""LightGBM's `train`, and the estimators that call it."""

from __future__ import annotations

import functools
import inspect
import math
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from isorun.job.frameworks import rounds

if TYPE_CHECKING:
    from isorun import Fit, Job

# LightGBM's names for two parameters.
_STOPPING = {"early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change"}
_LENGTH = {"num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round", "num_rounds"}
_LENGTH |= {"nrounds", "num_boost_round", "n_estimators", "max_iter"}
# Early stopping has the order 30, and ends the fit before later callbacks see the round.
_ORDER = 29


def install(job: Job, lightgbm: Any) -> None:
    if not hasattr(lightgbm, "Booster"):
        return  # A module of the user's that has the same name.
    original = lightgbm.engine.train
    fits: weakref.WeakKeyDictionary[Any, Fit] = weakref.WeakKeyDictionary()

    @functools.wraps(original)
    def train(*arguments: Any, **keywords: Any) -> Any:
        call = inspect.signature(original).bind(*arguments, **keywords)
        with job.fit() as fit:
            _prepare(job, fit, type(lightgbm.early_stopping(1)), call.arguments)
            booster = original(*call.args, **call.kwargs)
            if not fit.early_stopping:  # The job may go on to read what early stopping would have set.
                booster.best_iteration = booster.current_iteration()
            # LightGBM saves, and predicts with, the rounds up to the best.
            if booster.best_iteration > 0:
                fit.keep(booster.best_iteration - 1)
        fits[booster] = fit
        return booster

    for module in (lightgbm, lightgbm.engine, getattr(lightgbm, "sklearn", lightgbm)):
        module.train = train
    for name in ("save_model", "model_to_string", "__getstate__"):
        setattr(lightgbm.Booster, name, _noting_saves(getattr(lightgbm.Booster, name), fits))
    rounds.follow_copies(lightgbm.Booster, fits)


def _noting_saves(original: Callable[..., Any], fits: Mapping[Any, Fit]) -> Callable[..., Any]:
    @functools.wraps(original)
    def save(booster: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(booster, *arguments, **keywords)  # First, as pickling calls `model_to_string`.
        if fit := fits.get(booster):
            call = inspect.signature(original).bind(booster, *arguments, **keywords)
            wanted = call.arguments.get("num_iteration")
            count = booster.best_iteration if wanted is None else int(wanted)
            total = booster.current_iteration()
            fit.keep((count if 0 < count < total else total) - 1, saved=True)
        return result

    return save


def _prepare(job: Job, fit: Fit, stopper: type, arguments: dict[str, Any]) -> None:
    callbacks, dropped = list(arguments.get("callbacks") or ()), set[str]()
    if job.probe or fit.length:
        arguments["num_boost_round"], dropped = math.ceil(fit.length or rounds.PROBED_ROUNDS), _LENGTH
    if not fit.early_stopping:
        callbacks, dropped = (
            [each for each in callbacks if not isinstance(each, stopper)],
            dropped | _STOPPING,
        )
    arguments["params"] = {name: value for name, value in arguments["params"].items() if name not in dropped}
    sets = arguments.get("valid_sets")
    validates_training = any(
        each is arguments["train_set"] for each in (sets if isinstance(sets, list) else [sets])
    )

    def report(state: Any) -> None:
        results = [rounds.Result(*each[:4]) for each in state.evaluation_result_list]
        held_out = [each for each in results if not (validates_training and each.rows == results[0].rows)]
        # The first metric of the last set.
        watched = next((each for each in held_out if each.rows == held_out[-1].rows), None)
        rounds.report(fit, state.iteration, state.begin_iteration, results, watched)

    vars(report)["order"] = _ORDER
    arguments["callbacks"] = [*callbacks, report]
