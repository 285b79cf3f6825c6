"""What stands for a value that has not crossed between the processes: not yet, or not at all."""

from __future__ import annotations

import hashlib
import importlib
import operator
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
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

    def __init__(self, path: str, outside: Any) -> None:
        """`outside` are the objects that the file refers to, such as the user's classes."""
        self.path, self.outside = path, outside
        self.members: weakref.WeakValueDictionary[int, Deferred] = weakref.WeakValueDictionary()
        # In a child: the places of the models that the caller has, and once they are loaded, those of them
        # that the call was not given. They may share parts with those that it was.
        self.in_use: list[int] = []
        self.others: dict[int, Any] = {}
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
                self.others = {index: values[index] for index in self.in_use}
                for member in members:
                    self.others.pop(index := state_of(member)["index"], None)
                    _become(member, values[index])
                self.members.clear()


def bundle_at(number: int, in_use: list[int]) -> Bundle:
    bundle = Bundle(Bundle.paths[number], [])
    bundle.in_use = in_use
    return bundle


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
        if kind.__module__.partition(".")[0] in ("jax", "jaxlib"):
            _introduce_to_jax()

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            kind = state_of(self)["kind"]
            return Deferred if kind.__name__ == "EagerTensor" and _is_tensorflow_asking() else kind
        return getattr(loaded(self), name)

    def __repr__(self) -> str:
        state = state_of(self)
        return (
            repr(state["value"]) if "value" in state else f"<{state['kind'].__name__}, loaded on first use>"
        )

    def __array__(self, *arguments: Any, **keywords: Any) -> Any:
        return loaded(self).__array__(*arguments, **keywords)


def _is_tensorflow_asking() -> bool:
    """It converts what is no tensor, and hands what claims to be one to its C++, which refuses a stand-in."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))
    asker = next(frame for frame in frames if frame.f_code.co_name not in ("is_tf_type", "__instancecheck__"))
    return str(asker.f_globals.get("__name__")).startswith("tensorflow.")


@cache
def _introduce_to_jax() -> None:
    """JAX takes only the types that it has handlers for."""
    core, dtypes, mlir = (
        importlib.import_module(f"jax._src.{n}") for n in ("core", "dtypes", "interpreters.mlir")
    )

    def constant(thing: Deferred, *arguments: Any, **keywords: Any) -> Any:
        return mlir.get_constant_handler(type(loaded(thing)))(loaded(thing), *arguments, **keywords)

    with suppress(AttributeError):  # Before JAX 0.7, which then refuses the stand-in.
        dtypes.canonicalize_value_handlers[Deferred] = loaded
        core.pytype_aval_mappings[Deferred] = lambda thing: core.shaped_abstractify(loaded(thing))
        mlir.register_constant_handler(Deferred, constant)


@cache
def _tensor_class() -> Any:
    """PyTorch's C++ reads whatever claims to be a tensor as one, so this is a real one that has no memory."""
    torch = importlib.import_module("torch")
    trees = importlib.import_module("torch.utils._pytree")

    def forward(_: type, function: Any, __: Any, arguments: Any = (), keywords: Any = None) -> Any:
        arguments, keywords = trees.tree_map(loaded, (arguments, keywords or {}))
        return function(*arguments, **keywords)

    def dispatch(kind: type, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        """The few functions that get this far ask for the stand-in's own device, and mean the tensor's."""
        own = {name: value for name, value in (keywords or {}).items() if value != torch.device("meta")}
        return forward(kind, function, (), arguments, own)

    methods = {"__torch_function__": classmethod(forward), "__torch_dispatch__": classmethod(dispatch)}
    return type("DeferredTensor", (torch.Tensor, _OfATensor), methods)


class _OfATensor:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(loaded(self), name)


def deferred_tensor(kind: type, shape: Any, dtype: Any) -> Any:
    torch = importlib.import_module("torch")
    made = torch.Tensor._make_wrapper_subclass(_tensor_class(), shape, dtype=dtype, device="meta")
    state_of(made).update(kind=kind, shape=shape, dtype=dtype, _is_param=issubclass(kind, torch.nn.Parameter))
    return made


def is_deferred(thing: Any) -> bool:
    return issubclass(type(thing), Deferred | _OfATensor)


def reduce(thing: Any, place: tuple[Any, int]) -> tuple[Any, ...]:
    """Pickle a stand-in for `thing`, which is a model or a stand-in, and lies at that place in a bundle."""
    known: dict[str, Any] = state_of(thing) if is_deferred(thing) else {"kind": type(thing)}
    if not issubclass(known["kind"], getattr(sys.modules.get("torch"), "Tensor", ())):
        return Deferred, (known["kind"],), place, None, None, point_at
    shape, dtype = (known["shape"], known["dtype"]) if "shape" in known else (thing.shape, thing.dtype)
    return deferred_tensor, (known["kind"], tuple(shape), dtype), place, None, None, point_at


def state_of(deferred: Deferred) -> dict[str, Any]:
    state: dict[str, Any] = object.__getattribute__(deferred, "__dict__")
    return state


def is_waiting(thing: Any) -> bool:
    return is_deferred(thing) and "value" not in state_of(thing)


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
    return state_of(thing)["value"] if is_deferred(thing) else thing


def _become(deferred: Deferred, value: Any) -> None:
    """Share the value's attributes, so that its own parts, which refer to it, see the same."""
    if type(deferred) is Deferred:
        with suppress(TypeError):
            attributes = vars(value)
            vars(object)["__class__"].__set__(deferred, type(value))
            object.__setattr__(deferred, "__dict__", attributes)
            return
    state_of(deferred).update(value=value, bundle=None)


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: function(loaded(self), *arguments, **keywords)


for _name, _function in _SPECIAL.items():
    setattr(Deferred, f"__{_name}__", _forward(_function))
    if _name not in ("eq", "ne", "dir"):
        setattr(Missing, f"__{_name}__", Missing._refuse)
