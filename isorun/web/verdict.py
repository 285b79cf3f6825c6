"""What `isorun compare` says of the runs on the comparison page, or of as many of them as it can judge."""

from __future__ import annotations

from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

from isorun.core.text import one_line
from isorun.errors import IsorunError


class Verdict(NamedTuple):
    # As `isorun compare --json` prints it. None if no two can be compared.
    document: dict[str, Any] | None
    # Why some, or all, were not judged.
    problems: list[str]


@lru_cache(16)
def judge(store: str, names: tuple[str, ...], identity: object) -> Verdict:
    """A trial's scores never change, so `identity` says when to ask again."""
    whole = _try(store, names)
    if whole.document or len(names) == 2:
        return whole
    # A run that cannot even be compared with itself has no complete trial, or no score.
    alone = {name: _try(store, (name, name)).problems for name in names}
    fit = tuple(name for name in names if not alone[name])
    reasons = [f"{name} is left out. {alone[name][0]}" for name in names if alone[name]]
    if len(fit) < 2:
        return Verdict(None, reasons)
    rest = _try(store, fit) if reasons else whole
    if rest.document is None and len(fit) > 2:
        for some in combinations(fit, len(fit) - 1):
            if document := _try(store, some).document:
                [odd] = set(fit) - set(some)
                return Verdict(document, [*reasons, f"{odd} is left out. {rest.problems[0]}"])
    return Verdict(rest.document, [*reasons, *rest.problems])


def _try(store: str, names: tuple[str, ...]) -> Verdict:
    from isorun.trained.compare.command import compare

    try:
        return Verdict(compare(names, store), [])
    except IsorunError as error:
        return Verdict(None, [one_line(str(error), 600)])
