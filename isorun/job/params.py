"""`job.params`: a dict that remembers which of its entries the worker looked at."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from isorun.core.records import Params


class WatchedParams(dict[str, Any]):
    def __init__(self, values: Params) -> None:
        super().__init__(values)
        self.unread = set(values)

    def __getitem__(self, name: str) -> Any:
        self.unread.discard(name)
        return super().__getitem__(name)

    def __missing__(self, name: str) -> Any:
        error = KeyError(name)
        error.add_note(f"This job has no such parameter. Give it with -p {name}=VALUE.")
        raise error

    def get(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        return super().get(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        self.unread.discard(name)
        return super().pop(name, *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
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
