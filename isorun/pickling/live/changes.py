"""Finds what a call did to the objects that it was given. `actions` does the same to the originals."""

from __future__ import annotations

import array
import hashlib
import operator
import pickle
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from isorun.pickling.live import (
    actions,
    arrays,
    figures,
    handlers,
    keras_objects,
    new_modules,
    references,
    scopes,
    stand_ins,
    tensors,
)
from isorun.pickling.live.pickler import Findings, LivePickler, class_variables
from isorun.pickling.live.remote import Remote
from isorun.pickling.live.stand_ins import Bundle, Missing

_UNCHANGING = (tuple, frozenset, range, slice, ModuleType, Missing, Remote, type(None))
_UNCHANGING_MODULES = ("pyarrow", "datetime", "decimal", "pathlib", "jaxlib", "pandas._libs.tslibs")


class Change(NamedTuple):
    """`action(target, *arguments)` makes it. `keys` are the names or items that it touches, if only some."""

    target: Any
    action: Callable[..., object]
    arguments: tuple[Any, ...]
    keys: tuple[Any, ...] | None = None


# Called after the function: what has changed in one object.
Watch = Callable[[], Iterator[Change]]


class Snapshot:
    """Made in the child, before the call."""

    def __init__(self, shared: Sequence[Any], untouched: Callable[[memoryview], int | None]) -> None:
        """`untouched` gives the address of a buffer that lies in a mapped file that was never written to."""
        self._numbers = references.numbered(shared)
        self._marker = _Marker(self._numbers, untouched)
        self._watches: list[Watch] = []
        self._figures = figures.open_figures()
        self._handlers = handlers.present()
        self._modules = new_modules.NewModules(self._marker.mark)
        for thing in shared:
            # What cannot be pickled is the child's own.
            with suppress(TypeError, pickle.PicklingError):
                self._watches += self._watch(thing)

    def changes(self) -> list[Change]:
        found = [change for watch in self._watches for change in watch()]
        found += (
            Change(name, new_modules.assign, (new,), tuple(new)) for name, new in self._modules.changed()
        )
        found += (
            Change(at, handlers.install, tuple(rest), ()) for at, *rest in handlers.changed(self._handlers)
        )
        if (now := figures.open_figures()) != self._figures:
            closed = [each for each in self._figures if each not in now and id(each) in self._numbers]
            found.append(Change(None, figures.settle, (now, closed), ()))
        return found

    def _watch(self, thing: Any) -> list[Watch]:
        kind, mark = type(thing), self._marker.mark
        if tensors.is_storage(thing):
            return []  # Its tensors are watched.
        if kind is Bundle:
            return [partial(_others_used, thing)]
        if stand_ins.is_deferred(thing):
            return [partial(_used, thing)] if stand_ins.is_waiting(thing) else []
        if kind is dict and id(thing) in scopes.modules:
            return [_names(thing, _variables, actions.set_items)]
        if issubclass(kind, dict | set | list | deque):
            return [
                _contents(thing),
                *([_names(thing, actions.attributes_of)] if hasattr(thing, "__dict__") else []),
            ]
        if issubclass(kind, _UNCHANGING) or kind.__module__.startswith(_UNCHANGING_MODULES):
            return []
        if kind is CellType:
            return [_names(thing, lambda cell: dict(enumerate(scopes.contents_of(cell))), actions.set_cell)]
        if issubclass(kind, type):
            return [_names(thing, class_variables)]
        if kind in (FunctionType, SimpleNamespace):
            return [_names(thing, actions.attributes_of)]
        if arrays.is_array(thing):
            return [_whole(thing, self._array_mark, actions.set_array, lambda: thing.copy("K"))]
        if tensors.is_tensor(thing):
            return [_tensor(thing, mark), _names(thing, actions.attributes_of)]
        if keras_objects.is_keras(thing):
            return [partial(_keras_change, thing, keras_objects.mark(thing))]
        if issubclass(kind, getattr(sys.modules.get("tensorflow"), "Variable", ())):
            return [_whole(thing, lambda each: mark(each.numpy()), actions.set_variable, thing.numpy)]
        if kind in (bytearray, array.array):
            return [
                _whole(thing, lambda each: _digest_of(memoryview(each)), actions.set_slice, lambda: thing[:])
            ]
        if _pickles_plainly(kind):
            return [_names(thing, actions.attributes_of)]
        return [_Reduced(thing, self._marker).changes]

    def _array_mark(self, thing: Any) -> Any:
        numpy = sys.modules["numpy"]
        if isinstance(root := arrays.root_of(thing), numpy.memmap) and root.filename:
            return None  # Its file has the changes already.
        if not thing.flags.writeable:
            return None  # It changes only as a view of another.
        plain = type(thing) is numpy.ndarray and not thing.flags.forc
        return self._marker.mark(self._marker.form(numpy.ascontiguousarray(thing) if plain else thing))


