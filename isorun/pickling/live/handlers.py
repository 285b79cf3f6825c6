"""Brings back the logging handlers that a call has added or removed."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from typing import Any

from isorun.pickling.live import messages
from isorun.pickling.live.pickler import can_import, in_library


def present() -> dict[str, list[Any]]:
    return {name: list(logger.handlers) for name, logger in messages.all_loggers(logging).items()}


def _is_a_librarys(module: str) -> bool:
    """A library adds its own handlers in each process that uses it."""
    top = module.partition(".")[0]
    return top not in sys.stdlib_module_names and in_library(can_import, top)


def changed(before: dict[str, list[Any]]) -> Iterator[tuple[str, bool, list[Any]]]:
    """Each logger's name, whether it lost its handlers, and its new ones."""
    for name, now in present().items():
        old = before.get(name, [])
        new = [each for each in now if each not in old and not _is_a_librarys(type(each).__module__)]
        cleared = bool(old) and not any(each in now for each in old)
        if (new or cleared) and not _is_a_librarys(name):
            yield name, cleared, new


def install(name: str, cleared: bool, new: list[Any]) -> None:
    logger = logging.getLogger(name)
    logger.handlers[:] = [*([] if cleared else logger.handlers), *new]


def reduce(handler: logging.Handler) -> tuple[Any, ...]:
    """Without its lock. A file is opened again at the next record, and then added to."""
    state = {name: value for name, value in vars(handler).items() if name != "lock"}
    if isinstance(handler, logging.FileHandler):
        state |= {"stream": None, "mode": "a"}
    return _empty, (type(handler),), state


def _empty(kind: type[logging.Handler]) -> logging.Handler:
    handler = kind.__new__(kind)
    logging.Handler.__init__(handler)
    return handler
