"""`--sampler gp`: Bayesian optimisation. Each trial goes where a model of the earlier ones expects most."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from isorun.config.space import Dimension, Space, dimension_of, identity
from isorun.core.records import Outcome, Params, Status, TrialRecord
from isorun.plans.search.pruning import Pruner
from isorun.plans.search.samplers.acquisition import Acquisition
from isorun.plans.search.samplers.base import Sampler
from isorun.plans.search.samplers.gaussian_process import Array
from isorun.plans.search.samplers.unit_cube import Axis, Fractions, UnitCube
from isorun.policy import ranking

_MIN_DESIGN, _MAX_DESIGN = 3, 15
_MIN_RESULTS = 3
# A model of the values looks for large gains. Ranks make every tiny gain look large, so a model of them
# refines an optimum but never leaves it. It gets every other turn from halfway, or else from this trial.
_REFINE_FROM = 50
_MAX_PENDING = 100
_RANDOM_POINTS = 400
# Each round tries this many points around the best so far, with this typical step.
_ROUNDS = ((500, 0.2), (150, 0.1), (150, 0.04))
_PARENTS = 5
_CANDIDATES = 50
# These failures say nothing about a trial's parameters.
_ACCIDENTS = (Outcome.LOST, Outcome.DEVICE_LOST, Outcome.INTERRUPTED)


class GaussianProcessSampler(Sampler):
    def __init__(
        self, space: Space, seed: int, trials: list[TrialRecord], planned: int, pruner: Pruner
    ) -> None:
        super().__init__(space, seed, trials)
        self._trials, self._planned, self._pruner = trials, planned, pruner
        self._declared = {name: Axis(dimension) for name, dimension in space.varied.items()}
        self._ended: dict[int, Fractions] = {}
        # The points of the running trials, with the parameters that their code has yet to ask for.
        self._proposed: dict[int, Fractions] = {}
        self._threads = ThreadpoolController()

    def _propose(self, number: int, rng: random.Random) -> Params | None:
        for point in self._candidates(number):
            if self.claim(params := self._params(number, point)):
                self._proposed[number] = point
                return params
        return None

    def suggest(self, trial: TrialRecord, name: str, dimension: Dimension) -> Any:
        number = trial.number
        if number not in self._proposed:
            # The trial began before a resume, or with given values.
            points, given = list(self._candidates(number)), identity(trial.given)
            same = (point for point in points if identity(self._params(number, point)) == given)
            self._proposed[number] = next(same, points[0] if points else {})
        return self._value(number, self._proposed[number], name, Axis(dimension))

    def tell(self, trial: TrialRecord) -> None:
        self._proposed.pop(trial.number, None)
        fractions = self._fractions(trial)
        failures = [job.attempts[-1].outcome for job in trial.jobs if job.status is Status.FAILED]
        by_accident = bool(failures) and all(outcome in _ACCIDENTS for outcome in failures)
        # A trial outside a space that has since been narrowed is left out.
        inside = not any(math.isnan(fractions.get(name, 0)) for name in self._declared)
        if fractions and inside and not by_accident:
            self._ended[trial.number] = fractions

    def _fractions(self, trial: TrialRecord) -> Fractions:
        axes = {name: Axis(dimension_of(stored)) for name, stored in trial.distributions.items()}
        return {
            name: axis.fraction(trial.params[name])
            for name, axis in (axes | self._declared).items()
            if name in trial.params and axis.dimension.count > 1
        }

    def _params(self, number: int, point: Fractions) -> Params:
        return self._space.build(lambda name, _: self._value(number, point, name, self._declared[name]))

    def _design(self) -> int:
        """The size of the Latin hypercube that follows the first trial, which is the centre of the space.

        It has a point for each parameter, but the whole start takes no more than a third of the trials.
        """
        parameters = len(self._declared.keys() | (self._fractions(self._trials[0]) if self._trials else {}))
        return max(_MIN_DESIGN, min(parameters, self._planned // 3 - 1, _MAX_DESIGN))

    def _value(self, number: int, point: Fractions, name: str, axis: Axis) -> Any:
        """A parameter that the model has not chosen comes from the initial design."""
        if name in point:
            return axis.value(point[name])
        if number == 0:
            return axis.value(0.0 if axis.categorical else 0.5)
        block, place = divmod(number - 1, size := self._design())
        rng = random.Random(f"{self._seed}/{name}/{block}")
        slices = [(index + rng.random()) / size for index in rng.sample(range(size), size)]
        return axis.value(slices[place])

    def _axes(self, ended: list[TrialRecord]) -> dict[str, Axis]:
        """The declared parameters, then those of the code, each as it was last asked for."""
        asked = {
            name: stored
            for trial in ended
            for name, stored in trial.distributions.items()
            if name in self._ended[trial.number] and name not in self._space.dimensions
        }
        return self._declared | {name: Axis(dimension_of(stored)) for name, stored in asked.items()}

    def _candidates(self, number: int) -> Iterator[Fractions]:
        """Untried points, most promising first. An empty point stands for the initial design."""
        earlier = [*self._earlier, *self._trials[:number]]
        ended = [trial for trial in earlier if trial.number in self._ended]
        has_score = any(map(self._pruner.objectives.losses, ended))
        if (
            len(earlier) <= self._design()
            or len(ended) < _MIN_RESULTS
            or not has_score
            or not (axes := self._axes(ended))
        ):
            yield {}
            return
        cube = UnitCube(self._space, axes, [self._ended[t.number] for t in ended if _asked_all(t)])
        rows = cube.rows([self._ended[trial.number] for trial in ended])
        running = [trial for trial in earlier if not ranking.is_over(trial)][-_MAX_PENDING:]
        pending = cube.rows([self._proposed.get(t.number, {}) | self._fractions(t) for t in running])
        x, pending = cube.features(rows), cube.features(cube.trained(pending))
        refines = number >= min(self._planned // 2, _REFINE_FROM) and number % 2 == 1
        by_rank = refines or len(self._pruner.objectives.all) > 1
        # More threads would only compete with the jobs, and could change the last digits of a result.
        with self._threads.limit(limits=1), np.errstate(all="ignore"):
            acquisition = Acquisition(ended, x, pending, cube.categorical, self._pruner, by_rank)
            rng = np.random.default_rng([self._seed, number])
            points = _maximise(acquisition, cube, rows[acquisition.promising], rng)
        tried = {row.tobytes() for row in np.vstack([x, pending])}
        limit = len(tried) + _CANDIDATES
        for point, row in zip(points, cube.features(cube.trained(points)), strict=True):
            if row.tobytes() not in tried and len(tried) < limit:
                tried.add(row.tobytes())
                yield dict(zip(cube.names, point.tolist(), strict=True))


def _asked_all(trial: TrialRecord) -> bool:
    """Whether it got far enough for a missing parameter to mean that its code does not use it."""
    return trial.status is not Status.FAILED


def _maximise(acquisition: Acquisition, cube: UnitCube, parents: Array, rng: np.random.Generator) -> Array:
    """Random points, and rounds of smaller and smaller steps from the best. Returns all, best first."""
    columns = len(cube.names)
    points, promise = np.empty((0, columns)), np.empty(0)
    for count, step in _ROUNDS:
        fresh = rng.random((count, columns))
        centres = parents[rng.integers(len(parents), size=count)]
        moves = rng.random((count, columns)) < rng.uniform(1 / columns, 1, (count, 1))
        new = centres + moves * rng.normal(0, step, (count, columns)) * rng.lognormal(0, 0.7, (count, 1))
        redrawn = np.isnan(centres) | (cube.categorical & (rng.random((count, columns)) < step))
        new = np.where(redrawn, fresh, np.where(cube.categorical, centres, new.clip(0, 1)))
        if not len(points):
            new = np.vstack([new, rng.random((_RANDOM_POINTS, columns))])
        points = np.vstack([points, new])
        promise = np.append(promise, acquisition(cube.features(cube.trained(new))))
        order = np.argsort(-promise, kind="stable")
        parents = points[order[:_PARENTS]]
    return points[order]
