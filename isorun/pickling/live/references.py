"""Loads a pickle that refers, by number, to objects which this process has already."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO


class Unpickler(pickle.Unpickler):
    """A number is a place in `shared`. A pair is the name of another list, and a place in that."""

    def __init__(
        self, file: BinaryIO, shared: Sequence[Any], **others: Sequence[Any] | Mapping[int, Any]
    ) -> None:
        super().__init__(file)
        self._shared, self._others = shared, others

    def persistent_load(self, place: Any) -> Any:
        return self._shared[place] if type(place) is int else self._others[place[0]][place[1]]


def numbered(shared: Sequence[Any]) -> dict[int, Any]:
    """Each object's number, by its id."""
    return {id(thing): number for number, thing in enumerate(shared) if thing is not None}


def same(value: Any) -> Any:
    return value
