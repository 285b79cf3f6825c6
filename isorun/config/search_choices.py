"""What a search decides before its first trial: the sampler behind `auto`, and the values of `--try`."""

from __future__ import annotations

from typing import Any

from isorun.config.options import suggestion
from isorun.config.space import Choice, Dimension, Space, identity
from isorun.core import spelling
from isorun.core.records import Params
from isorun.core.settings import Settings
from isorun.errors import UsageError

# Beyond these, the Gaussian process is slow to fit, or sees only a small part of the trials.
_GP_MAX_PARAMETERS = 60
_GP_MAX_TRIALS = 500


def defaults(settings: Settings, space: Space, stored: Settings | None) -> dict[str, Any]:
    """Name a search's sampler and pruner, so that the run records them and a resume keeps them."""
    if settings.mode != "search":
        return {}
    sampler = settings.sampler
    if sampler in (None, "auto"):
        large = len(space.varied) > _GP_MAX_PARAMETERS or (settings.trials or 0) > _GP_MAX_TRIALS
        sampler = stored.sampler if stored else "tpe" if large else "gp"
    return {"sampler": sampler, "pruner": settings.pruner or "auto"}


def tried_first(settings: Settings, space: Space) -> list[Params]:
    """The configurations of `--try`, with the middle of the range or list for what they leave out."""
    return [_completed(values, space, settings.space_in_code) for values in settings.try_params]


def _completed(values: Params, space: Space, space_in_code: bool) -> Params:
    start = f"{spelling.option('--try')} {identity(values)[:200]}"
    in_code = {name: value for name, value in values.items() if name not in space.dimensions}
    for name in () if space_in_code else in_code:
        raise UsageError(f"{start}: {name[:60]} is no parameter. {suggestion(name, space.dimensions)}")
    given = {name: _member(space.dimensions[name], values[name]) for name in values.keys() - in_code}
    for name in (name for name in sorted(given) if not space.dimensions[name].holds(given[name])):
        raise UsageError(f"{start}: that {name} is outside the space. Change it, or widen the parameter.")

    def choose(name: str, dimension: Dimension) -> Any:
        if name in given:
            return given[name]
        needed = (value for other in sorted(given) for value in space.dimensions[other].when.get(name, ()))
        return next(filter(dimension.holds, needed), dimension.middle)

    params = space.build(choose)
    for name in sorted(given.keys() - params.keys()):
        when = identity(space.dimensions[name].when)[:200]
        raise UsageError(f"{start}: {name} applies only when {when}. Leave it out, or change that value.")
    return params | in_code


def _member(dimension: Dimension, value: Any) -> Any:
    """JSON does not always tell 1 from 1.0, so a number takes the type that the space gives it."""
    if type(value) not in (int, float):
        return value
    if not isinstance(dimension, Choice):
        return nearest if (nearest := dimension.nearest(value)) == value else value
    equal = (each for each in dimension.values if type(each) in (int, float) and each == value)
    return value if dimension.holds(value) else next(equal, value)
