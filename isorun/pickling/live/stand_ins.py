"""What stands for a value that has not crossed between the processes: not yet, or not at all."""

from __future__ import annotations

import hashlib
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, NoReturn

from isorun.errors import UsageError
from isorun.pickling.live import settings
from isorun.pickling.live.references import Unpickler

_BINARY = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_IN_OPERATOR = f"{_BINARY} lt le gt ge eq ne neg pos abs invert index getitem setitem delitem contains call"
# Python looks these up on the class, so `__getattr__` never hears of them.
_SPECIAL: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, f"__{name}__") for name in _IN_OPERATOR.split()},
    **{f"i{name}": getattr(operator, f"__i{name}__") for name in _BINARY.split()},
    **{
        f"r{name}": partial(lambda function, a, b: function(b, a), getattr(operator, f"__{name}__"))
        for name in _BINARY.split()
    },
    **{
        each.__name__: each for each in (bool, int, float, len, iter, next, reversed, round, format, str, dir)
    },
    "enter": lambda value: value.__enter__(),
    "exit": lambda value, *error: value.__exit__(*error),
    "setattr": setattr,
    "delattr": delattr,
}
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


class Missing:
    """A value that could not cross. Any use of it raises an error that says why."""

    __slots__ = ("_isorun_reason",)

    def __init__(self, reason: str) -> None:
        object.__setattr__(self, "_isorun_reason", reason)

    def __reduce__(self) -> tuple[Any, ...]:
        return Missing, (self._isorun_reason,)

    def __repr__(self) -> str:
        return f"<{self._isorun_reason}>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") and name not in _ARRAY_PROTOCOLS:
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(self._isorun_reason)


class Bundle:
    """The models that one call gave back, as a file. They are loaded together, as they may share parts."""

    # In a child: the files that came with its call.
    paths: ClassVar[list[str]] = []

    def __init__(self, path: str, outside: list[Any]) -> None:
        """`outside` are the objects that the file refers to, such as the user's classes."""
        self.path, self.outside = path, outside
        self.members: weakref.WeakValueDictionary[int, Deferred] = weakref.WeakValueDictionary()
        self._digest: bytes | None = None
        self._lock = threading.RLock()

    def digest(self) -> bytes:
        if self._digest is None:
            with open(self.path, "rb") as file:
                self._digest = hashlib.file_digest(file, "sha256").digest()
        return self._digest

    def own_file(self) -> None:
        """Delete the file once nothing needs it."""
        weakref.finalize(self, _remove, self.path, os.getpid())

    def load(self) -> None:
        with self._lock, settings.streams_preserved(), open(self.path, "rb") as file:
            if members := list(self.members.values()):
                values = Unpickler(file, self.outside).load()
                for member in members:
                    _become(member, values[state_of(member)["index"]])
                self.members.clear()


def bundle_at(number: int, outside: list[Any]) -> Bundle:
    return Bundle(Bundle.paths[number], outside)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.unlink(path)


class Deferred:
    """A model that stays in its file until its first use, and then turns into that model.

    A tensor's class cannot be taken on, so its stand-in passes each use on.
    """

    def __init__(self, kind: type) -> None:
        state_of(self)["kind"] = kind

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            kind = state_of(self)["kind"]
            # A framework's C++ would read whatever claims to be a tensor as one.
            is_native = kind.__module__.startswith(("tensorflow.", "jax"))
            return (
                Deferred
                if is_native or issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))
                else kind
            )
        if name == "__torch_function__":
            return Deferred.__torch_function__
        return getattr(loaded(self), name)

    def __repr__(self) -> str:
        state = state_of(self)
        return (
            repr(state["value"]) if "value" in state else f"<{state['kind'].__name__}, loaded on first use>"
        )

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        def real(value: Any) -> Any:
            return type(value)(map(real, value)) if type(value) in (list, tuple) else loaded(value)

        return function(*real(arguments), **{name: real(value) for name, value in (keywords or {}).items()})

    def __array__(self, *arguments: Any, **keywords: Any) -> Any:
        return loaded(self).__array__(*arguments, **keywords)


def state_of(deferred: Deferred) -> dict[str, Any]:
    state: dict[str, Any] = object.__getattribute__(deferred, "__dict__")
    return state


def is_waiting(thing: Any) -> bool:
    return type(thing) is Deferred and "value" not in state_of(thing)


def point_at(deferred: Deferred, place: tuple[Bundle, int]) -> None:
    state = state_of(deferred)
    if "bundle" in state:
        del state["bundle"].members[id(deferred)]
    state["bundle"], state["index"] = place
    place[0].members[id(deferred)] = deferred


def loaded(thing: Any) -> Any:
    """The value that `thing` stands for, or `thing` itself."""
    if is_waiting(thing):
        state_of(thing)["bundle"].load()
    return state_of(thing)["value"] if type(thing) is Deferred else thing


def _become(deferred: Deferred, value: Any) -> None:
    """Share the value's attributes, so that its own parts, which refer to it, see the same."""
    try:
        attributes = vars(value)
        vars(object)["__class__"].__set__(deferred, type(value))
    except TypeError:
        state_of(deferred).update(value=value, bundle=None)
    else:
        object.__setattr__(deferred, "__dict__", attributes)


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: function(loaded(self), *arguments, **keywords)


for _name, _function in _SPECIAL.items():
    setattr(Deferred, f"__{_name}__", _forward(_function))
    if _name not in ("eq", "ne", "dir"):
        setattr(Missing, f"__{_name}__", Missing._refuse)
