"""The verbs predict and evaluate."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from isorun.cli import flags
from isorun.cli.flags import with_options
from isorun.core.text import format_number, plain, plural
from isorun.errors import UsageError

if TYPE_CHECKING:
    from isorun.trained.predict.command import Task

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
    bool | None,
    typer.Option("--vote/--average", help="Whole numbers are classes, or amounts.", show_default=False),
]
_OtherWorker = Annotated[
    list[str] | None,
    typer.Option(
        "--worker", metavar="WORKER", help="Use this worker instead; RUN=WORKER for an ensemble's run."
    ),
]
_Version = Annotated[
    int | None, typer.Option("--version", metavar="N", help="An older version of a retrained model.")
]


def register(app: typer.Typer) -> None:
    app.command()(predict)
    app.command()(evaluate)


@with_options("predict")
def predict(
    name: _Model,
    file: _File,
    output: _Output = None,
    columns: _Columns = None,
    unchecked: Annotated[
        bool,
        typer.Option(
            "--unchecked", help="Go on if FILE is unlike the training data, or an upgrade is untried."
        ),
    ] = False,
    vote: _Vote = None,
    trial: flags.TrialFlag = None,
    worker: _OtherWorker = None,
    store: flags.StoreFlag = None,
    quiet: flags.Quiet = False,
    **keywords: Any,
) -> None:
    """Predict a file with each fold's model, and write the mean."""
    from isorun.display import choice
    from isorun.predictions import write
    from isorun.supervisor.interrupts import Interrupts
    from isorun.system import atomic
    from isorun.trained.predict import command
    from isorun.trained.predict.columns import parse

    wanted = None if columns is None else parse(columns)
    task = _task(name, file, trial, None, worker, vote, store, keywords)
    destination = _destination(output, task)
    with choice.for_terminal(quiet) as observer, Interrupts().from_signals() as interrupts:
        found = command.predict(task._replace(unchecked=unchecked), observer, interrupts, wanted=wanted)
    if found is None:
        raise typer.Exit(interrupts.exit_code)
    table = found.columns
    guarded = [] if (output or "").lower().endswith(".parquet") else write.guarded(table)
    # A changed id no longer joins, which is worth saying even under --quiet.
    if guarded := [name for name in guarded if name in found.ids or not quiet]:
        message = (
            f"some text in {', '.join(guarded)} got an apostrophe in front, as a spreadsheet would run it"
        )
        print(plain(f"Warning: {message}. To keep it exactly, write a .parquet file."), file=sys.stderr)
    if destination is None:
        shown = sys.stdout.isatty()
        write.write_csv(write.printable(table) if shown else table, sys.stdout)
    elif destination.exists() and not destination.is_file():
        write.write_file(table, destination)
    else:
        with atomic.replacing(destination.resolve()) as draft:
            write.write_file(table, draft)
    if destination and not quiet:
        source = f"{plural(len(table[0][1]), 'row')} from {plural(command.count_models(task.model), 'model')}"
        print(plain(f"Wrote {output}: {source}"), file=sys.stderr)


@with_options("predict")
def evaluate(
    name: _Model,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Labelled data.", show_default=False)],
    version: _Version = None,
    vote: _Vote = None,
    trial: flags.TrialFlag = None,
    worker: _OtherWorker = None,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
    **keywords: Any,
) -> None:
    """Score a model on a labelled file, with its worker's evaluate."""
    from isorun.display import choice
    from isorun.supervisor.interrupts import Interrupts
    from isorun.trained.predict import command

    task = _task(name, file, trial, version, worker, vote, store, keywords)
    with choice.for_terminal(quiet) as observer, Interrupts().from_signals() as interrupts:
        document = command.evaluate(task, observer, interrupts)
    if document is None:
        raise typer.Exit(interrupts.exit_code)
    if json:
        flags.print_json({"model": name, **document})
        return
    print(plain(f"{name} on {plural(document['rows'], 'row')} of {file}"))
    width = max(map(len, document["metrics"]))
    for metric, value in document["metrics"].items():
        print(plain(f"  {metric:<{width}}  {'not finite' if value is None else format_number(value)}"))


def _task(
    name: str,
    file: str,
    trial: int | None,
    version: int | None,
    worker: list[str] | None,
    vote: bool | None,
    store: str | None,
    keywords: dict[str, Any],
) -> Task:
    from isorun.config.options import absolute, parse_options
    from isorun.trained import find, stand_ins
    from isorun.trained.predict.command import Task

    options = parse_options(keywords, os.getcwd())
    model = find.find_model(name, store, trial, stand_ins.parse(worker), version)
    if not os.path.exists(data := absolute(file, os.getcwd())):
        raise UsageError(f"{data} does not exist. Check the path.")
    return Task(model, data, options, vote)


def _destination(output: str | None, task: Task) -> Path | None:
    from isorun.trained.predict.command import refuse_output

    if output in (None, "-", "/dev/stdout"):
        return None
    path = Path(os.path.expanduser(output or ""))
    folder = path.resolve().parent
    if path.is_dir() or not folder.is_dir() or not (path.is_char_device() or os.access(folder, os.W_OK)):
        raise UsageError(f"Cannot write {output!r}. Name a file in a folder that exists and is writable.")
    if path.exists() and path.samefile(task.data):
        raise UsageError(f"{output} is the file to predict, and would be lost. Choose another --output.")
    if path.suffix.lower() in (".xlsx", ".xls", ".json", ".npy", ".npz", ".tsv", ".gz", ".zip"):
        raise UsageError(f"Predictions cannot be written as {path.suffix}. Name a .csv or .parquet file.")
    refuse_output(path, task)
    return path
