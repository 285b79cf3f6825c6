"""The verb that gives a user a worker to start from: init."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from isorun.core.text import plain
from isorun.errors import UsageError


def register(app: typer.Typer) -> None:
    app.command()(init)


def init(
    name: Annotated[str, typer.Argument(metavar="NAME", help="tabular or image.", show_default=False)],
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to put it.")] = Path(),
) -> None:
    """Copy a built-in worker here, to edit."""
    from isorun.config import source_scan, workers

    worker = workers.built_in_file(name)
    copies = {
        folder / relative: Path(path)
        for relative, path in source_scan.scan(str(worker), str(worker.parent)).files.items()
    }
    for copy, source in copies.items():
        if copy.exists() and (copy.is_dir() or copy.read_bytes() != source.read_bytes()):
            raise UsageError(
                f"{copy} exists, and would be overwritten. Give another folder: isorun init {name} DIR"
            )
    for copy, source in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source.read_bytes())
    for entry in dict.fromkeys(copy.relative_to(folder).parts[0] for copy in copies):
        print(plain(f"Wrote {folder / entry}"))
    print(plain(f"Run it with: isorun run {shlex.quote(str(folder / worker.name))} --folds 5"))