class _Marker(LivePickler):
    """Digests an object by itself: the shared objects that it holds count only by their numbers."""

    def __init__(self, numbers: dict[int, Any], untouched: Callable[[memoryview], int | None]) -> None:
        self._digest, self._numbers, self._untouched = hashlib.sha256(), numbers, untouched
        sink: Any = SimpleNamespace(write=lambda data: self._digest.update(data))
        super().__init__(sink, Findings(), self._buffer)

    def persistent_id(self, thing: Any) -> Any:
        if stand_ins.is_deferred(thing) or issubclass(type(thing), Remote):
            return id(thing)
        return None if tensors.is_storage(thing) else self._numbers.get(id(thing))

    def _saved(self, thing: Any) -> tuple[Any, ...]:
        return int, (id(thing),)

    def _buffer(self, buffer: pickle.PickleBuffer) -> bool:
        data = buffer.raw()
        address = self._untouched(data)
        self._digest.update(data if address is None else b"%d+%d" % (address, data.nbytes))
        return False

    def form(self, thing: Any) -> Any:
        """What `thing` is pickled as."""
        if (form := self.reducer_override(thing)) is NotImplemented:
            reducer = self.dispatch_table.get(type(thing))
            form = reducer(thing) if reducer else thing.__reduce_ex__(5)
        return form if type(form) is str else [list(p) if isinstance(p, Iterator) else p for p in form]

    def mark(self, value: Any) -> object:
        self._digest = hashlib.sha256()
        try:
            self.dump(value)
        except Exception:
            return None
        finally:
            self.forget()
            self.findings.saved.clear()
        return self._digest.digest()


def _digest_of(data: Any) -> bytes:
    return hashlib.sha256(data).digest()


def _pickles_plainly(kind: Any) -> bool:
    methods = ("__reduce_ex__", "__reduce__", "__getstate__")
    return (
        all(getattr(kind, name) is getattr(object, name) for name in methods)
        and not hasattr(kind, "__setstate__")
        and kind not in LivePickler.dispatch_table
    )


def _variables(namespace: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in namespace.items() if not name.startswith("__") or name[-2:] != "__"
    }


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, str) and a == b)


def _difference(before: dict[Any, Any], after: dict[Any, Any]) -> tuple[dict[Any, Any], list[Any]]:
    assigned = {key: new for key, new in after.items() if key not in before or not _is_same(before[key], new)}
    return assigned, [key for key in before if key not in after]


def _names(thing: Any, read: Callable[[Any], dict[Any, Any]], action: Any = None) -> Watch:
    before = read(thing)

    def watch() -> Iterator[Change]:
        assigned, removed = _difference(before, read(thing))
        if assigned or removed:
            yield Change(thing, action or actions.set_attributes, (assigned, removed), (*assigned, *removed))

    return watch


def _whole(thing: Any, mark: Callable[[Any], Any], action: Any, state: Callable[[], Any]) -> Watch:
    before = mark(thing)
    return lambda: iter([] if mark(thing) == before else [Change(thing, action, (state(),))])


def _contents(thing: Any) -> Watch:
    base = actions.base_of(thing)
    if base in (dict, OrderedDict):
        return partial(_dict_change, thing, dict(base.items(thing)))
    return partial(_sequence_change, thing, base, list(base.__iter__(thing)))


def _dict_change(thing: Any, before: dict[Any, Any]) -> Iterator[Change]:
    after = dict(actions.base_of(thing).items(thing))
    assigned, removed = _difference(before, after)
    expected = [*(key for key in before if key in after), *(key for key in after if key not in before)]
    if not all(map(operator.is_, expected, after)):
        yield Change(thing, actions.set_items, (after, list(before)))
    elif assigned or removed:
        yield Change(thing, actions.set_items, (assigned, removed), (*assigned, *removed))


