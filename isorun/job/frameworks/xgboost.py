"""XGBoost's `train`, and the estimators that call it."""

from __future__ import annotations

import functools
import inspect
import math
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from isorun.job.frameworks import rounds

if TYPE_CHECKING:
    from isorun import Fit, Job

_HIGHER_IS_BETTER = ("auc", "pre", "map@", "map-", "ndcg", "ams", "interval-regression-accuracy")


def install(job: Job, xgboost: Any) -> None:
    if not hasattr(xgboost, "Booster"):
        return  # A module of the user's that has the same name.
    fits: weakref.WeakKeyDictionary[Any, tuple[Fit, int]] = weakref.WeakKeyDictionary()

    def watched(original: Callable[..., Any], by_estimator: bool) -> Callable[..., Any]:
        @functools.wraps(original)
        def train(*arguments: Any, **keywords: Any) -> Any:
            call = inspect.signature(original).bind(*arguments, **keywords)
            with job.fit() as fit:
                reporter = _prepare(job, fit, xgboost, call.arguments)
                booster = original(*call.args, **call.kwargs)
                _measure_dart(xgboost, booster, reporter, call.arguments)
                if not fit.early_stopping:  # The job may go on to read what early stopping would have set.
                    booster.set_attr(best_iteration=str(booster.num_boosted_rounds() - 1), best_score="nan")
                # An estimator predicts with its best round, and a Booster with all the rounds that it has.
                has_rounds = by_estimator and call.arguments["params"].get("booster") != "gblinear"
                best = booster.attr("best_iteration") if has_rounds else None
                fit.keep(kept := booster.num_boosted_rounds() - 1 if best is None else int(best))
            fits[booster] = fit, kept
            return booster

        return train

    xgboost.sklearn.train = watched(xgboost.training.train, by_estimator=True)
    xgboost.train = xgboost.training.train = watched(xgboost.training.train, by_estimator=False)
    _follow_cuts(xgboost.Booster, fits)


def _prepare(job: Job, fit: Fit, xgboost: Any, arguments: dict[str, Any]) -> Any:
    callbacks = list(arguments.get("callbacks") or ())
    stoppers = [each for each in callbacks if isinstance(each, xgboost.callback.EarlyStopping)]
    if job.probe or fit.length:
        arguments["num_boost_round"] = math.ceil(fit.length or rounds.PROBED_ROUNDS)
    if not fit.early_stopping:
        arguments["early_stopping_rounds"] = None
        callbacks = [each for each in callbacks if each not in stoppers]
    stopper = stoppers[0] if stoppers else None
    maximize = getattr(stopper, "maximize", arguments.get("maximize"))
    held_out = [name for rows, name in arguments.get("evals") or () if rows is not arguments["dtrain"]]

    class Reporter(xgboost.callback.TrainingCallback):
        def before_training(self, model: Any) -> Any:
            self.first = model.num_boosted_rounds()
            return model

        def after_iteration(self, model: Any, epoch: int, log: dict[str, dict[str, list[float]]]) -> bool:
            results = [
                rounds.Result(rows, name, values[-1], name == "map" or name.startswith(_HIGHER_IS_BETTER))
                for rows, metrics in log.items()
                for name, values in metrics.items()
            ]
            # As in XGBoost's early stopping: the last metric of the last set, unless others are named.
            sets = [stopper.data] if stopper and stopper.data else held_out
            wanted = getattr(stopper, "metric_name", None)
            found = [each for each in results if each.rows in sets and wanted in (None, each.metric)]
            last = found[-1] if found else None
            if last and maximize is not None:
                last = last._replace(higher_is_better=maximize)
            rounds.report(fit, self.first + epoch, self.first, results, last)
            return False

    # Before any that stops the training, since XGBoost then skips the rest.
    first = next((at for at, each in enumerate(callbacks) if each in stoppers), len(callbacks))
    arguments["callbacks"] = [*callbacks[:first], reporter := Reporter(), *callbacks[first:]]
    return reporter


def _measure_dart(xgboost: Any, booster: Any, reporter: Any, arguments: dict[str, Any]) -> None:
    """Dropout's later rounds rescale the earlier trees, so the best round no longer has its logged score."""
    if (best := booster.attr("best_iteration")) and dict(arguments["params"]).get("booster") == "dart":
        again = xgboost.callback.CallbackContainer(
            [reporter], metric=arguments.get("custom_metric"), output_margin=callable(arguments.get("obj"))
        )
        cut = booster[: int(best) + 1]
        cut.set_param(arguments["params"])
        again.after_iteration(cut, int(best) - reporter.first, arguments["dtrain"], arguments.get("evals"))


def _follow_cuts(kind: Any, fits: weakref.WeakKeyDictionary[Any, tuple[Fit, int]]) -> None:
    """Follow which Booster is saved. A job may cut one back, by slicing it or each time that it predicts."""
    cut, predict = kind.__getitem__, kind.predict

    @functools.wraps(cut)
    def sliced(booster: Any, index: Any) -> Any:
        part = cut(booster, index)
        if booster in fits and isinstance(index, slice) and not index.start and index.step in (None, 1):
            fits[part] = fits[booster][0], part.num_boosted_rounds() - 1
            if booster.attr("best_iteration") == str(fits[part][1]):
                fits[part][0].keep(fits[part][1])
        return part

    @functools.wraps(predict)
    def predicted(booster: Any, *arguments: Any, **keywords: Any) -> Any:
        start, end = keywords.get("iteration_range") or (0, 0)
        if booster in fits and not start and booster.attr("best_iteration") == str(end - 1):
            fits[booster] = fits[booster][0], int(end) - 1
            fits[booster][0].keep(int(end) - 1)
        return predict(booster, *arguments, **keywords)

    def noting_saves(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def save(booster: Any, *arguments: Any, **keywords: Any) -> Any:
            if booster in fits:
                fits[booster][0].keep(fits[booster][1], saved=True)
            return original(booster, *arguments, **keywords)

        return save

    kind.__getitem__, kind.predict = sliced, predicted
    for name in ("save_model", "save_raw", "__getstate__"):
        setattr(kind, name, noting_saves(getattr(kind, name)))
    rounds.follow_copies(kind, fits)
