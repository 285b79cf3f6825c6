"""What a running job can ask its plan. Keepers and launchers carry these without reading them.

To add a question, define it here and list it in `Question`. The child asks it with `Channel.ask`,
and `Plan.asked` answers with any JSON value.
"""

from __future__ import annotations

from typing import Any, NamedTuple, get_args


class Suggest(NamedTuple):
    """The trial's value for a parameter that the worker's code defines."""

    name: str
    # A list of choices or a range's table, as in `Settings.params`.
    distribution: list[Any] | dict[str, Any]
    # The value to use when nothing is searched, and whether the code gave it as `default=`.
    default: Any
    has_default: bool


class CallerRequest(NamedTuple):
    """An operation on an object in the calling program, such as its Optuna study. See `isorun.pickling`."""

    pickled: str


Question = Suggest | CallerRequest
_TYPES = {kind.__name__: kind for kind in get_args(Question)}


def encode(question: Question) -> dict[str, Any]:
    return {"type": type(question).__name__, "fields": list(question)}


def decode(encoded: dict[str, Any]) -> Question:
    question: Question = _TYPES[encoded["type"]](*encoded["fields"])
    return question
