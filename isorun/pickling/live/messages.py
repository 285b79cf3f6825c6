"""Warning filters and loggers as plain data, which names a library's classes without importing them."""

from __future__ import annotations

import functools
import re
import sys
from operator import attrgetter
from typing import Any


class _ByName(type):
    def __subclasscheck__(cls, other: type) -> bool:
        return name_of(cls) in map(name_of, other.__mro__)


def name_of(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


@functools.cache
def _stand_in(module: str, name: str) -> type:
    return _ByName(name.rpartition(".")[2], (Warning,), {"__module__": module, "__qualname__": name})


def category(module: str, name: str) -> Any:
    """That class of warnings or, if this process has not loaded it, one that matches it once it has."""
    try:
        return attrgetter(name)(sys.modules[module])
    except (KeyError, AttributeError):
        return _stand_in(module, name)


def _pattern(given: Any) -> str:
    """Python's own filters hold plain text, which must match in full."""
    return re.escape(given) + r"\Z" if isinstance(given, str) else given.pattern if given else ""


def warning_filters(warnings: Any) -> list[tuple[Any, ...]]:
    return [
        (
            action,
            _pattern(message),
            [*map(name_of, kind if type(kind) is tuple else [kind])],
            _pattern(at),
            line,
        )
        for action, message, kind, at, line in warnings.filters
    ]


def set_warning_filters(warnings: Any, filters: list[tuple[Any, ...]]) -> None:
    warnings.resetwarnings()
    for action, message, kinds, module, line in filters:
        for kind in kinds:
            warnings.filterwarnings(action, message, category(*kind), module, line, append=True)


def all_loggers(logging: Any) -> dict[str, Any]:
    known = {"": logging.root, **logging.root.manager.loggerDict}
    return {name: logger for name, logger in known.items() if isinstance(logger, logging.Logger)}


def loggers(logging: Any) -> dict[str, tuple[Any, ...]]:
    return {
        name: (logger.level, logger.propagate, logger.disabled, name == "" or type(logger) is logging.Logger)
        for name, logger in all_loggers(logging).items()
    }


def set_logger(logging: Any, name: str, state: tuple[Any, ...]) -> None:
    """A logger of a class of its own, such as Abseil's, is left for its library to make."""
    level, propagate, disabled, is_plain = state
    if is_plain or name in logging.root.manager.loggerDict:
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.propagate, logger.disabled = propagate, disabled