def _sequence_change(thing: Any, base: Any, before: list[Any]) -> Iterator[Change]:
    after = list(base.__iter__(thing))
    if len(after) < len(before) or not all(map(operator.is_, before, after)):
        yield Change(thing, actions.refill, (after, True))
    elif len(after) > len(before):
        yield Change(thing, actions.refill, (after[len(before) :], False), ())


def _used(deferred: Any) -> Iterator[Change]:
    """A model that the child has loaded may have changed, so the caller's stand-in gets a new file."""
    if not stand_ins.is_waiting(deferred):
        yield Change(deferred, actions.point_anew, (Anew(deferred),))


def _others_used(bundle: Bundle) -> Iterator[Change]:
    if bundle.others:
        yield Change(bundle, actions.point_others_anew, (bundle.others,))


@dataclass
class Anew:
    """A shared model that is to be saved as it is now."""

    model: Any


def _keras_change(thing: Any, before: tuple[Any, ...]) -> Iterator[Change]:
    if (after := keras_objects.mark(thing)) != before:
        new = keras_objects.Alone(thing) if keras_objects.is_layer(thing) else Anew(thing)
        yield Change(
            thing, keras_objects.update, (new, after[0] != before[0], keras_objects.trained_by(thing))
        )


def _tensor(thing: Any, mark: Callable[[Any], object]) -> Watch:
    """Writing to a tensor's memory reaches its views, and giving it other memory does not."""
    given, layout = thing.detach(), tensors.layout(thing)

    def gradient() -> tuple[Any, ...]:
        grad = tensors.gradient(thing)
        return thing.requires_grad, thing.is_leaf, None if grad is None else grad.detach()

    def place() -> Any:
        return tensors.layout(thing) or mark(thing.detach())

    values = partial(given.to, "cpu", copy=True)
    watches = [
        *([_whole(thing, lambda _: mark(given.cpu()), tensors.set_values, values)] if layout else []),
        _whole(thing, lambda _: place(), tensors.set_data, thing.detach),
        _whole(thing, lambda _: mark(gradient()), tensors.set_gradient, gradient),
    ]
    return lambda: (change for watch in watches for change in watch())


class _Reduced:
    """Watches an object that has its own way to be pickled."""

    def __init__(self, thing: Any, marker: _Marker) -> None:
        self._thing, self._marker = thing, marker
        self._names = set(getattr(thing, "__dict__", ()))
        self._before = self._marks(marker.form(thing))

    def _marks(self, form: Any) -> tuple[object, dict[Any, object]]:
        """A mark for how it is made, and one for its state or, if pickle would set them, each attribute."""
        mark, state = self._marker.mark, form[2] if type(form) is list and len(form) > 2 else None
        made = mark([*form[:2], *form[3:]])
        if type(state) is dict and not hasattr(self._thing, "__setstate__"):
            return made, {name: mark(value) for name, value in state.items()}
        return made, {} if state is None else {None: mark(state)}

    def changes(self) -> Iterator[Change]:
        thing = self._thing
        try:
            form = self._marker.form(thing)
        except Exception as error:
            yield Change(thing, actions.refuse, (str(error),))
            return
        (made, state), (made_before, state_before) = self._marks(form), self._before
        changed = [name for name in state if name not in state_before or state[name] != state_before[name]]
        removed = list(self._names.difference(getattr(thing, "__dict__", ())))
        if made != made_before:
            yield Change(thing, actions.take_over, (Rebuilt(form),))
        elif changed == [None]:
            yield Change(
                thing, figures.update if figures.is_figure(thing) else actions.set_state, (form[2], removed)
            )
        elif changed or (removed and None not in state):
            assigned = {name: form[2][name] for name in changed}
            yield Change(thing, actions.set_attributes, (assigned, removed), (*assigned, *removed))


class Rebuilt:
    """Is pickled as a new object, where the one that has this form would be a reference to the caller's."""

    def __init__(self, form: list[Any]) -> None:
        self._form = form

    def __reduce__(self) -> tuple[Any, ...]:
        make, arguments, *rest = self._form
        rest[1:3] = (None if items is None else iter(items) for items in rest[1:3])
        return operator.call, (partial(make, *arguments),), *rest
