"""What every sampler shares, and the two that ignore results: a grid and a Sobol sequence."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

from isorun.config.options import MAX_JOBS
from isorun.config.space import Dimension, Space, identity
from isorun.core.records import Params, TrialRecord

# When a sampler proposes only repeats, this many random draws are tried, and then a walk of the space.
_RANDOM_TRIES = 200


class Sampler:
    """Subclasses propose configurations, and this class makes sure that none is tried twice.

    A proposal must depend only on the seed, the trial's number and what the ledger holds. That is what
    lets a killed search resume as if it had never stopped.
    """

    def __init__(self, space: Space, seed: int, trials: list[TrialRecord]) -> None:
        self._space, self._seed = space, seed
        self._tried = {identity(trial.given) for trial in trials}
        # Whether a trial with these -p values could still differ in what the worker's code defines.
        self.may_repeat: Callable[[Params], bool] = lambda params: False
        self._earlier: list[TrialRecord] = []
        self._walk = space.points() if space.size(MAX_JOBS + 1) <= MAX_JOBS else iter(())

    def learn(self, earlier: list[TrialRecord]) -> None:
        """Take in another search's trials, as if they had come before this one's first."""
        self._earlier = earlier
        for trial in earlier:
            self._tried.add(identity(trial.given))
            self.tell(trial)

    def claim(self, params: Params) -> bool:
        """Mark these parameters as tried, and return whether they were new."""
        new = (key := identity(params)) not in self._tried
        self._tried.add(key)
        return new or self.may_repeat(params)

    def ask(self, number: int) -> Params | None:
        """The parameters of that trial, or None if the space is used up."""
        rng = random.Random(f"{self._seed}/{number}")
        if (params := self._propose(number, rng)) is not None:
            return params
        for _ in range(_RANDOM_TRIES):
            if self.claim(params := self._space.build(lambda _, dimension: dimension.at(rng.random()))):
                return params
        return next(filter(self.claim, self._walk), None)

    def _propose(self, number: int, rng: random.Random) -> Params | None:
        """Return parameters that `claim` has accepted, or None."""
        raise NotImplementedError

    def suggest(self, trial: TrialRecord, name: str, dimension: Dimension) -> Any:
        """A running trial's value for a parameter that the worker's code defines."""
        return dimension.at(random.Random(f"{self._seed}/{trial.number}/{name}").random())

    def tell(self, trial: TrialRecord) -> None:
        """A trial has ended. A resumed search tells of its earlier trials again, in order."""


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
