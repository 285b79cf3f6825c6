"""The base of what `isolate` makes of an object whose search it isolates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class Forwarding:
    """Every attribute that a subclass does not define is the wrapped object's own."""

    def __init__(self, wrapped: Any, options: Mapping[str, Any]) -> None:
        vars(self).update(_wrapped=wrapped, _options=options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._wrapped, name, value)
