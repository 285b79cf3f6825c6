"""How much a configuration promises: its expected improvement, times its chance to meet the requirements."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import log_ndtr, ndtr

from isorun.core.objectives import Objective, Requirement
from isorun.core.records import Status, TrialRecord
from isorun.plans.search.pruning import Pruner
from isorun.plans.search.samplers.estimates import Estimates, fold_estimates, normal_scores, standard_scores
from isorun.plans.search.samplers.gaussian_process import Array, GaussianProcess

_LEADERS = 5
_MAX_FRONT = 20
_DRAWS = 16
# A model of the values counts only what a gain has above this many standard deviations of the scores.
_MARGIN = 0.1
# Fitting takes cubic time, so a model sees at most this many trials, and fewer if there are several models.
_MAX_TRIALS, _MAX_TRIALS_OF_SEVERAL = 100, 70


class Acquisition:
    def __init__(
        self,
        trials: list[TrialRecord],
        x: Array,
        pending: Array,
        categorical: Array,
        pruner: Pruner,
        by_rank: bool,
    ) -> None:
        """`x` has the features of the ended `trials`, and `pending` those of the running ones.

        The objectives are modelled by their ranks, or else by their values.
        """
        self._trials, self._pruner, objectives = trials, pruner, pruner.objectives
        position = {trial.number: index for index, trial in enumerate(trials)}
        front = [position[trial.number] for trial in objectives.front(trials)]
        front = [front[index] for index in _spread(len(front), _MAX_FRONT)]
        order = [position[t.number] for t in (*objectives.ranked(trials), *objectives.near_misses(trials))]
        self._leaders, self._margin = order[:_LEADERS], 0.0 if by_rank else _MARGIN
        # The positions of the trials whose neighbourhoods are worth a close look.
        self.promising = front if len(objectives.all) > 1 and front else self._leaders
        most = _MAX_TRIALS if len(objectives.metrics) == 1 else _MAX_TRIALS_OF_SEVERAL
        used = _subset(len(trials), list(dict.fromkeys([*front, *order])), most)
        self._models = []
        scaled = normal_scores if by_rank else standard_scores
        for objective in objectives.all:
            losses = self._losses(objective)
            scores, errors = scaled(Estimates(losses.means[used], losses.errors[used]))
            self._models.append(GaussianProcess(x[used], scores, errors**2, categorical))
        self._limits = [
            pair for each in objectives.requirements if (pair := self._limit(each, x, used, categorical))
        ]
        if (failed := np.array([trials[index].status is Status.FAILED for index in used])).any():
            # Not failing, as by running out of memory, is one more limit to stay within.
            labels = np.where(failed, 1.0, -1.0)
            self._limits.append((GaussianProcess(x[used], labels, 0 * labels, categorical), 0.0))
        self._front = np.column_stack([model.predict(x[front])[0] for model in self._models])
        if len(pending):
            for model, best in zip(self._models, self._front.min(axis=0, initial=math.inf), strict=True):
                # A running trial is assumed to score as predicted, but to set no record.
                model.assume(pending, np.maximum(model.predict(pending)[0], best if front else -math.inf))
            for model, limit in () if front else self._limits:
                model.assume(pending, np.maximum(model.predict(pending)[0], limit + 0.5))
        draws = np.random.default_rng(0).standard_normal((_DRAWS // 2, len(self._models)))
        self._draws = np.vstack([draws, -draws])

    def _losses(self, objective: Objective) -> Estimates:
        means, errors = fold_estimates(self._trials, objective.metric, self._leaders)
        means = -means if objective.maximize else means
        for index, trial in enumerate(self._trials):
            if trial.status is Status.FAILED:
                means[index] = math.nan
            elif trial.status is Status.PRUNED and math.isnan(means[index]):
                means[index], errors[index] = self._pruner.forecast(trial)
        return Estimates(means, errors)

    def _limit(
        self, requirement: Requirement, x: Array, used: Array, categorical: Array
    ) -> tuple[GaussianProcess, float] | None:
        """A model of the required metric, and the limit on its scale. Lower values meet the limit."""
        means, errors = fold_estimates(self._trials, requirement.metric, self._leaders)
        used = used[np.isfinite(means[used])]
        if not len(used):
            return None
        values = np.append(means[used], requirement.limit)
        largest = abs(values).max() or 1.0
        values, errors = values / largest, errors[used] / largest
        if (values > 0).all():
            # Times and sizes grow by factors.
            values, errors = np.log(values), errors / values[:-1]
        scale = (values.std() or 1.0) * (1 if requirement.comparison.startswith("<") else -1)
        values = (values - values[:-1].mean()) / scale
        return GaussianProcess(
            x[used], values[:-1], np.minimum((errors / scale) ** 2, 1), categorical
        ), float(values[-1])

    def __call__(self, x: Array) -> Array:
        """The logarithm of the promise of each row. Until a trial meets the requirements, only they count."""
        promise = np.zeros(len(x))
        for model, limit in self._limits:
            mean, deviation = model.predict(x)
            promise += log_ndtr((limit - mean) / deviation)
        if len(self._front):
            promise += np.log(self._improvement(x).clip(1e-300))
        return promise

    def _improvement(self, x: Array) -> Array:
        means, deviations = np.array([model.predict(x) for model in self._models]).transpose(1, 2, 0)
        if len(self._models) == 1:
            z = (self._front.min() - self._margin - means[:, 0]) / deviations[:, 0]
            gain: Array = deviations[:, 0] * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
            return gain
        # Maximin improvement: the smallest lead over any trial of the front, each on its weakest objective.
        drawn = means.T[:, None] + deviations.T[:, None] * self._draws.T[:, :, None]
        lead = np.full(drawn.shape[1:], math.inf)
        for point in self._front:
            lead = np.minimum(lead, (point[:, None, None] - drawn).max(axis=0))
        # The second term ranks the points that no draw improves on.
        return np.asarray(lead.clip(0).mean(axis=0) + 1e-9 * np.exp(lead.max(axis=0)))


def _spread(size: int, count: int) -> list[int]:
    """Up to `count` evenly spaced positions in a list of that size."""
    return [int(position) for position in np.linspace(0, size - 1, min(size, count)).round()]


def _subset(size: int, best_first: list[int], most: int) -> Array:
    """Up to `most` positions: half the best, a quarter the latest, and a sample of the rest."""
    chosen = {*best_first[: most // 2], *range(max(0, size - most // 4), size)}
    rest = [position for position in range(size) if position not in chosen]
    return np.array(sorted([*chosen, *(rest[index] for index in _spread(len(rest), most - len(chosen)))]))
