"""The command line that starts one of isorun's own modules in a new interpreter."""

from __future__ import annotations

import os
import sys

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def python_command(module: str, *arguments: object) -> list[str]:
    """Runs `module.main()`, unbuffered, and without the current folder on the import path.

    With -c there is no main module for a job's "spawn" pool to import again.
    """
    code = f"import sys; sys.path.append({_ROOT!r}); from {module} import main; sys.path.pop(); main()"
    return [sys.executable, "-u", "-P", "-c", code, *map(str, arguments)]


def complete_path() -> str:
    """Cron's PATH lacks the virtual environment, where a command or a hook expects to find python."""
    folders, ours = (os.environ.get("PATH") or os.defpath).split(os.pathsep), os.path.dirname(sys.executable)
    return os.pathsep.join(folders if ours in folders else [ours, *folders])
