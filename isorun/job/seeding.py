"""Seeds Python, NumPy and the frameworks, with the same result whether or not they were preloaded."""

from __future__ import annotations

import importlib.util
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from isorun.system.modules import PRELOADABLE, top

_SEEDED = ("numpy.random", "tensorflow", "keras", "torch")
# Seeding these with a random number leaves a script as it would be. TensorFlow would act differently.
UNSEEDED_AT_IMPORT = ("numpy.random", "torch")


def seed_loaded(seed: int, modules: tuple[str, ...] = _SEEDED) -> None:
    """Seed those of `modules` that are imported, and Python."""
    loaded = {name: sys.modules[name] for name in modules if name in sys.modules}
    if "torch" in loaded:
        loaded["torch"].manual_seed(seed)
    if "tensorflow" in loaded:
        loaded["tensorflow"].random.set_seed(seed)
    if "keras" in loaded:
        loaded["keras"].utils.set_random_seed(seed)
    if "numpy.random" in loaded:
        loaded["numpy.random"].seed(seed)
    random.seed(seed)


def seed_all(seed: int, modules: tuple[str, ...] = _SEEDED) -> None:
    """Seed what is imported now, and each of the others as soon as it is."""
    seed_loaded(seed, modules)
    if not any(isinstance(finder, _SeedOnImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, _SeedOnImport(seed, modules))


def given() -> int | None:
    """The seed that `seed_all` gave this process."""
    return next((finder.seed for finder in sys.meta_path if isinstance(finder, _SeedOnImport)), None)


class _SeedOnImport:
    """An import hook that seeds a framework, and leaves the random streams already in use as they were.

    It does so for any library that a template may hold, since some draw numbers as they are imported.
    """

    def __init__(self, seed: int, modules: tuple[str, ...]) -> None:
        self.seed, self._modules = seed, modules
        self._busy = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if self._busy or top(name) not in PRELOADABLE:
            return None
        with self._stepping_aside():
            spec = importlib.util.find_spec(name)
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            with self._stepping_aside(), self._seeding(name):
                execute(module)

        loader.exec_module = execute_and_seed
        return spec

    @contextmanager
    def _stepping_aside(self) -> Iterator[None]:
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    @contextmanager
    def _seeding(self, name: str) -> Iterator[None]:
        new = tuple(module for module in self._modules if module == name or module not in sys.modules)
        numpy = None if "numpy.random" in new else sys.modules["numpy.random"]
        python_state, numpy_state = random.getstate(), numpy and numpy.get_state()
        yield
        seed_loaded(self.seed, new)
        random.setstate(python_state)
        if numpy:
            numpy.set_state(numpy_state)
