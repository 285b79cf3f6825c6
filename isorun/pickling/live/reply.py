"""What a child sends back. Models wait in a file, and a value that cannot be pickled leaves its reason."""

from __future__ import annotations

import io
import logging
import pickle
import sys
from collections import ChainMap
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

from isorun.core.text import one_line
from isorun.pickling.live import (
    arrays,
    handlers,
    keras_objects,
    references,
    scopes,
    settings,
    stand_ins,
    tensors,
)
from isorun.pickling.live.arrays import Reduced
from isorun.pickling.live.changes import Anew, Change, Rebuilt
from isorun.pickling.live.pickler import Assignment, Findings, LivePickler, Namespace
from isorun.pickling.live.remote import Remote, number_of
from isorun.pickling.live.stand_ins import Bundle, Missing

MODELS_FILE = "models.pickle"
# The places of the caller's objects that those models refer to.
OUTSIDE_FILE = "outside.pickle"
# Within these, only the part that cannot be pickled is lost. A library's object is lost as a whole.
_OPEN = (
    *(type, FunctionType, MethodType, CellType, ModuleType, SimpleNamespace, tuple, list, dict),
    *(Namespace, Assignment, Anew, Rebuilt, keras_objects.Alone, Missing),
)
# Values, and what goes by its name.
_NOT_HELD = (str, bytes, tuple, CodeType, pickle.PickleBuffer, type, FunctionType, type(len), ModuleType)


class Reply(NamedTuple):
    value: Any
    changes: list[Change]
    state: settings.State


class Shared:
    """The child's copies of the caller's objects."""

    def __init__(self, things: Sequence[Any], strided: Sequence[int] = ()) -> None:
        self.things, self.numbers = things, references.numbered(things)
        compact = {n for n in strided if things[n].flags.forc}
        self.memory = arrays.SharedMemory(
            (thing, n in compact)
            for n, thing in enumerate(things)
            if (arrays.is_array(thing) and arrays.can_be_viewed(thing)) or tensors.in_host_memory(thing)
        )
        on_gpus = (each for each in things if tensors.is_plain(each) and not tensors.in_host_memory(each))
        self.storages = {id(held := each.untyped_storage()): (held, each) for each in on_gpus}
        # The parts of Keras's objects as the caller has them, and so before the call adds any.
        self.parts = keras_objects.parts_of(things)
        self.layers = keras_objects.layers_in(things)
        self._held = [keras_objects.all_parts(thing) for thing in things if keras_objects.is_keras(thing)]


class _Pickler(LivePickler):
    """Refers to the caller's originals."""

    def __init__(self, file: BinaryIO, shared: Shared, findings: Findings, careful: bool = False) -> None:
        """A `careful` one replaces what cannot be pickled, at the cost of trying each object first."""
        super().__init__(file, findings)
        self.shared, self._careful = shared, careful
        self._sound: dict[int, Any] = {}
        self._ties = keras_objects.Ties(shared.layers)

    def persistent_id(self, thing: Any) -> Any:
        if (number := self.shared.numbers.get(id(thing))) is None:
            if type(thing) is Namespace:
                return self.shared.numbers.get(id(thing.variables))
            if issubclass(type(thing), Remote):
                return "remote", number_of(thing)
        return number

    def reducer_override(self, thing: Any) -> Any:
        if self._careful and id(thing) not in self._sound and self._is_unit(thing):
            trial = self.for_trial()
            try:
                trial.dump(thing)
            except MemoryError:
                raise
            except Exception as error:
                return Missing, (_why_missing(thing, error),)
            self._sound |= trial.memo.copy()
        return super().reducer_override(thing)

    def _is_unit(self, thing: Any) -> bool:
        kind = type(thing)
        if (
            issubclass(kind, _OPEN)
            or stand_ins.is_deferred(thing)
            or (arrays.is_array(thing) and thing.dtype.hasobject)
        ):
            return False
        return keras_objects.is_keras(thing) or any(
            self._is_library(base.__module__) and base.__module__ not in ("abc", "typing")
            for base in kind.__mro__[:-1]
        )

    def for_trial(self) -> _Pickler:
        return _Pickler(_nowhere(), self.shared, self.findings)

    def _data(self, thing: Any) -> Reduced | None:
        if issubclass(type(thing), logging.Handler):
            return handlers.reduce(thing)
        may_be_view = (
            arrays.is_array(thing) and id(thing) not in self._unshared and arrays.can_be_viewed(thing)
        )
        if may_be_view and (view := self.shared.memory.reduce(thing)):
            return view
        if tensors.is_storage(thing) and id(thing) in self.shared.storages:
            return tensors.storage_of, (self.shared.storages[id(thing)][1],)
        return super()._data(thing)

    def _carries(self, namespace: Namespace) -> bool:
        return id(namespace.variables) not in self.shared.numbers and super()._carries(namespace)


