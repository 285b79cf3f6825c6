"""`job.params`: a dict that remembers which of its entries the worker has read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from isorun.core import secrets
from isorun.core.param_values import from_stored
from isorun.core.protocol import Spec
from isorun.core.records import Params
from isorun.errors import WorkerError


def with_variables(spec: Spec) -> Params:
    """The job's parameters, with the variable's content for each env:NAME."""
    try:
        params: Params = secrets.resolved(spec.params) if spec.task == "train" else spec.params
    except KeyError as error:
        raise WorkerError(
            f"The variable {error.args[0]} is not set where this job runs. Set it there."
        ) from None
    return params


class WatchedParams(dict[str, Any]):
    """A dotted name and a nested dict are two ways to one value: `p["a.b"]` is `p["a"]["b"]`."""

    def __init__(self, values: Params) -> None:
        super().__init__(from_stored(values))
        self.unread = set(values)
        # The names that the worker asked for in vain.
        self._absent: set[str] = set()
        for name, value in super().items():
            if isinstance(value, dict):
                self._nest(name, value)

    def __getitem__(self, name: str) -> Any:
        self._mark_read(name)
        return super().__getitem__(name)

    def __missing__(self, name: str) -> Any:
        if isinstance(name, str):
            if nested := self._nest(name, {}):
                return nested
            outer, dot, inner = name.rpartition(".")
            if dot and isinstance(table := self.get(outer), dict) and inner in table:
                return table[inner]
            self._absent.add(name)
        error = KeyError(name)
        error.add_note(f"This job has no such parameter. Give it with -p {name}=VALUE.")
        raise error

    def _nest(self, name: str, table: dict[Any, Any]) -> dict[Any, Any]:
        """Put the parameters called `name.something` into `table`, and return it."""
        for dotted, value in super().items():
            if isinstance(dotted, str) and dotted.startswith(f"{name}."):
                *path, last = dotted.removeprefix(f"{name}.").split(".")
                place = table
                for key in path:
                    if not isinstance(place.get(key), dict):
                        place[key] = {}
                    place = place[key]
                place[last] = value
        return table

    def misspelt(self) -> tuple[str, str] | None:
        """Return a parameter that was given and never read, with a near twin that was asked for in vain."""
        pairs = ((given, asked) for given in sorted(self.unread) for asked in sorted(self._absent))
        return next((pair for pair in pairs if _are_twins(*pair)), None)

    def __contains__(self, name: object) -> bool:
        if not (found := super().__contains__(name)) and isinstance(name, str):
            self._absent.add(name)
        return found

    def _mark_read(self, name: str) -> None:
        self.__contains__(name)
        self.unread.discard(name)
        if self.unread and isinstance(super().get(name, {}), dict):
            self.unread = {other for other in self.unread if not other.startswith(f"{name}.")}

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def pop(self, name: str, *default: Any) -> Any:
        self._mark_read(name)
        return super().pop(name, *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        self._mark_read(name)
        return super().setdefault(name, default)

    def __iter__(self) -> Iterator[str]:
        """Overriding this makes `**params`, `dict(params)` and `copy` go through `__getitem__`."""
        return super().__iter__()

    def items(self) -> Any:
        self.unread.clear()
        return super().items()

    def values(self) -> Any:
        self.unread.clear()
        return super().values()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _are_twins(given: str, asked: str) -> bool:
    """Whether two names differ only in case and separators or, if long, by one slip of a letter."""
    short, long = sorted((re.sub(r"[-_ ]", "", name).casefold() for name in (given, asked)), key=len)
    if short == long or len(short) < 4:
        return short == long
    slips = {long[:at] + long[at + 1 :] for at in range(len(long)) if long[at].isalpha()}
    slips |= {long[:at] + long[at + 1] + long[at] + long[at + 2 :] for at in range(len(long) - 1)}
    # `lr_d` beside `lr`, and `layer12` beside `layer21`, are other parameters.
    same_parts = len(re.split(r"[-_.]", given)) == len(re.split(r"[-_.]", asked))
    return short in slips and same_parts and re.findall(r"\d+", short) == re.findall(r"\d+", long)
