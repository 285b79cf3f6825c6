"""Which of a job's parameters, and whether its fold, the function of `job.cache` uses."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from isorun.job.params import WatchedParams
from isorun.job.splits import Split

# Stands for the fold among the parameters' names.
_FOLD = ""


class CacheInputs(NamedTuple):
    params: WatchedParams
    fold: str
    # Gives the job's latest split.
    split: Callable[[], Split | None]

    def digests(self, names: Iterable[str]) -> dict[str, str]:
        """A parameter may be a secret, so no value is stored."""
        values = dict(dict.items(self.params)) | {_FOLD: self.fold}
        return {name: hashlib.sha256(ascii(values.get(name)).encode()).hexdigest() for name in sorted(names)}

    def held_by(self, function: Any) -> dict[str, str]:
        """Those that it has as its arguments, or as variables of the function around it."""
        held = dict(getattr(function, "keywords", {}))
        held |= enumerate(getattr(function, "args", None) or getattr(function, "__defaults__", None) or ())
        named = getattr(getattr(function, "__code__", None), "co_names", ())
        for n, cell in enumerate(getattr(function, "__closure__", None) or ()):
            with suppress(ValueError):  # Not yet assigned.
                held[function.__code__.co_freevars[n]] = cell.cell_contents
        # Any two variables may be None, 0 or 1, so those count only under the parameter's name.
        ids = set(map(id, held.values())) - set(map(id, (None, False, 0, 1)))
        names = [
            name
            for name, value in dict.items(self.params)
            if id(value) in ids or held.get(name, ids) is value
        ]
        parts = (split.fit, split.validation) if (split := self.split()) else ()
        arrays = [each for each in held.values() if isinstance(each, np.ndarray) and each.dtype.kind == "i"]
        if "fold" in (*held, *named) or any(np.array_equal(*pair) for pair in product(arrays, parts)):
            names.append(_FOLD)
        return self.digests(names)

    def call(self, function: Callable[[], Any]) -> tuple[Any, dict[str, str]]:
        """Return its result, and those that it read from the job."""
        params, split = self.params, self.split()
        names = set(dict.keys(params))
        unread, params.unread = params.unread, set(names)
        try:
            value = function()
            return value, self.digests([*(names - params.unread), *([_FOLD] * (self.split() is not split))])
        finally:
            params.unread &= unread
