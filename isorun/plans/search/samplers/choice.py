"""Builds a run's sampler, importing only the library that it needs."""

from __future__ import annotations

from isorun.config.space import Space
from isorun.core.records import TrialRecord
from isorun.core.settings import Settings
from isorun.plans.search.pruning import Pruner
from isorun.plans.search.samplers.base import Grid, Sampler, Sobol


def sampler_for(
    settings: Settings, space: Space, trials: list[TrialRecord], planned: int, pruner: Pruner
) -> Sampler:
    """`trials` is the run's own list, which grows as the search goes on."""
    if settings.sampler == "grid":
        whole = not settings.time_budget and space.size(planned + 1) <= planned
        return Grid(space, settings.seed, trials, whole)
    if settings.sampler == "qmc":
        return Sobol(space, settings.seed, trials)
    if settings.sampler == "gp":
        from isorun.plans.search.samplers.gp import GaussianProcessSampler

        return GaussianProcessSampler(space, settings.seed, trials, planned, pruner)
    from isorun.plans.search.samplers.tpe import OptunaSampler

    warm_up = None if settings.sampler == "random" else min(10, max(4, planned // 3))
    return OptunaSampler(space, settings, trials, pruner, warm_up)
