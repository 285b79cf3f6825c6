"""What `isorun diff` finds between the code, files and libraries of two compared trials."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from isorun.core.text import one_line, plain
from isorun.errors import IsorunError

MAX_FILES = 50
MAX_LINES = 400
_STYLES = {"+": "added", "-": "removed", "@": "muted"}


class ChangedFile(NamedTuple):
    path: str
    # "changed", "added" or "removed".
    change: str
    # The style and text of each line of a unified diff. Empty for data, and where a text is not at hand.
    lines: list[tuple[str, str]]
    is_cut: bool


@lru_cache(32)
def between(store: str, first: str, second: str, identity: object) -> dict[str, Any]:
    """Each is RUN:N. A trial's code never changes, so `identity` says when to ask again."""
    from isorun.runs.diff import diff

    try:
        document = diff(first, second, store)
    except (IsorunError, OSError) as error:
        return {"problem": one_line(str(error), 600), "files": [], "more_files": 0, "libraries": []}
    has_code = document["from"]["has_code"] and document["to"]["has_code"]
    return {
        "problem": ""
        if has_code
        else "A run was stored without its code, so only changed files' names are known.",
        "files": list(map(_file, document["files"][:MAX_FILES])),
        "more_files": len(document["files"][MAX_FILES:]),
        "libraries": document["libraries"],
    }


def _file(found: dict[str, Any]) -> ChangedFile:
    lines = (found["diff"] or "").splitlines()
    styled = [(_STYLES.get(line[:1], ""), plain(line)[:1000]) for line in lines[:MAX_LINES]]
    return ChangedFile(one_line(found["path"], 300), found["change"], styled, len(lines) > MAX_LINES)
