"""Names an option or a verb in an error message as the caller writes it: in a shell, or in Python.

raise UsageError(f"The run {name} exists. Choose another {spelling.option('--name')}.")
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_in_python = ContextVar("in_python", default=False)
# The flags that take no value, and those whose keyword is not their name.
_SWITCHES = {
    "stored_code",
    "allow_changes",
    "force",
    "overwrite",
    "retry_failed",
    "tensorboard",
    "train_missing",
    "vote",
}
_KEYWORDS = {"from": "from_run", "try": "try_params"}


@contextmanager
def in_python_terms() -> Iterator[None]:
    """Word the errors that are raised within for a caller of the Python API."""
    token = _in_python.set(True)
    try:
        yield
    finally:
        _in_python.reset(token)


def either(shell: str, python: str) -> str:
    return python if _in_python.get() else shell


def keyword(flag: str) -> str:
    """Return `max_memory` for `--max-memory`, `vote=True` for `--vote`, `device="cpu"` for `--device cpu`."""
    name, _, value = flag.removeprefix("--").partition(" ")
    name = _KEYWORDS.get(name, name.replace("-", "_"))
    if name in _SWITCHES or name.startswith("no_"):
        return f"{name}=True"
    return f'{name}="{value}"' if value else name


def option(flag: str) -> str:
    return either(flag, keyword(flag))


def verb(name: str) -> str:
    return either(f"`isorun {name}`", f"isorun.{name}")
