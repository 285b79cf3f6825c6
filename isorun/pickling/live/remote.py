"""Lets a child use an object that stays in the caller, such as an Optuna trial.

The child gets a `Remote` in its place. Each attribute access or method call on that is pickled, sent
to the caller, and carried out there by `CallerObjects.serve`.
"""

from __future__ import annotations

import base64
import functools
import io
import pickle
import traceback
from collections.abc import Callable, Sequence
from types import FunctionType, GeneratorType
from typing import Any, ClassVar

import cloudpickle

from isorun.errors import WorkerError
from isorun.pickling.live import references
from isorun.pickling.live.pickler import Findings, LivePickler, Namespace

_SPECIAL = ("__iter__", "__next__", "__len__", "__getitem__", "__setitem__", "__enter__", "__exit__")
# Their objects work only between processes that inherit them, and may block.
_BETWEEN_PROCESSES = (
    "_multiprocessing",
    *(f"multiprocessing.{name}" for name in ("queues", "synchronize", "connection")),
)


class Connection:
    """A child's line to its caller. The child's task sets `current` before it loads the function."""

    current: ClassVar[Connection]

    def __init__(self, ask: Callable[[str], str]) -> None:
        self._ask = ask
        self._shared: Sequence[Any] = ()
        self._all: dict[int, Any] = {}
        self._definitions: dict[int, Any] = {}
        self._findings = Findings()

    def share(self, shared: Sequence[Any]) -> None:
        self._shared, self._all = shared, references.numbered(shared)
        self._definitions = _definitions(shared)

    def request(self, *operation: Any, as_originals: bool = False) -> Any:
        """The caller gets copies of the values as they are now or, with `as_originals`, its own objects.

        Then an object that the answer hands back is this process's own, too.
        """
        file = io.BytesIO()
        pickler = _Pickler(file, self._all if as_originals else self._definitions, self._findings)
        pickler.dump((as_originals, *operation))
        self._findings.saved.clear()
        answer = io.BytesIO(base64.b64decode(self._ask(base64.b64encode(file.getvalue()).decode())))
        asked = dict(pickler.memo.copy().values()) if as_originals else {}
        succeeded, value = references.Unpickler(answer, self._shared, asked=asked).load()
        if not succeeded:
            raise value
        return value


def _definitions(shared: Sequence[Any]) -> dict[int, Any]:
    """The numbers of the classes, functions and namespaces, which are never copied back."""
    return {
        id(thing): number
        for number, thing in enumerate(shared)
        if issubclass(type(thing), type | FunctionType) or (type(thing) is dict and "__builtins__" in thing)
    }


