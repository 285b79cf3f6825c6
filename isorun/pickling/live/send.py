"""Writes a call for a child, with the variables that it uses. What cannot go is named, all at once."""

from __future__ import annotations

import functools
import io
import linecache
import os
import pickle
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from inspect import unwrap
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, BinaryIO, NamedTuple, Protocol

from isorun.core import function_file
from isorun.core.text import one_line
from isorun.errors import StoreError, UsageError
from isorun.pickling import dump, inspect, send
from isorun.pickling.live import arrays, figures, scopes, settings, stand_ins
from isorun.pickling.live.arrays import Reduced
from isorun.pickling.live.pickler import Assignment, Findings, LivePickler, Namespace, can_import
from isorun.pickling.live.remote import CallerObjects
from isorun.pickling.live.stand_ins import Bundle, Deferred, Missing

_VALUES = (str, bytes, CodeType, pickle.PickleBuffer)


class Loop(Protocol):
    """What a pickler must know of a loop's body, which is a function made for the purpose."""

    body: FunctionType

    def unread(self) -> list[tuple[Any, str, Any]]:
        """The variables that the body sets before it reads them: their dict or cell, name and value."""

    def cell_for(self, name: str, cell: CellType) -> CellType:
        """The body's cell, if another function's `cell` is the same variable. Otherwise `cell`."""


class Carrier(Protocol):
    """Keeps large data out of the pickle, in files that the child maps."""

    def keep_inside(self, buffer: pickle.PickleBuffer) -> bool: ...

    def reduce(self, thing: Any) -> Reduced | None: ...

    def start_again(self) -> None: ...


@dataclass
class Request:
    call: Any
    # Its parts under the names that the user knows, the user's function first.
    named: list[tuple[str, Any]]
    state: settings.State
    objects: CallerObjects
    carrier: Carrier
    # Whether the call's changes matter, so that every object needs a number, and not only the definitions.
    watched: bool
    loop: Loop | None = None
    importable: Callable[[str | None], bool] = can_import
    # By id: why a variable that the call can do without is not sent.
    left_out: dict[int, str] = field(default_factory=dict)


class Written(NamedTuple):
    sent: send.Sent
    # The objects that the child has copies of, in the order in which it knows them.
    shared: list[Any]
    # How many of them come before the loop's unread variables.
    read: int
    # The variables that were sent, and the models that wait in files.
    variables: list[tuple[str, Any]]
    bundles: list[Bundle]


