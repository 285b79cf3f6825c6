"""`WorkerRef`: which function a job runs. Settings and specs store it as text."""

from __future__ import annotations

import os
from enum import Enum, auto
from typing import NamedTuple

_PICKLE_PREFIX = "pickle:"


class WorkerKind(Enum):
    BUILT_IN = auto()  # tabular
    FILE = auto()  # /path/file.py:function
    MODULE = auto()  # package.module:function
    PICKLE = auto()  # pickle:/path/function.pickle
    NONE = auto()  # A command is run in place of a worker.


class WorkerRef(NamedTuple):
    kind: WorkerKind
    # The built-in's name, the module's name, or the path of the source file or the pickle.
    target: str = ""
    function: str = ""

    @classmethod
    def parse(cls, text: str | None) -> WorkerRef:
        if not text:
            return cls(WorkerKind.NONE)
        if text.startswith(_PICKLE_PREFIX):
            return cls.pickled(text.removeprefix(_PICKLE_PREFIX))
        target, colon, function = text.rpartition(":")
        return cls.named(target, function) if colon else cls(WorkerKind.BUILT_IN, text, "train")

    @classmethod
    def named(cls, target: str | os.PathLike[str], function: str = "train") -> WorkerRef:
        """A function in a module, or in the file at an absolute path."""
        return cls(WorkerKind.FILE if os.path.isabs(target) else WorkerKind.MODULE, str(target), function)

    @classmethod
    def pickled(cls, path: str | os.PathLike[str]) -> WorkerRef:
        return cls(WorkerKind.PICKLE, str(path))

    @property
    def is_file(self) -> bool:
        return self.kind is WorkerKind.FILE

    @property
    def is_module(self) -> bool:
        return self.kind is WorkerKind.MODULE

    @property
    def is_pickle(self) -> bool:
        return self.kind is WorkerKind.PICKLE

    def __str__(self) -> str:
        if self.is_pickle:
            return _PICKLE_PREFIX + self.target
        return f"{self.target}:{self.function}" if self.is_file or self.is_module else self.target
