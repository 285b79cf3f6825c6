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
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="tabular, image or nightly.", show_default=False)
    ],
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to put it.")] = Path(),
) -> None:
    """Copy a built-in worker, or a commented file for nightly retraining, to edit."""
    from isorun.config import workers
    from isorun.inputs import source_scan

    if name == "nightly":
        start = Path(__file__).parents[1] / "retraining/assets/nightly.toml"
        files, usage = (
            {start.name: str(start)},
            "Edit it, and then check it with: isorun retrain {} --dry-run",
        )
    else:
        start = workers.built_in_file(name)
        files, usage = (
            source_scan.scan(str(start), str(start.parent)).files,
            "Run it with: isorun run {} --folds 5",
        )
    copies = {folder / relative: Path(path) for relative, path in files.items()}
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
    print(plain(usage.format(shlex.quote(str(folder / start.name)))))
