"""What a child sends back. Models wait in a file, and a value that cannot be pickled leaves its reason."""

from __future__ import annotations

import io
import logging
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

from isorun.core.text import one_line
from isorun.pickling.live import arrays, handlers, keras_objects, references, scopes, settings, stand_ins
from isorun.pickling.live.arrays import Reduced
from isorun.pickling.live.changes import Anew, Change, Rebuilt
from isorun.pickling.live.pickler import Assignment, Findings, LivePickler, Namespace
from isorun.pickling.live.remote import Remote, number_of
from isorun.pickling.live.stand_ins import Bundle, Deferred, Missing

MODELS_FILE = "models.pickle"
# The places of the caller's objects that those models refer to.
OUTSIDE_FILE = "outside.pickle"
# Within these, only the part that cannot be pickled is lost. A library's object is lost as a whole.
_OPEN = (
    *(type, FunctionType, MethodType, CellType, ModuleType, SimpleNamespace, tuple, list, dict),
    *(Namespace, Assignment, Anew, Rebuilt, Deferred, Missing),
)


class Reply(NamedTuple):
    value: Any
    changes: list[Change]
    state: settings.State


class Shared:
    """The child's copies of the caller's objects."""

    def __init__(self, things: Sequence[Any], strided: Sequence[int] = ()) -> None:
        self.things, self.numbers = things, references.numbered(things)
        others = set(strided)
        whole = (t for n, t in enumerate(things) if n not in others and arrays.is_array(t) and t.flags.forc)
        # The arrays that a new view can be sent as a part of, by the id of their memory's owner.
        self.arrays = {id(root): t for t in whole if (root := arrays.root_of(t)).nbytes == t.nbytes}


class _Pickler(LivePickler):
    """Refers to the caller's originals."""

    def __init__(self, file: BinaryIO, shared: Shared, findings: Findings, careful: bool = False) -> None:
        """A `careful` one replaces what cannot be pickled, at the cost of trying each object first."""
        super().__init__(file, findings)
        self.shared, self._careful = shared, careful
        self._sound: dict[int, Any] = {}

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
        if issubclass(kind, _OPEN) or (arrays.is_array(thing) and thing.dtype.hasobject):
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
        if arrays.is_array(thing) and id(thing) not in self._unshared and arrays.can_be_viewed(thing):
            whole = self.shared.arrays.get(id(arrays.root_of(thing)))
            if whole is not None and arrays.can_be_viewed(whole):
                return arrays.as_view(thing, whole)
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

    def for_trial(self) -> _Pickler:
        return _Deferring(_nowhere(), self.shared, self.findings, False, self._on_device)

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is Anew:
            thing = stand_ins.loaded(thing.model)
        elif type(thing) is Deferred or not self._would_take_a_device(thing):
            return super().reducer_override(thing)
        elif part := self.findings.aliases.get(id(getattr(thing, "__dict__", None))):
            return part
        self.models.append(thing)
        return Deferred, (type(thing),), (_THE_BUNDLE, len(self.models) - 1), None, None, stand_ins.point_at

    def persistent_id(self, thing: Any) -> Any:
        return ("bundle", 0) if thing is _THE_BUNDLE else super().persistent_id(thing)

    def _would_take_a_device(self, thing: Any) -> bool:
        kind, keras, torch = type(thing), sys.modules.get("keras"), sys.modules.get("torch")
        if keras_objects.is_keras(thing) or issubclass(kind, getattr(keras, "Variable", ())):
            return True
        if hasattr(torch, "nn") and issubclass(kind, (torch.nn.Module, torch.optim.Optimizer)):  # type: ignore[union-attr]
            return True
        if arrays.is_tensor(thing):
            return bool(thing.device.type != "cpu")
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
        self, file: BinaryIO, shared: Shared, findings: Findings, careful: bool, models: list[Any]
    ) -> None:
        super().__init__(file, shared, findings, careful)
        self._own = set(map(id, models))
        self.outside: dict[Any, int] = {}

    def for_trial(self) -> _Pickler:
        trial = _Bundling(_nowhere(), self.shared, self.findings, False, [])
        trial._own = self._own
        return trial

    def persistent_id(self, thing: Any) -> Any:
        if id(thing) in self._own or (place := super().persistent_id(thing)) is None:
            return None
        return self.outside.setdefault(place, len(self.outside))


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

    changed = {id(change.target) for change in reply.changes}
    findings = Findings(aliases=keras_objects.parts_of(shared.things))
    made = _dump(path, reply, findings, partial(_Deferring, shared=shared, on_device=on_device), check_value)
    if models := made.models:
        # A layer of a changed model is saved with that model's copy, and never refers to the original.
        findings.aliases = keras_objects.parts_of(t for t in shared.things if id(t) not in changed)
        findings.aliases |= keras_objects.parts_of(models)
        bundle = _dump(
            path.with_name(MODELS_FILE),
            models,
            findings,
            partial(_Bundling, shared=shared, models=models),
            scopes.ignore,
        )
        path.with_name(OUTSIDE_FILE).write_bytes(pickle.dumps(list(bundle.outside)))


def read(path: Path, shared: Sequence[Any], remote: Sequence[Any], models: str | None) -> Reply:
    """`models` is where the caller has put the reply's file of models, which is then deleted in time."""
    with open(path, "rb") as file:
        bundles = [Bundle(models, [])] if models else []
        unpickler = references.Unpickler(file, shared, remote=remote, bundle=bundles)
        for bundle in bundles:
            bundle.own_file()
            bundle.outside += map(
                unpickler.persistent_load, pickle.loads(path.with_name(OUTSIDE_FILE).read_bytes())
            )
        reply: Reply = unpickler.load()
    return reply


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
