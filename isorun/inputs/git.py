"""The git commit that a project is at."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def root_of(folder: str) -> str | None:
    return next(
        (str(each) for each in (Path(folder), *Path(folder).parents) if (each / ".git").exists()), None
    )


def git_state(folder: str, code: Iterable[str]) -> dict[str, Any] | None:
    """The commit that `folder` is at, and whether a tracked file or the worker's code differs from it."""
    if (root := root_of(os.path.realpath(folder))) is None:
        return None
    try:
        listing = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=no").splitlines()
        commit = next(line.split()[2] for line in listing if line.startswith("# branch.oid "))
        is_dirty = any(not line.startswith("#") for line in listing)
        inside = [path for path in map(os.path.realpath, code) if path.startswith(os.path.join(root, ""))]
        if inside and not is_dirty:
            is_dirty = bool(_git(folder, "ls-files", "--others", "--exclude-standard", "--", *inside))
    except (OSError, subprocess.SubprocessError, StopIteration):
        return None
    return {"commit": commit, "dirty": is_dirty} if commit.isalnum() else None


def _git(folder: str, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True
    )
    return os.fsdecode(done.stdout)