class _Pickler(LivePickler):
    overlays = True

    def __init__(self, file: BinaryIO, request: Request, findings: Findings, callback: Any) -> None:
        super().__init__(file, findings, callback)
        self.request = request
        self.read = 0
        self.sent: list[tuple[str, Any]] = []
        self.bundles: list[Bundle] = []
        self.kept: dict[int, tuple[scopes.Kept, Any]] = {}
        self._unread = (
            {(id(at), name): value for at, name, value in request.loop.unread()} if request.loop else {}
        )
        self._unread_cells = {at for at, _ in self._unread}
        # The unread variables that a function other than the body uses, perhaps before the body sets them.
        self._wanted: set[tuple[int, str]] = set()

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is Bundle:
            self.bundles.append(thing)
            in_use = [stand_ins.state_of(member)["index"] for member in thing.members.values()]
            return stand_ins.bundle_at, (len(self.bundles) - 1, in_use), {"outside": thing.outside}
        if type(thing) is CellType and id(thing) in self._unread_cells:
            return scopes.cell, ()
        if type(thing) is Missing or stand_ins.is_deferred(thing):
            return super().reducer_override(thing)
        if reduced := self.request.objects.reduce(thing):
            return reduced
        if id(thing) not in self.findings.aliases and (reduced := self.request.carrier.reduce(thing)):
            self._data(thing)
            return reduced
        return super().reducer_override(thing)

    def _deferred(self, thing: Deferred) -> Reduced:
        if not stand_ins.is_waiting(thing):
            return super()._deferred(thing)
        state = stand_ins.state_of(thing)
        return stand_ins.reduce(thing, (state["bundle"], state["index"]))

    def cells(self, function: FunctionType) -> tuple[CellType, ...]:
        pairs = list(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if (loop := self.request.loop) and function is not loop.body:
            pairs = [(name, loop.cell_for(name, cell)) for name, cell in pairs]
            self._wanted.update((id(cell), name) for name, cell in pairs)
        read = ((name, cell) for name, cell in pairs if id(cell) not in self._unread_cells)
        self.sent += ((name, value) for name, cell in read for value in scopes.contents_of(cell))
        return tuple(cell for _, cell in pairs)

    def globals_of(self, function: FunctionType, names: list[str]) -> list[str]:
        keys = [(id(function.__globals__), name) for name in names]
        if self.request.loop and function is not self.request.loop.body:
            self._wanted.update(keys)
        return [name for place, name in keys if (place, name) not in self._unread]

    def unread(self) -> list[Any]:
        """These go last, so that what an earlier pass left in them renumbers no other object."""
        found: list[Any] = []
        for place, name, value in self.request.loop.unread() if self.request.loop else ():
            namespace = self.namespace(place) if type(place) is dict else None
            values: dict[str, Any] = {name: Missing(f"{name} was left behind, as the loop sets it anew")}
            if (id(place), name) in self._wanted:
                values = self.variables(Namespace({}, False, False), {name: value}, False)
            found.append(Assignment(namespace, values) if namespace else _Filled(place, values[name]))
        return found

    def by_name(self, function: FunctionType) -> bool:
        return super().by_name(function) or id(function) in self.request.left_out

    def _function(self, function: FunctionType) -> Any:
        if (reduced := super()._function(function)) is NotImplemented and id(
            function
        ) in self.request.left_out:
            inner = unwrap(function)
            used = self.used_by(inner) if type(inner) is FunctionType else []
            return scopes.named, (function.__module__, function.__qualname__), used, None, None, scopes.ignore
        return reduced

    def variables(self, namespace: Namespace | None, values: dict[str, Any], needed: bool) -> dict[str, Any]:
        imported = namespace is None or namespace.imported
        return {name: self._variable(name, value, imported) for name, value in values.items()}

    def _variable(self, name: Any, value: Any, imported: bool) -> Any:
        reason = self.request.left_out.get(id(value))
        if imported and type(value) is Missing:
            return scopes.Kept("", "", {})  # An earlier child made it, and this one can make its own.
        if reason is None or (imported and type(value) is FunctionType and dump.has_name(value)):
            self.sent.append((str(name), value))
            return value
        if not imported:
            return Missing(reason)
        if id(value) not in self.kept:
            kept = scopes.Kept(type(value).__qualname__, reason, {})
            self.kept[id(value)] = kept, value
            kept.parts = self.variables(None, self.parts_of(value), False)
        return self.kept[id(value)][0]

    def parts_of(self, value: Any) -> dict[Any, Any]:
        is_own = type(value) is SimpleNamespace or not self._is_library(type(value).__module__)
        return dict(value if type(value) is dict else getattr(value, "__dict__", ()) if is_own else ())


@dataclass
class _Filled:
    cell: CellType
    value: Any

    def __reduce__(self) -> Reduced:
        return scopes.fill_cell, (self.cell, (self.value,))


class _Trial(_Pickler):
    """Pickles one value to nowhere, and lists the variables that it would take along."""

    def __init__(self, request: Request, findings: Findings, value: Any) -> None:
        nowhere: Any = SimpleNamespace(write=lambda _: None)
        super().__init__(nowhere, request, findings, lambda _: False)
        self._value = value
        # Each with whether the call needs it, and whether the child imports its own.
        self.found: list[tuple[str, Any, bool, bool]] = []

    def variables(self, namespace: Namespace | None, values: dict[str, Any], needed: bool) -> dict[str, Any]:
        imported = namespace is None or namespace.imported
        self.found += ((name, value, needed and not imported, imported) for name, value in values.items())
        return {}

    def _function(self, function: FunctionType) -> Any:
        own = self._importable(function.__module__) and not self._is_library(function.__module__)
        if function is not self._value and own and dump.has_name(function):
            self.found.append((function.__name__, function, False, True))
            return NotImplemented
        return LivePickler._function(self, function)

    def failure(self, name: str) -> str | None:
        try:
            self.dump(self._value)
        except Exception as error:
            what = f"{name} (a {type(self._value).__name__})"
            return f"{what} cannot be sent to a child process: {one_line(str(error)).rstrip('.')}."
        return None


def _survey(request: Request, findings: Findings) -> None:
    """Refuse what the call needs and cannot get, and note in `left_out` what it can do without."""
    first = _Trial(request, findings, None)
    waiting = [(name, value, True, False) for name, value in request.named]
    waiting += [("the call", request.call, False, False)]
    waiting += (
        (name, value, False, False) for _, name, value in (request.loop.unread() if request.loop else ())
    )
    seen, refused = set(), dict[int, str]()
    for name, value, needed, imported in waiting:
        if (id(value), needed) in seen:
            continue
        seen.add((id(value), needed))
        trial = _Trial(request, findings, value)
        reason = trial.failure(name)
        waiting += ((n, v, is_needed and needed, i) for n, v, is_needed, i in trial.found)
        if reason is None:
            continue
        by_name = (
            type(value) is FunctionType and request.importable(value.__module__) and dump.has_name(value)
        )
        if needed and not by_name:
            refused |= _culprits(request, findings, name, value) or {id(value): reason}
            continue
        request.left_out[id(value)] = reason
        if by_name:
            trial.used_by(unwrap(value)) if type(unwrap(value)) is FunctionType else None
            waiting += ((n, v, False, i) for n, v, _, i in trial.found)
        elif imported:
            waiting += ((str(n), v, False, True) for n, v in first.parts_of(value).items())
    if refused:
        raise UsageError("\n".join([*refused.values(), _remedy(request, len(refused))]))


def _culprits(request: Request, findings: Findings, name: str, value: Any) -> dict[int, str]:
    """The values that keep a function from being sent, such as those that it closes over."""
    callables = (FunctionType, MethodType, functools.partial)
    unread = {id(value) for _, _, value in request.loop.unread()} if request.loop else ()
    parts = inspect.named_values(name, value)[1:] if type(value) in callables else []
    tried = ((id(v), _Trial(request, findings, v).failure(n)) for n, v in parts if type(v) not in callables)
    return {key: reason for key, reason in tried if reason and key not in unread}


def _remedy(request: Request, count: int) -> str:
    it, place = "it" if count == 1 else "each", "loop" if request.loop else "function"
    return f"Create {it} inside the {place}, or pass what it is made from, such as a path or an array."


def write(request: Request, folder: Path) -> Written:
    """The file has the process's state, the call, its unread variables, extras, and the objects' places."""
    path, findings = folder / function_file.FILE, Findings(request.importable)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            return _write(request, findings, path)
        except OSError:
            raise
        except Exception:
            _survey(request, findings)
        return _write(request, findings, path)
    except OSError as error:
        _survey(request, findings)
        raise StoreError(
            f"Cannot write {path}: {error.strerror}. Free some space, or point TMPDIR at a larger disk."
        ) from None
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"{request.named[0][0]} cannot be sent to a child process: {one_line(str(error)).rstrip('.')}. "
            + _remedy(request, 1)
        ) from None


