"""`job.params`: a dict that remembers which of its entries the worker has read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from isorun.core.param_values import from_stored
from isorun.core.records import Params


class WatchedParams(dict[str, Any]):
    """A dotted name and a nested dict are two ways to one value: `p["a.b"]` is `p["a"]["b"]`."""

    def __init__(self, values: Params) -> None:
        super().__init__(from_stored(values))
        self.unread = set(values)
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

    def _mark_read(self, name: str) -> None:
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
