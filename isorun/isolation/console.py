"""Where a child's printing, warnings, log records and displays arrive in the caller."""

from __future__ import annotations

import importlib
import logging
import re
import sys
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from copy import copy
from typing import Any

from isorun.pickling.live import messages
from isorun.system.log_tail import Lines

_SKIPPED = re.compile(r"\[.*output skipped here; see ")
# By file: the warnings that were shown, so that "once for each place" holds across processes.
_shown: dict[str, dict[Any, Any]] = defaultdict(dict)


def describe(in_order: bool) -> dict[str, Any]:
    """What a child must know of this process's output. Unless `in_order`, it only prints to its log."""
    ipython = sys.modules.get("IPython")
    return {
        "terminals": {name: _is_terminal(name) for name in ("stdout", "stderr")} if in_order else None,
        "notebook": bool(in_order and ipython and ipython.get_ipython()),
        "handlers": {
            name: min((handler.level for handler in logger.handlers if _acts(handler)), default=None)
            for name, logger in messages.all_loggers(logging).items()
            if not logger.handlers or any(map(_acts, logger.handlers))
        },
    }


def _acts(handler: logging.Handler) -> bool:
    return not isinstance(handler, logging.NullHandler)


def _is_terminal(name: str) -> bool:
    with suppress(AttributeError, ValueError):
        return bool(getattr(sys, name).isatty())
    return False


class Console:
    """One call's. Its child calls the first five methods."""

    def __init__(self) -> None:
        # The lines that have been shown, and that the child's log is about to bring again.
        self._lines, self._echoes = Lines(), Counter[str]()
        self._has_written = False

    def write(self, pieces: list[tuple[str, str]]) -> None:
        self._has_written = True
        for name, text in pieces:
            write(name, text, flush=False)
        for name in {name for name, _ in pieces}:
            write(name, "")
        self._echoes.update(self._lines.feed("".join(text for _, text in pieces).encode(errors="replace")))

    def warn(self, text: str, category: tuple[str, str], file: str, line: int, module: str) -> None:
        warnings.warn_explicit(text, messages.category(*category), file, line, module, _shown[file])

    def log(self, logger: str, fields: dict[str, Any]) -> None:
        record = logging.makeLogRecord(fields)
        if logging.getLogger(record.name).filter(record):
            for handler in logging.getLogger(logger).handlers:
                if record.levelno >= handler.level:
                    handler.handle(record)

    def display(self, data: Any, metadata: Any, more: dict[str, Any]) -> None:
        importlib.import_module("IPython.display").publish_display_data(data, metadata, **more)

    def clear(self, wait: bool) -> None:
        importlib.import_module("IPython.display").clear_output(wait)

    def show_log(self, prefix: str, lines: list[str]) -> None:
        """Show what did not come through Python's streams, such as the output of C++ or of a command."""
        new = []
        for line in lines:
            if self._echoes[line]:
                self._echoes[line] -= 1
            elif not (self._has_written and (_SKIPPED.match(line) or line in copy(self._lines).finish())):
                new.append(f"{prefix}{line}\n")
        write("stdout", "".join(new))


def write(name: str, text: str, flush: bool = True) -> None:
    stream: Any = getattr(sys, name)
    with suppress(OSError, ValueError, AttributeError):  # A closed stream must not fail the call.
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(text.encode(encoding, errors="replace").decode(encoding))
        if flush:
            stream.flush()
