"""A child imports the user's modules again. What they printed and wrote in the caller is not repeated."""

from __future__ import annotations

import builtins
import io
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from isorun.pickling.dump import importable
from isorun.pickling.live.pickler import in_library


class _Muted:
    """The user's modules printed their greetings when the caller imported them. One may keep this stream."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.__stdout__ if sys.stdout is self else sys.stdout, name)

    def write(self, text: str) -> int:
        return len(text) if sys.stdout is self else sys.stdout.write(text)


def _in_the_users_import() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    module = next(
        (frame.f_globals.get("__name__") for frame in frames if frame.f_code.co_name == "<module>"), None
    )
    return importable(module) and not in_library(importable, module)


@contextmanager
def silenced() -> Iterator[None]:
    """Meanwhile, a file that exists keeps its content. If a module holds it open, it is added to later."""
    real_open, muted = builtins.open, list[tuple[Any, str]]()
    is_over = False

    def open_again(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        writes = mode.strip("bt") in ("w", "a") and isinstance(file, str | os.PathLike)
        if is_over or not (writes and os.path.isfile(file) and _in_the_users_import()):
            return real_open(file, mode, *arguments, **keywords)
        opened = real_open(file, mode.replace("w", "a"), *arguments, **keywords)
        muted.append((opened, os.path.abspath(file)))
        _point(opened, os.devnull)
        return opened

    builtins.open = io.open = open_again
    try:
        with redirect_stdout(_Muted()):
            yield
    finally:
        builtins.open = io.open = real_open
        is_over = True
        for opened, path in muted:
            if not opened.closed:
                opened.flush()
                _point(opened, path)


def _point(opened: Any, path: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, opened.fileno(), inheritable=False)
    os.close(descriptor)
