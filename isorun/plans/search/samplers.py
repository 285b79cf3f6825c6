"""Chooses each trial's parameters, and never the same ones twice."""

from __future__ import annotations

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from isorun.config.options import MAX_JOBS
from isorun.config.source_scan import QUIET
from isorun.config.space import Choice, Dimension, Range, Space, identity
from isorun.core.records import Params, TrialRecord
from isorun.core.settings import Settings

# How often a sampler may repeat itself before a random draw takes over, and then a walk of the space.
_TRIES = 4
_RANDOM_TRIES = 200


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna for a block. A host program's own level comes back after it."""
    logger = optuna.logging.get_logger("optuna")
    with QUIET, warnings.catch_warnings(action="ignore"):
        level = logger.level
        logger.setLevel(max(level, optuna.logging.ERROR))
        try:
            yield
        finally:
            logger.setLevel(level)


def range_distribution(dimension: Range) -> BaseDistribution:
    high = dimension.nearest(dimension.high)
    if dimension.whole:
        return IntDistribution(dimension.low, high, log=dimension.log, step=dimension.step)
    return FloatDistribution(dimension.low, high, log=dimension.log, step=dimension.step)


class Sampler:
    """Subclasses propose; this class sees to it that a proposal is new."""

    def __init__(self, space: Space, seed: int, trials: list[TrialRecord]) -> None:
        self._space, self._seed = space, seed
        self._tried = {identity(trial.given) for trial in trials}
        # Whether a trial with these -p values could still differ in what the worker's code defines.
        self.may_repeat: Callable[[Params], bool] = lambda params: False
        self._walk = space.points() if space.size(MAX_JOBS + 1) <= MAX_JOBS else iter(())

    def claim(self, params: Params) -> bool:
        """Whether these are new. From now on they are not."""
        new = (key := identity(params)) not in self._tried
        self._tried.add(key)
        return new or self.may_repeat(params)

    def suggest(self, trial: TrialRecord, name: str, dimension: Dimension) -> Any:
        """A running trial's value for a parameter that the worker's code defines."""
        return dimension.at(random.Random(f"{self._seed}/{trial.number}/{name}").random())

    def ask(self, number: int) -> Params | None:
        """The parameters of that trial, or None if the space is used up.

        The seed follows from the trial's number, so a resumed search does not replay its first draws.
        """
        rng = random.Random(f"{self._seed}/{number}")
        if (params := self._propose(number, rng)) is not None:
            return params
        for _ in range(_RANDOM_TRIES):
            if self.claim(params := self._space.build(lambda _, dimension: dimension.at(rng.random()))):
                return params
        return next(filter(self.claim, self._walk), None)

    def _propose(self, number: int, rng: random.Random) -> Params | None:
        """Parameters that it has claimed, or None."""
        raise NotImplementedError

    def tell(self, trial: TrialRecord, loss: float | None, last_report: float | None = None) -> None:
        """A trial has ended. Without a loss it ranks below those with one; without a report too, last."""


class Grid(Sampler):
    def __init__(self, space: Space, seed: int, trials: list[TrialRecord], whole: bool) -> None:
        super().__init__(space, seed, trials)
        if not whole:
            # The first points of a grid all lie in one corner.
            points = list(self._walk)
            random.Random(seed).shuffle(points)
            self._walk = iter(points)

    def _propose(self, number: int, rng: random.Random) -> Params | None:
        return next(filter(self.claim, self._walk), None)


class Sobol(Sampler):
    """Uses SciPy's sequence directly: Optuna's wrapper loses its place on resume, and knows no conditions."""

    def __init__(self, space: Space, seed: int, trials: list[TrialRecord]) -> None:
        from scipy.stats import qmc

        super().__init__(space, seed, trials)
        self._engine = qmc.Sobol(len(space.varied), seed=seed)

    def _propose(self, number: int, rng: random.Random) -> Params | None:
        if skipped := number - self._engine.num_generated:
            self._engine.fast_forward(skipped)
        point = dict(zip(self._space.varied, self._engine.random(1)[0].tolist(), strict=True))
        params = self._space.build(lambda name, dimension: dimension.at(point[name]))
        return params if self.claim(params) else None


class Study(Sampler):
    """Optuna's TPE or random sampler, in memory. It knows a listed value by its position."""

    def __init__(self, space: Space, seed: int, trials: list[TrialRecord], warm_up: int | None) -> None:
        """`warm_up` is how many results TPE waits for; None draws at random throughout."""
        super().__init__(space, seed, trials)
        self._warm_up = warm_up
        self._asked: dict[int, optuna.Trial] = {}
        with quiet_optuna():
            self._study = optuna.create_study(direction="minimize")
            self._distributions = {
                name: CategoricalDistribution(range(len(dimension.values)))
                if isinstance(dimension, Choice)
                else range_distribution(dimension)
                for name, dimension in space.varied.items()
            }

    def _propose(self, number: int, rng: random.Random) -> Params | None:
        with quiet_optuna():
            self._study.sampler = self._sampler(rng.getrandbits(32))
            for _ in range(_TRIES):
                trial = self._study.ask()
                if self.claim(params := self._suggest(trial)):
                    self._asked[number] = trial
                    return params
                self._study.tell(trial, state=TrialState.FAIL)
        return None

    def _sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        if self._warm_up is None:
            return optuna.samplers.RandomSampler(seed=seed)
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=self._warm_up)

    def _suggest(self, trial: optuna.Trial) -> Params:
        def choose(name: str, dimension: Dimension) -> Any:
            if isinstance(dimension, Choice):
                return dimension.nth(trial.suggest_categorical(name, range(len(dimension.values))))
            suggest: Any = trial.suggest_int if dimension.whole else trial.suggest_float
            high = dimension.nearest(dimension.high)
            return dimension.tidy(suggest(name, dimension.low, high, log=dimension.log, step=dimension.step))

        return self._space.build(choose)

    def tell(self, trial: TrialRecord, loss: float | None, last_report: float | None = None) -> None:
        # TPE overlooks a failed trial, but steers away from a pruned one.
        state = TrialState.PRUNED if loss is None else TrialState.COMPLETE
        reports = {} if last_report is None else {0: last_report}
        with quiet_optuna():
            if asked := self._asked.pop(trial.number, None):
                for step, value in reports.items():
                    asked.report(value, step)
                self._study.tell(asked, loss, state)
            elif params := self._encoded(trial.params):
                distributions = {name: self._distributions[name] for name in params}
                self._study.add_trial(
                    optuna.create_trial(
                        state=state,
                        value=loss,
                        params=params,
                        distributions=distributions,
                        intermediate_values=reports,
                    )
                )

    def _encoded(self, params: Params) -> Params:
        """Nothing, for a trial that lies outside a space that has since been narrowed."""
        encoded = {}
        for name, dimension in self._space.varied.items():
            if name in params:
                if not dimension.holds(value := params[name]):
                    return {}
                encoded[name] = (
                    dimension.positions[identity(value)] if isinstance(dimension, Choice) else value
                )
        return encoded


def sampler_for(settings: Settings, space: Space, trials: list[TrialRecord], planned: int) -> Sampler:
    if settings.sampler == "grid":
        whole = not settings.time_budget and space.size(planned + 1) <= planned
        return Grid(space, settings.seed, trials, whole)
    if settings.sampler == "qmc":
        return Sobol(space, settings.seed, trials)
    warm_up = None if settings.sampler == "random" else min(10, max(4, planned // 3))
    return Study(space, settings.seed, trials, warm_up)
