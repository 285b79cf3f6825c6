"""Imports libraries into the template, and notes what each import depended on."""

from __future__ import annotations

import importlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from inspect import CO_OPTIMIZED
from types import CodeType, ModuleType
from typing import Any

from isorun.child import preloaded
from isorun.child.contents import Contents
from isorun.child.fork_safety import TemplateState, environment_user
from isorun.child.preloaded import Held, Library
from isorun.core.import_variables import SELF_CONFIGURING
from isorun.core.messages import Lesson
from isorun.keeper import trial
from isorun.system.modules import is_known, namespace, top

# A library that each job has to import is worth a message from this many seconds.
_SLOW = 0.5
# Each refusal ends a trial, and the next one costs a fork.
_MOST_TRIALS = 5


def load(name: str) -> Library:
    """Import a module, or a name that a package imports only when it is asked for."""
    before = set(sys.modules)
    parents = [name[:at] for at, letter in enumerate(name) if letter == "."]
    library = Library(name, [*parents, name])
    with _noting_variables(library):
        try:
            importlib.import_module(name)
        except ModuleNotFoundError:
            if parents and parents[-1] in sys.modules:
                with suppress(Exception):  # The job's own import will say what is wrong.
                    getattr(sys.modules[parents[-1]], name.rpartition(".")[2])
    library.loaded = [module for module in list(sys.modules) if module not in before]
    library.packages = {top(name), *map(top, library.loaded)}
    return library


@contextmanager
def _noting_variables(library: Library) -> Iterator[None]:
    listed: deque[str] = deque()

    class Environment(os._Environ[str]):
        def __iter__(self) -> Iterator[str]:
            listed.clear()
            listed.extend(super().__iter__())
            library.lists_variables |= environment_user() not in SELF_CONFIGURING
            return super().__iter__()

        def __getitem__(self, name: str) -> str:
            if listed and listed[0] == name:  # A copy of them all, as for a subprocess.
                return super().__getitem__(listed.popleft())
            library.variables.setdefault(name, None)
            library.variables[name] = value = super().__getitem__(name)
            return value

    os.environ.__class__ = Environment
    try:
        yield
    finally:
        os.environ.__class__ = os._Environ


def learn(
    lesson: Lesson, state: TemplateState, while_wanted: Callable[[], AbstractContextManager[None]]
) -> TemplateState:
    """Import what a job did, each module as soon as a copy of this process has found that harmless.

    The libraries that isorun knows go first, so that what they do is not blamed on another that uses them.
    The others keep the job's order, and end at the first that is refused, as it may affect those after it.
    """
    names = sorted(lesson.modules, key=lambda name: not is_known(name))
    state = replace(state, refused=state.refused | set(lesson.barred))
    for _ in range(_MOST_TRIALS):
        if not (names := _allowed(names, state.refused)):
            break
        with trial.verdicts(names, lesson, state, load) as verdicts, while_wanted():
            for verdict in verdicts:
                if verdict.objection:
                    state = replace(state, refused=state.refused | {verdict.name})
                    if verdict.seconds >= _SLOW and not state.slow:
                        cost = f"it spends {verdict.seconds:.1f} s on {verdict.name}"
                        state = replace(state, slow=f"{cost}, whose import {verdict.objection}")
                    break
                state = _adopt(verdict, state)
            else:
                break
    for package in {package for library in preloaded.waiting for package in library.uses}:
        preloaded.contents[package] = Contents(package, state.unknown)
    return state


def _allowed(names: list[str], refused: frozenset[str]) -> list[str]:
    allowed = []
    for name in names:
        if not any(f"{name}.".startswith(f"{other}.") for other in refused):
            allowed += [] if name in sys.modules else [name]
        elif not is_known(name):
            break
    return allowed


def _adopt(verdict: trial.Verdict, state: TemplateState) -> TemplateState:
    unknown, library = state.unknown, load(verdict.name)
    new = {name for name in library.loaded if "." not in name}
    library.learnt = True
    preloaded.learnt.update(new)
    if is_known(library.name):
        state = replace(state, packages=state.packages | new)
    else:
        library.modules = library.loaded
        library.cwd = os.getcwd() if verdict.uses_folder else None
        library.needs_teardown, library.is_native = verdict.needs_teardown, verdict.is_native
        library.files = {path: preloaded.stamp(path) for path in verdict.paths}
        _note_borrowed(library)
        library.uses = unknown & {*library.packages, *verdict.asked}
        for earlier in reversed(preloaded.waiting):
            library.uses |= earlier.uses if library.uses.intersection(earlier.loaded) else set()
        library.settings = preloaded.library_settings(library.packages)
    library.note_imports(verdict.asked)
    preloaded.add(library)
    return state


def _note_borrowed(library: Library) -> None:
    """Note what its top-level code may have taken from earlier modules, which a job could patch first."""
    own, found = set(library.loaded), dict[tuple[str, str], Held]()
    for module in library.loaded:
        names = set[str]()
        with suppress(AttributeError, ImportError, OSError):
            code = namespace(sys.modules[module])["__spec__"].loader.get_code(module)
            for each in _top_level(code):
                names.update(each.co_names)
                texts = (text for text in each.co_consts if type(text) is str and text.isidentifier())
                library.names.update(name for name in (*each.co_names, *texts) if not name.startswith("__"))
        values: list[Any] = [*namespace(sys.modules[module]).values(), *map(sys.modules.get, names)]
        values.append(sys.modules.get(top(module)))
        seen = set()
        for value in values:
            if not issubclass(type(value), ModuleType) or id(value) in seen:
                continue
            seen.add(id(value))
            variables = namespace(value)
            values += [variables[name] for name in names & variables.keys()]
            if (source := str(variables.get("__name__"))) in own:
                continue
            library.packages.add(top(source))
            library.sizes[source] = len(variables)
            for name in names & variables.keys():
                if not name.startswith("__"):
                    found[source, name] = Held(value, name, variables[name])
    library.borrowed = list(found.values())


def _top_level(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if type(inner) is CodeType and not inner.co_flags & CO_OPTIMIZED:  # A class's body.
            yield from _top_level(inner)
