"""PyTorch by itself. A loop's steps are recognised in any file, so only the file's place must be known."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from isorun import Job


def install(job: Job, torch: Any) -> None:
    if (original := getattr(torch, "save", None)) is None:
        return

    @functools.wraps(original)
    def save(obj: Any, f: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(
            path := f if isinstance(f, str | os.PathLike) else getattr(f, "name", None), str | os.PathLike
        ):
            job.saved(path)
        return original(obj, f, *arguments, **keywords)

    torch.save = save
