"""Lets a child use an object that stays in the caller, such as an Optuna trial.

The child gets a `Remote` in its place. Each attribute access or method call on that is pickled, sent
to the caller, and carried out there by `CallerObjects.serve`.
"""

from __future__ import annotations

import base64
import io
import pickle
import traceback
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import cloudpickle

from isorun.errors import WorkerError
from isorun.pickling import dump, load


class Connection:
    """A child's line to its caller. The child's task sets `current` before it calls the function."""

    current: Connection

    def __init__(
        self, ask: Callable[[str], str], warn: Callable[[str, str], None], copies: Sequence[Any]
    ) -> None:
        self.warn = warn
        self._ask, self._copies = ask, copies

    def request(self, *operation: Any) -> Any:
        file = io.BytesIO()
        _RequestPickler(file, self._copies).dump(operation)
        answer = base64.b64decode(self._ask(base64.b64encode(file.getvalue()).decode()))
        succeeded, value = load.ReplyUnpickler(io.BytesIO(answer), self._copies).load()
        if not succeeded:
            raise value
        return value


class Remote:
    """Acts as the caller's object, and passes `isinstance` for its class."""

    __slots__ = ("_isorun_class", "_isorun_number")

    def __init__(self, number: int, kind: type) -> None:
        object.__setattr__(self, "_isorun_number", number)
        object.__setattr__(self, "_isorun_class", kind)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._isorun_class

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if not callable(getattr(self._isorun_class, name, None)):
            return Connection.current.request(getattr, self, name)
        return lambda *arguments, **keywords: Connection.current.request(
            _call_method, self, name, tuple(map(plain, arguments)), keywords
        )

    def __setattr__(self, name: str, value: Any) -> None:
        Connection.current.request(setattr, self, name, value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Remote and other._isorun_number == self._isorun_number

    def __hash__(self) -> int:
        return hash(self._isorun_number)

    def __repr__(self) -> str:
        return f"<the caller's {self._isorun_class.__name__}>"

    def __copy__(self) -> Remote:
        return self

    def __deepcopy__(self, memo: object) -> Remote:
        return self

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """Saving it with pickle saves the caller's object as it is now."""
        return pickle.loads, (Connection.current.request(cloudpickle.dumps, self),)


def plain(value: Any) -> Any:
    """Turn a scalar tensor into a number, since unpickling a tensor would start its framework's runtime."""
    framework = type(value).__module__.partition(".")[0]
    if framework not in ("tensorflow", "torch", "jax", "jaxlib") or getattr(value, "shape", None) != ():
        return value
    return (value if hasattr(value, "item") else value.numpy()).item()


def _call_method(target: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return getattr(target, name)(*arguments, **keywords)


def _exported(number: int) -> Any:
    raise pickle.UnpicklingError("only the caller has this object")


class _RequestPickler(dump.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is Remote:
            return _exported, (thing._isorun_number,)
        return super().reducer_override(thing)


class CallerObjects:
    """The objects of one call that stay in the caller: those for which `stays` is true."""

    def __init__(self, stays: Callable[[Any], bool] = lambda thing: False) -> None:
        self._stays = stays
        self.exported: list[Any] = []

    def reduce(self, thing: Any) -> tuple[Any, ...] | None:
        """Return how to pickle `thing` as a `Remote`, or None if it is to be copied."""
        if not self._stays(thing):
            return None
        if not any(known is thing for known in self.exported):
            self.exported.append(thing)
        return Remote, (next(n for n, known in enumerate(self.exported) if known is thing), type(thing))

    def serve(self, request: str, originals: Sequence[Any], limit: int) -> str:
        """Carry out a child's request. Return its value or exception, in at most `limit` characters."""
        try:
            file = io.BytesIO(base64.b64decode(request))
            function, *arguments = _RequestUnpickler(file, originals, self.exported).load()
            answer = self._encode(True, function(*arguments), originals)
            if len(answer) > limit:
                raise WorkerError(f"The caller's answer is over {limit >> 20} MiB. Ask for less at a time.")
        except Exception as error:
            try:
                return self._encode(False, error, originals)
            except Exception:
                return self._encode(False, WorkerError(traceback.format_exception_only(error)[0]), originals)
        return answer

    def _encode(self, succeeded: bool, value: Any, originals: Sequence[Any]) -> str:
        file = io.BytesIO()
        AnswerPickler(file, self, originals).dump((succeeded, value))
        return base64.b64encode(file.getvalue()).decode()


class AnswerPickler(dump.Pickler):
    """Pickles for a child, and leaves the caller's own `objects` behind."""

    def __init__(
        self,
        file: BinaryIO,
        objects: CallerObjects,
        copies: Sequence[Any] = (),
        buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None,
    ) -> None:
        super().__init__(file, copies, buffer_callback)
        self._objects = objects

    def reducer_override(self, thing: Any) -> Any:
        return self._objects.reduce(thing) or super().reducer_override(thing)


class _RequestUnpickler(load.ReplyUnpickler):
    def __init__(self, file: BinaryIO, originals: Sequence[Any], exported: list[Any]) -> None:
        super().__init__(file, originals)
        self._exported = exported

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _exported.__name__):
            return self._exported.__getitem__
        return super().find_class(module, name)
