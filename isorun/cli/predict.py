"""The verb predict."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from isorun.cli import flags
from isorun.cli.flags import with_options
from isorun.core.text import plain, plural
from isorun.errors import UsageError

_Model = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="A run's name, a published folder, or its TOML file.", show_default=False
    ),
]
_File = Annotated[
    str, typer.Argument(metavar="FILE", help="The file or folder to predict.", show_default=False)
]
_Output = Annotated[
    str | None,
    typer.Option("--output", "-o", metavar="FILE", help="A CSV or .parquet file. Default: standard output."),
]
_Columns = Annotated[
    str | None,
    typer.Option(
        "--columns",
        metavar="NAMES",
        help="Write these columns of the predictions or of FILE; NEW=OLD renames.",
    ),
]
_Vote = Annotated[
    bool, typer.Option("--vote", help="Take whole numbers for classes: vote, and do not average.")
]
_OtherWorker = Annotated[
    str | None, typer.Option("--worker", metavar="WORKER", help="Use this worker's predict instead.")
]


def register(app: typer.Typer) -> None:
    app.command()(predict)


@with_options("predict")
def predict(
    name: _Model,
    file: _File,
    output: _Output = None,
    columns: _Columns = None,
    vote: _Vote = False,
    trial: flags.TrialFlag = None,
    worker: _OtherWorker = None,
    store: flags.StoreFlag = None,
    quiet: flags.Quiet = False,
    **keywords: Any,
) -> None:
    """Predict a file with each fold's model, and write the mean."""
    from isorun.config.options import absolute, parse_options
    from isorun.display import choice
    from isorun.predictions import write
    from isorun.supervisor.interrupts import Interrupts
    from isorun.system import atomic
    from isorun.trained.predict import command
    from isorun.trained.predict.columns import parse

    options = parse_options(keywords, os.getcwd())
    wanted = None if columns is None else parse(columns)
    model = command.find_model(name, store, trial, worker)
    if not os.path.exists(data := absolute(file, os.getcwd())):
        raise UsageError(f"{data} does not exist. Check the path.")
    destination = _destination(output, data)
    with choice.for_terminal(quiet) as observer, Interrupts().from_signals() as interrupts:
        table = command.predict(model, data, options, observer, interrupts, wanted=wanted, vote=vote)
    if table is None:
        raise typer.Exit(interrupts.exit_code)
    if destination is None:
        shown = sys.stdout.isatty()
        write.write_csv(write.printable(table) if shown else table, sys.stdout)
    elif destination.exists() and not destination.is_file():
        write.write_file(table, destination)
    else:
        with atomic.replacing(destination.resolve()) as draft:
            write.write_file(table, draft)
    if destination and not quiet:
        source = f"{plural(len(table[0][1]), 'row')} from {plural(command.count_models(model), 'model')}"
        print(plain(f"Wrote {output}: {source}"), file=sys.stderr)


def _destination(output: str | None, data: str) -> Path | None:
    if output in (None, "-", "/dev/stdout"):
        return None
    path = Path(os.path.expanduser(output or ""))
    folder = path.resolve().parent
    if path.is_dir() or not folder.is_dir() or not (path.is_char_device() or os.access(folder, os.W_OK)):
        raise UsageError(f"Cannot write {output!r}. Name a file in a folder that exists and is writable.")
    if path.exists() and path.samefile(data):
        raise UsageError(f"{output} is the file to predict, and would be lost. Choose another --output.")
    if path.suffix.lower() in (".xlsx", ".xls", ".json", ".npy", ".npz", ".tsv", ".gz", ".zip"):
        raise UsageError(f"Predictions cannot be written as {path.suffix}. Name a .csv or .parquet file.")
    return path