def _nowhere() -> Any:
    return SimpleNamespace(write=lambda _: None)


def _why_missing(thing: Any, error: Exception) -> str:
    return (
        f"This {type(thing).__name__} was made in a child process, and could not come back: "
        f"{one_line(str(error)).rstrip('.')}. Make it again here, or keep what it is made from."
    )


class _Deferring(_Pickler):
    """Leaves the models out, and lists them."""

    def __init__(
        self, file: BinaryIO, shared: Shared, findings: Findings, careful: bool, on_device: bool
    ) -> None:
        super().__init__(file, shared, findings, careful)
        self._on_device = on_device
        self.models: list[Any] = []

    @cached_property
    def places(self) -> dict[int, int]:
        """After the dump, by id: the places in the memo of the objects that a model may hold as well."""
        copied = set(map(id, self.copied))
        return {
            key: place
            for key, (place, thing) in self.memo.copy().items()
            if key in copied or not issubclass(type(thing), _NOT_HELD)
        }

    def for_trial(self) -> _Pickler:
        return _Deferring(_nowhere(), self.shared, self.findings, False, self._on_device)

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is keras_objects.Alone:
            return thing.reduce()
        if type(thing) is Anew:
            thing = stand_ins.loaded(thing.model)
        elif stand_ins.is_deferred(thing) or not self._would_take_a_device(thing):
            return super().reducer_override(thing)
        elif part := self.findings.aliases.get(id(getattr(thing, "__dict__", None))):
            return part
        self.models.append(thing)
        return stand_ins.reduce(thing, (_THE_BUNDLE, len(self.models) - 1))

    def persistent_id(self, thing: Any) -> Any:
        return ("bundle", 0) if thing is _THE_BUNDLE else super().persistent_id(thing)

    def _would_take_a_device(self, thing: Any) -> bool:
        kind, keras, torch = type(thing), sys.modules.get("keras"), sys.modules.get("torch")
        if keras_objects.is_keras(thing) or issubclass(kind, getattr(keras, "Variable", ())):
            return True
        if hasattr(torch, "nn") and issubclass(kind, (torch.nn.Module, torch.optim.Optimizer)):  # type: ignore[union-attr]
            return True
        if tensors.is_tensor(thing):
            return bool(thing.device.type not in ("cpu", "meta"))
        tensorflow, jax = sys.modules.get("tensorflow"), sys.modules.get("jax")
        # These frameworks claim every GPU as soon as they hold any value.
        return self._on_device and (
            (tensorflow is not None and issubclass(kind, (tensorflow.Tensor, tensorflow.Variable)))
            or (jax is not None and kind.__module__.startswith("jax") and isinstance(thing, jax.Array))
        )


_THE_BUNDLE = object()


class _Bundling(_Pickler):
    """Pickles models, which are loaded when the call is long over. So it lists what they refer to."""

    def __init__(
        self, file: BinaryIO, shared: Shared, findings: Findings, careful: bool, reply: _Deferring
    ) -> None:
        super().__init__(file, shared, findings, careful)
        self._reply, self._own = reply, set(map(id, reply.models))
        self.outside: dict[Any, int] = {}

    def for_trial(self) -> _Pickler:
        return _Bundling(_nowhere(), self.shared, self.findings, False, self._reply)

    def persistent_id(self, thing: Any) -> Any:
        if id(thing) in self._own:
            return None
        place = super().persistent_id(thing)
        if place is None and id(thing) in self._reply.places:
            place = "reply", self._reply.places[id(thing)]
        if place is None and (part := self.shared.parts.get(id(keras_objects.attributes(thing)))):
            owner, number = part[1]
            place = "part", (self.shared.numbers[id(owner)], number)
        return None if place is None else self.outside.setdefault(place, len(self.outside))