def _write(request: Request, findings: Findings, path: Path) -> Written:
    with send.private_file(path) as file:
        pickle.dump(request.state, file)
        start = file.tell()
        pickler, variables = _dump(request, findings, file)
        if request.watched and pickler.found_aliases():
            file.seek(start)
            file.truncate()
            pickler, variables = _dump(request, findings, file)
        copies, bundles, modules = list(pickler.copied), pickler.bundles, pickler.modules
        places, shared = _shared(pickler)
        strided = [n for n, thing in enumerate(shared) if arrays.is_array(thing) and not thing.flags.forc]
        pickle.dump((places, strided), file, 5)
        sent = send.finish(file, path, request.named[0], copies, modules, {})
    if any(map(send.sets_variables, copies)):
        # A forked child would start the function over on reaching that line, and repeat what came before.
        sent.settings["start"] = "exec"
    return Written(sent, shared, bisect_left(places, pickler.read), variables, bundles)


def _dump(request: Request, findings: Findings, file: BinaryIO) -> tuple[_Pickler, list[tuple[str, Any]]]:
    request.carrier.start_again()
    pickler = _Pickler(file, request, findings, request.carrier.keep_inside)
    pickler.dump(request.call)
    variables, pickler.read = list(pickler.sent), len(pickler.memo.copy()) if request.loop else 0
    draws = request.watched and figures.DRAWING & pickler.modules
    pickler.dump([figures.open_figures() if draws else [], pickler.unread()])
    classes = [copy for copy in pickler.copied if type(copy) is not FunctionType and dump.has_name(copy)]
    registered = send.registered(pickler.copied)
    pickler.dump({"copies": classes, "sources": _cells(pickler.copied), "registered": registered})
    return pickler, variables


def _cells(copies: Iterable[Any]) -> dict[str, list[str]]:
    """The text of the notebook's cells that define the functions, for tracebacks and for AutoGraph."""
    names = {copy.__code__.co_filename for copy in copies if type(copy) is FunctionType}
    return {name: lines for name in names if not os.path.exists(name) and (lines := linecache.getlines(name))}


def _shared(pickler: _Pickler) -> tuple[list[int], list[Any]]:
    """The places in the pickle's memo of the objects that the program holds, and those objects."""
    definitions = {id(copy) for copy in pickler.copied}
    originals = {id(each): each.variables for each in pickler.namespaces.values() if not each.library}
    originals |= {id(kept): value for kept, value in pickler.kept.values()}
    memo: dict[int, Any] = {}
    for key, (place, thing) in pickler.memo.copy().items():
        if key in originals or key in definitions:
            memo[place] = originals.get(key, thing)
        elif pickler.request.watched and type(thing) not in _VALUES and not _has_a_name(thing):
            memo[place] = thing
    thing = None
    pickler.forget()
    pickler.findings.saved.clear()
    pickler.findings.aliases.clear()
    pickler.sent.clear()
    pickler.kept.clear()
    _drop_temporaries(memo)
    places = sorted(memo)
    return places, [memo[place] for place in places]


def _has_a_name(thing: Any) -> bool:
    kinds = (type, FunctionType, type(len), ModuleType, Namespace, io.TextIOWrapper)
    return issubclass(type(thing), kinds) and not (
        type(thing) is ModuleType and not can_import(thing.__name__)
    )


def _drop_temporaries(memo: dict[int, Any]) -> None:
    """Forget what was made only to be pickled, as by `__getstate__`. A change to that would be lost."""
    memo[-1] = object()
    alone = sys.getrefcount(memo[-1])
    size = -1
    while size != (size := len(memo)):
        for place in sorted(memo):
            if sys.getrefcount(memo[place]) <= alone:
                del memo[place]