class Remote:
    """Acts as the caller's object, and passes `isinstance` for its class."""

    __slots__ = ("_isorun_class", "_isorun_methods", "_isorun_number")

    def __init__(self, number: int, kind: type, methods: Sequence[str]) -> None:
        object.__setattr__(self, "_isorun_number", number)
        object.__setattr__(self, "_isorun_class", kind)
        object.__setattr__(self, "_isorun_methods", methods)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._isorun_class

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in self._isorun_methods:
            return Connection.current.request(getattr, self, name)
        return functools.partial(_call, self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        Connection.current.request(setattr, self, name, value)

    def __eq__(self, other: object) -> bool:
        return issubclass(type(other), Remote) and number_of(other) == number_of(self)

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


def number_of(remote: Any) -> int:
    return int(remote._isorun_number)


def _call(remote: Remote, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    arguments = (None, None, None) if name == "__exit__" else tuple(map(plain, arguments))
    as_originals = name in ("suggest_categorical", "__next__")
    return Connection.current.request(
        _call_method, remote, name, arguments, keywords, as_originals=as_originals
    )


@functools.cache
def _with_methods(special: tuple[str, ...]) -> type[Remote]:
    methods = {name: functools.partialmethod(_call, name) for name in special}
    return type("Remote", (Remote,), {"__slots__": (), **methods})


def proxy(number: int, kind: type, methods: Sequence[str]) -> Remote:
    return _with_methods(tuple(name for name in _SPECIAL if name in methods))(number, kind, methods)


def plain(value: Any) -> Any:
    """Turn a scalar tensor into a number, since unpickling a tensor would start its framework's runtime."""
    framework = type(value).__module__.partition(".")[0]
    if framework not in ("tensorflow", "torch", "jax", "jaxlib") or getattr(value, "shape", None) != ():
        return value
    return (value if hasattr(value, "item") else value.numpy()).item()


def _call_method(target: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return getattr(target, name)(*arguments, **keywords)


class _Pickler(LivePickler):
    """For requests and answers. With `objects`, those that stay in the caller become a `Remote`."""

    def __init__(
        self,
        file: io.BytesIO,
        places: dict[int, Any],
        findings: Findings,
        objects: CallerObjects | None = None,
    ) -> None:
        super().__init__(file, findings)
        self._places, self._objects = places, objects

    def persistent_id(self, thing: Any) -> Any:
        if issubclass(type(thing), Remote):
            return "remote", number_of(thing)
        return self._places.get(id(thing.variables if type(thing) is Namespace else thing))

    def reducer_override(self, thing: Any) -> Any:
        return (self._objects and self._objects.reduce(thing)) or super().reducer_override(thing)

    def _carries(self, namespace: Namespace) -> bool:
        return id(namespace.variables) not in self._places and super()._carries(namespace)


class CallerObjects:
    """The objects of one call that stay in the caller. The first is the `console`, which takes its output."""

    def __init__(self, console: object, stays: Callable[[Any], bool], watched: bool) -> None:
        """Those stay for which `stays` is true and, if the call is `watched`, iterators and progress bars."""
        self._stays, self._watched = stays, watched
        self.exported: list[Any] = [console]
        self.may_block = False
        self._findings = Findings()
        self.share(())

    def share(self, shared: Sequence[Any]) -> None:
        self._shared = shared
        self._places: dict[bool, dict[int, Any]] = {}

    def reduce(self, thing: Any) -> tuple[Any, ...] | None:
        """Return how to pickle `thing` as a `Remote`, or None if it is to be copied."""
        kind = type(thing)
        if kind.__module__ in _BETWEEN_PROCESSES:
            self.may_block = True
        elif self._watched and _is_used_up_here(kind):
            kind = object
        elif not self._stays(thing):
            return None
        if not any(known is thing for known in self.exported):
            self.exported.append(thing)
        number = next(n for n, known in enumerate(self.exported) if known is thing)
        methods = [name for name in dir(type(thing)) if callable(getattr(type(thing), name, None))]
        if kind.__module__ in _BETWEEN_PROCESSES:
            methods += (name for name, value in getattr(thing, "__dict__", {}).items() if callable(value))
        return proxy, (number, kind, methods)

    def serve(self, request: str, limit: int) -> str:
        """Carry out a child's request. Return its value or exception, in at most `limit` characters."""
        try:
            file = io.BytesIO(base64.b64decode(request))
            unpickler = references.Unpickler(file, self._shared, remote=self.exported)
            as_originals, function, *arguments = unpickler.load()
            places = self._places_of(as_originals)
            if as_originals:
                places = {id(v): ("asked", n) for n, v in unpickler.memo.copy().items()} | places
            answer = self._encode(True, function(*arguments), places)
            if len(answer) > limit:
                raise WorkerError(f"The caller's answer is over {limit >> 20} MiB. Ask for less at a time.")
        except Exception as error:
            try:
                return self._encode(False, error, self._places_of(False))
            except Exception:
                return self._encode(False, WorkerError(traceback.format_exception_only(error)[0]), {})
        return answer

    def _places_of(self, everything: bool) -> dict[int, Any]:
        if everything not in self._places:
            self._places[everything] = (references.numbered if everything else _definitions)(self._shared)
        return self._places[everything]

    def _encode(self, succeeded: bool, value: Any, places: dict[int, Any]) -> str:
        _Pickler(file := io.BytesIO(), places, self._findings, self).dump((succeeded, value))
        self._findings.saved.clear()
        return base64.b64encode(file.getvalue()).decode()


def _is_used_up_here(kind: type) -> bool:
    """An iterator cannot be set to where its copy has got to, and a progress bar draws in the caller."""
    if kind.__module__ in ("builtins", "itertools"):
        return hasattr(kind, "__next__") and kind is not GeneratorType
    return any(base.__module__ == "tqdm.std" and base.__name__ == "tqdm" for base in kind.__mro__)
