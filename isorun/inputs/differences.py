"""What differs between two sets of inputs, line by line where both texts may be shown."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from isorun.core import file_kinds, secrets
from isorun.core.input_roles import CHOSEN_ROLE, is_code
from isorun.core.records import Fingerprint
from isorun.inputs.snapshot import Snapshot
from isorun.system.stored_code import read

_MAX_COMPARED = 1 << 20


class Side(NamedTuple):
    name: str
    prints: Mapping[str, Fingerprint]
    code: Snapshot | None = None
    # Whether these are the project's files as they are now.
    today: bool = False

    def lines(self, role: str) -> list[str] | None:
        """None if the text is not at hand, or is not to be shown."""
        if (known := self.prints.get(role)) is None:
            return []
        path = known.path if self.today else self.code and self.code.copy_of(known.path)
        is_program = is_code(role) or role.startswith(CHOSEN_ROLE) or known.path.endswith(".py")
        if not (
            path and known.stamp and role != "data" and (is_program or file_kinds.is_configuration(path))
        ):
            return None
        with suppress(OSError, UnicodeDecodeError):
            text = read(path) if (facts := os.stat(path)).st_size <= _MAX_COMPARED else None
            if text is not None and (
                path.endswith(".py") or not file_kinds.may_hold_credentials(path, facts.st_mode, text)
            ):
                return text.decode().splitlines()
        return None


def of_files(old: Side, new: Side, context: int = 3) -> list[dict[str, Any]]:
    """Each input that differs: its `path`, its `change`, and a unified `diff` if there is one to show."""
    found = []
    for role in {**old.prints, **new.prints}:
        before, after = old.prints.get(role), new.prints.get(role)
        if before and after and before.digest == after.digest:
            continue
        one, two, diff = old.lines(role), new.lines(role), None
        if one is not None and two is not None:
            lines = list(difflib.unified_diff(one, two, lineterm="", n=context))[2:]
            diff = "\n".join(line[0] + secrets.masked(line[1:]) for line in lines) or None
        change = "changed" if before and after else "removed" if before else "added"
        found.append({"path": (after or old.prints[role]).path, "change": change, "diff": diff})
    return found
