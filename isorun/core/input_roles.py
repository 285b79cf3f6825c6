"""The roles by which a run's fingerprints are stored, such as "data" or "code helpers.py"."""

from __future__ import annotations

from collections.abc import Mapping

from isorun.core.records import Fingerprint

# Begins the role of a script that only some values of a parameter run, or that a shell's line names.
CHOSEN_ROLE = "chosen "
# Begins the role of one of the user's modules that is not beside the worker, or that only a job's own
# report revealed. The module's name follows.
IMPORTED_ROLE = "imported "
# Begins the role of another file that a job read, or of a pattern such as images/**/*.jpg. Its path from
# the working folder follows.
READ_ROLE = "read "


def is_code(role: str) -> bool:
    return role == "worker" or role.startswith(("code ", IMPORTED_ROLE))


def is_learned(role: str) -> bool:
    """Whether a job's use of the file may be all that makes it an input."""
    return role.startswith((IMPORTED_ROLE, READ_ROLE))


def imported_modules(prints: Mapping[str, Fingerprint]) -> dict[str, str]:
    """The files with the imported role, by module name."""
    return {
        role.removeprefix(IMPORTED_ROLE): known.path
        for role, known in prints.items()
        if role.startswith(IMPORTED_ROLE)
    }