def _dump(path: Path, value: Any, findings: Findings, make: Any, failed: Callable[[Any], None]) -> Any:
    """Try the quick way first, and start again if objects turn out to be parts of others.

    `failed` gets the quick pickler if that fails, and may raise.
    """
    careful, repeated = False, False
    while True:
        with open(path, "wb") as file:
            pickler = make(file, findings=findings, careful=careful)
            try:
                pickler.dump(value)
            except (MemoryError, OSError):
                raise
            except Exception:
                if careful:
                    raise
                failed(pickler)
                careful = True
                continue
        if repeated or not pickler.found_aliases():
            return pickler
        repeated = True


def write(path: Path, reply: Reply, shared: Shared, on_device: bool, lenient: bool) -> None:
    """Raises if the value as a whole cannot be pickled or, unless `lenient`, if any part of it cannot."""

    def check_value(pickler: _Pickler) -> None:
        if not lenient or pickler._is_unit(reply.value):
            pickler.for_trial().dump(reply.value)

    arguments = (each for change in reply.changes for each in change.arguments)
    new_parts = (each.parts() for each in arguments if type(each) is keras_objects.Alone)
    findings = Findings(aliases=dict(ChainMap(shared.parts, *new_parts)))
    for is_last in (False, True):
        made = _dump(
            path, reply, findings, partial(_Deferring, shared=shared, on_device=on_device), check_value
        )
        if not made.models:
            return
        aliases = findings.aliases | keras_objects.parts_of(made.models)
        bundle = _dump(
            path.with_name(MODELS_FILE),
            made.models,
            Findings(findings.importable, aliases, findings.saved),
            partial(_Bundling, shared=shared, reply=made),
            scopes.ignore,
        )
        # A model's weights may share memory with the reply's tensors, as those of its `state_dict` do.
        if is_last or not (found := arrays.overlapping([*made.arrays, *bundle.arrays])):
            break
        findings.aliases |= found
    path.with_name(OUTSIDE_FILE).write_bytes(pickle.dumps(list(bundle.outside)))


def read(path: Path, shared: Sequence[Any], remote: Sequence[Any], models: str | None) -> Reply:
    """`models` is where the caller has put the reply's file of models, which is then deleted in time."""
    with open(path, "rb") as file:
        bundles = [Bundle(models, [])] if models else []
        unpickler = references.Unpickler(file, shared, remote=remote, bundle=bundles)
        for bundle in bundles:
            bundle.own_file()
            places = pickle.loads(path.with_name(OUTSIDE_FILE).read_bytes())
            bundle.outside = _Outside(unpickler, places)
        reply: Reply = unpickler.load()
        for bundle in bundles:
            bundle.outside = [bundle.outside[number] for number in range(len(places))]
    return reply


class _Outside:
    """What a reply's models refer to. Loading the reply may use a model already."""

    def __init__(self, unpickler: references.Unpickler, places: list[Any]) -> None:
        self._unpickler, self._places = unpickler, places
        self._memo: dict[int, Any] = {}

    def __getitem__(self, number: int) -> Any:
        match place := self._places[number]:
            case "reply", index:
                self._memo = self._memo if index in self._memo else self._unpickler.memo.copy()
                return self._memo[index]
            case "part", (owner, index):
                return keras_objects.part(self._unpickler.persistent_load(owner), index)
        return self._unpickler.persistent_load(place)


class _WithoutInit:
    def __init__(self, *arguments: object) -> None:
        self._arguments = arguments

    def __reduce__(self) -> Reduced:
        return exception, self._arguments


def exception(kind: type[BaseException], arguments: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    """Rebuild an exception without `__init__`, whose parameters may differ from the exception's `args`."""
    error = kind.__new__(kind, *arguments)
    error.args = arguments
    vars(error).update(state)
    return error


def pickled_error(error: BaseException, shared: Shared) -> bytes:
    """The fullest form that loads again with the same message. Empty if there is none."""
    kind = type(error)
    with suppress(Exception):
        forms = (error, _WithoutInit(kind, error.args, vars(error)), _WithoutInit(kind, (str(error),), {}))
        for form in forms:
            with suppress(Exception):
                _Pickler(file := io.BytesIO(), shared, Findings()).dump(form)
                loaded = references.Unpickler(io.BytesIO(file.getvalue()), shared.things).load()
                if type(loaded) is kind and str(loaded) == str(error):
                    return file.getvalue()
    return b""
