"""Reads a child's reply, and makes its changes in the caller."""

from __future__ import annotations

import atexit
import functools
import gc
import itertools
import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from isorun.api import session
from isorun.core.function_file import VALUE_FILE
from isorun.core.records import Outcome
from isorun.core.text import one_line
from isorun.errors import CallError
from isorun.isolation import overlaps
from isorun.isolation.payloads import Changes, Payload
from isorun.pickling.live import actions, figures, handlers, new_modules, reply, settings
from isorun.pickling.live.changes import Change
from isorun.pickling.live.pickler import can_import, in_library

# How far to look for the variable that holds a changed object.
_DEPTH, _BREADTH = 4, 50
_numbers = itertools.count()


class LostChangeError(CallError):
    """A call changed something in its own process, and the change cannot be made in the caller."""

    def __init__(self, message: str, outcome: str = Outcome.NO_RESULT) -> None:
        super().__init__(message, outcome)


@functools.cache
def _models_folder(pid: int) -> Path:
    """Holds the models that have come back and are yet to be used, for as long as this process lives."""
    stack = ExitStack()
    atexit.register(lambda: stack.close() if os.getpid() == pid else None)
    return stack.enter_context(session.scratch())


def load(folder: Path, payload: Payload, keep_files: bool = False) -> reply.Reply:
    models = None
    if (source := folder / reply.MODELS_FILE).exists():
        models = str(_models_folder(os.getpid()) / f"models-{next(_numbers)}")
        (shutil.copyfile if keep_files else shutil.move)(source, models)
    with settings.streams_preserved():
        return reply.read(folder / VALUE_FILE, payload.written.shared, payload.objects.exported, models)


def apply(answer: reply.Reply, payload: Payload, name: str) -> None:
    """Make every change that can be made, and then raise for those that cannot."""
    if payload.task.changes is Changes.REFUSED:
        _refuse(answer.changes, payload, name)
    if not (watch := payload.watch):
        return
    lost = []
    with overlaps.lock:
        for change in answer.changes:
            try:
                if watch.clashes(change):
                    raise ValueError("a call in another thread changed it too")
                change.action(change.target, *change.arguments)
                watch.tell_others(change)
            except Exception as error:
                lost.append(f"{', '.join(_names(change, payload))} ({one_line(str(error)).rstrip('.')})")
        for setting in ("runs", "autolog"):
            settings.import_mlflow(answer.state, setting)
        settings.apply(answer.state if payload.shares_streams else settings.without_streams(answer.state))
    if lost:
        raise LostChangeError(
            f"These changes of {name} cannot come back: {'; '.join(lost[:10])}. Make a new value in place of "
            "changing that one, and return it or assign it."
        )


def _refuse(found: list[Change], payload: Payload, name: str) -> None:
    scratch = set(map(id, payload.task.scratch))
    real = [change for change in found if id(change.target) not in scratch and not _is_incidental(change)]
    if names := sorted({each for change in real for each in _names(change, payload)}):
        raise LostChangeError(
            f"{name} changed {', '.join(names[:10])}, which cannot come back while trials run at once. Run "
            "one at a time, with jobs=1, or keep the value with the trial or in a file."
        )


def _is_incidental(change: Change) -> bool:
    """A model was loaded, a figure or a log was left open, or a library's object made a private note."""
    if change.action is actions.set_attributes and change.keys:
        is_private = all(key.startswith("_") for key in change.keys)
        return is_private and any(
            in_library(can_import, kind.__module__) for kind in type(change.target).__mro__[:-1]
        )
    return change.action in (actions.point_anew, actions.point_others_anew, figures.settle, handlers.install)


def _names(change: Change, payload: Payload) -> list[str]:
    """What the user calls the thing that was changed."""
    target: Any = change.target
    if change.action is new_modules.assign:
        return [f"{target}.{name}" for name in change.keys or ()]
    if type(target) is str:
        return [f"the logger {target}"]
    if type(target) is dict and "__builtins__" in target:
        return list(change.keys or ())
    if change.action is actions.set_cell:
        functions = (each for each in payload.written.shared if type(each) is FunctionType)
        cells = (zip(f.__code__.co_freevars, f.__closure__ or (), strict=True) for f in functions)
        return [name for pairs in cells for name, cell in pairs if cell is target][:1]
    known = [*payload.written.variables, *payload.task.named]
    holders = (name for depth in range(_DEPTH) for name, value in known if _holds(value, target, depth))
    return [next(holders, f"a {type(target).__name__}")]


def _holds(value: Any, target: Any, depth: int) -> bool:
    if not depth or issubclass(type(value), type | ModuleType | FunctionType):
        return value is target
    return any(_holds(part, target, depth - 1) for part in gc.get_referents(value)[:_BREADTH])
