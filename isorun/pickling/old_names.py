"""The names that isorun's modules had in format 1, which stored pickles and their digests still use."""

from __future__ import annotations

# Each old name, with today's. Only modules that define something a user's function can hold are listed.
CURRENT = {
    "isorun.api.calls": "isorun.isolation.call",
    "isorun.api.python": "isorun.api.functions",
    "isorun.child.job": "isorun.job.job",
    "isorun.child.unpacking": "isorun.pickling.load",
    "isorun.model": "isorun.core.records",
    "isorun.results.run": "isorun.results.result",
    "isorun.settings": "isorun.core.settings",
}
# Names that a later release stored, with the name in format 1.
_RENAMED_AGAIN = {"isorun.api.call": "isorun.api.calls"}
_OLD = {current: old for old, current in CURRENT.items()} | {"isorun.api.result": "isorun.results.run"}


def current_module(module: str, name: str) -> str:
    """The module that now defines what a pickle calls `module`.`name`."""
    if (module, name) == ("isorun.results.run", "Result"):
        return "isorun.api.result"
    return CURRENT.get(_RENAMED_AGAIN.get(module, module), module)


def digest_name(module: str) -> str:
    """The name to hash, so that moving a module does not make a user's function look changed."""
    return _OLD.get(module, module)
