"""What the wrappers of native libraries share: taking a function's place, and telling the audit hook."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Callable
from functools import update_wrapper
from itertools import islice
from typing import Any

# The audit event for what is opened with no sign of whether it is written, and for a folder that is read.
# Its arguments are that path, and a file that it stands for.
OPENED = "isorun.opened"
# The audit event for a database whose file the job has changed, though none of its rows.
# Its arguments are the path, and when the file had last changed before.
REVISED = "isorun.revised"
MAX_PATH = 4096
_FILES_OF_A_FOLDER = 50

is_heard = False
_read: set[str] = set()


def replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    update_wrapper(wrapper, original := getattr(owner, name))
    if isinstance(owner, type):
        is_static = isinstance(vars(owner).get(name), staticmethod)
        setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)
        return
    setattr(owner, name, wrapper)
    # Pickle looks for a function in the module that it names.
    if getattr(home := sys.modules.get(wrapper.__module__), wrapper.__qualname__, None) is original:
        setattr(home, wrapper.__qualname__, wrapper)
    else:
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name


def tell(given: str | bytes | os.PathLike[str], mode: str) -> None:
    """The mode "a?" is for a function that readers and writers both call."""
    if len(name := os.fspath(given)) > MAX_PATH:
        return  # It is the content itself.
    path = os.path.expanduser(os.fsdecode(name).removeprefix("file://").partition("?format=")[0])
    if mode[0] in "wx":
        sys.audit("open", path, mode, os.O_WRONLY)
    elif mode[0] == "a" or "+" in mode:
        if mode != "a?" and path in _read:
            sys.audit("open", path, mode, os.O_RDWR)  # What reads a file and then adds to it keeps a log.
        sys.audit(OPENED, path, path)
    elif "*" in path or "?" in path or ("[" in path and not os.path.lexists(path)):
        for file in glob.iglob(path, recursive=True):
            sys.audit("open", file, mode, os.O_RDONLY)
    elif path.endswith((".jpg", ".jpeg", ".png")):
        sys.audit("open", path, mode, os.O_RDONLY)
    elif not os.path.isdir(path):
        _read.add(path)
        sys.audit("open", path, mode, os.O_RDONLY)
    else:
        files = (
            f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names if name[0] not in "._"
        )
        for file in islice(files, _FILES_OF_A_FOLDER):
            sys.audit("open", file, mode, os.O_RDONLY)
            sys.audit(OPENED, path, file)
