"""In a child: hands what the program prints, warns of, logs and displays to the caller, in order."""

from __future__ import annotations

import importlib
import logging
import os
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from isorun.errors import WorkerError
from isorun.pickling.live import messages

# Past this many writes in a second, they are sent in batches.
_BURST = 200
_BATCH_SECONDS = 0.05
_MAX_TEXT = 1 << 20
_ATOMS = (type(None), bool, int, float, str)


class Outbox:
    """`console` is the caller's `isolation.output.Console`."""

    def __init__(self, console: Any) -> None:
        self._console, self._pid = console, os.getpid()
        self._lock = threading.RLock()
        self._waiting: list[tuple[str, Any, str]] = []
        self._timer: threading.Timer | None = None
        self._second, self._writes = 0, 0
        self.open = True

    @property
    def reaches_caller(self) -> bool:
        """A fork of the child, such as a data loader's, has no line to the caller."""
        return self.open and os.getpid() == self._pid

    def write(self, name: str, log: Any, text: str) -> None:
        with self._lock:
            self._waiting += ((name, log, text[n : n + _MAX_TEXT]) for n in range(0, len(text), _MAX_TEXT))
        if "\n" in text:
            self.flush_soon()

    def flush_soon(self) -> None:
        with self._lock:
            second = int(time.monotonic())
            self._second, self._writes = second, self._writes + 1 if second == self._second else 0
            if self._writes < _BURST:
                self.flush()
            elif self._timer is None:
                self._timer = threading.Timer(_BATCH_SECONDS, self.flush)
                self._timer.daemon = True
                self._timer.start()

    def flush(self) -> None:
        """The log gets the text after the caller, which then knows not to show those lines again."""
        with self._lock:
            waiting, self._waiting, self._timer = self._waiting, [], None
            size, start = 0, 0
            for end, (_, _, text) in enumerate(waiting, 1):
                if (size := size + len(text)) >= _MAX_TEXT or end == len(waiting):
                    with suppress(WorkerError):
                        self._console.write([(name, text) for name, _, text in waiting[start:end]])
                    size, start = 0, end
            for _, log, text in waiting:
                log.write(text.encode(errors="replace").decode())

    def send(self, method: str, *arguments: Any) -> None:
        self.flush()
        getattr(self._console, method)(*arguments)


class _Stream:
    def __init__(self, outbox: Outbox, name: str, is_terminal: bool) -> None:
        self._outbox, self._name, self._is_terminal = outbox, name, is_terminal
        self._log = getattr(sys, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)

    def write(self, text: str) -> int:
        if self._outbox.reaches_caller and isinstance(text, str):
            self._outbox.write(self._name, self._log, text)
            return len(text)
        return int(self._log.write(text))

    def writelines(self, lines: Any) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        if self._outbox.reaches_caller:
            self._outbox.flush_soon()

    def isatty(self) -> bool:
        return self._is_terminal


@contextmanager
def printing(outbox: Outbox, terminals: Mapping[str, bool]) -> Iterator[None]:
    show = warnings.showwarning

    def forward(message: Any, category: type[Warning], filename: str, lineno: int, *rest: Any) -> None:
        if outbox.reaches_caller:
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            modules = (
                frame.f_globals.get("__name__") for frame in frames if frame.f_code.co_filename == filename
            )
            outbox.send(
                "warn", str(message), messages.name_of(category), filename, lineno, next(modules, filename)
            )
        else:
            show(message, category, filename, lineno, *rest)

    warnings.showwarning = forward  # type: ignore[assignment]
    for name, is_terminal in terminals.items():
        setattr(sys, name, _Stream(outbox, name, is_terminal))
    try:
        yield
    finally:
        if outbox.reaches_caller:
            outbox.flush()
        outbox.open = False


class _Handler(logging.Handler):
    """Stands for the handlers that one of the caller's loggers has."""

    def __init__(self, outbox: Outbox, logger: str, level: int) -> None:
        super().__init__(level)
        self._outbox, self._logger = outbox, logger

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
            fields = {name: v if type(v) in _ATOMS else str(v) for name, v in vars(record).items()}
            if self._outbox.reaches_caller:
                plain = {"msg": record.message, "args": None, "exc_info": None}
                self._outbox.send("log", self._logger, fields | plain)
            else:
                print(text, file=sys.stderr)
        except Exception:
            self.handleError(record)


def log_to_caller(outbox: Outbox, handled: Mapping[str, int | None]) -> None:
    """`handled` has the lowest level that each of the caller's loggers handles, or None for no handler."""
    known = messages.all_loggers(logging)
    for name in handled.keys() & known.keys():
        logger, level = known[name], handled[name]
        logger.handlers[:] = [] if level is None else [_Handler(outbox, name, level)]
        if name and level is not None:
            logger.addHandler = _unless_its_librarys(logger)


def _unless_its_librarys(logger: Any) -> Any:
    """TensorFlow and others add a handler at their first message, which the caller has done already."""

    def add(handler: logging.Handler) -> None:
        if sys._getframe(1).f_globals.get("__name__", "").split(".")[0] != logger.name.split(".")[0]:
            logging.Logger.addHandler(logger, handler)

    return add


def display_in_caller(outbox: Outbox) -> None:
    """Give this process a shell of IPython's, so that tables and figures appear in the caller's notebook."""
    shells = importlib.import_module("IPython.core.interactiveshell")
    config = importlib.import_module("traitlets.config").Config(HistoryManager={"enabled": False})
    main = sys.modules["__main__"]
    shell = shells.InteractiveShell.instance(config=config)
    sys.modules["__main__"] = main
    shell.enable_gui = lambda *_: None
    shell.display_pub.publish = lambda data, metadata=None, **more: outbox.send(
        "display", data, metadata, more
    )
    shell.display_pub.clear_output = lambda wait=False: outbox.send("clear", wait)
