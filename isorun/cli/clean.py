"""The verb clean."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from isorun.cli import flags
from isorun.core.text import plain, plural
from isorun.core.units import format_size
from isorun.errors import BusyError

if TYPE_CHECKING:
    from isorun.runs.clean import Cleaned

_Names = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME]...", help="Default: every run.", show_default=False)
]
_Keep = Annotated[
    str | None,
    typer.Option(
        "--keep",
        metavar="N",
        help="Keep the best N trials' models. Default: as the run did, or 1 if it names an objective.",
    ),
]
_Delete = Annotated[bool, typer.Option("--delete", help="Delete the named runs whole, results and all.")]


def register(app: typer.Typer) -> None:
    app.command()(clean)


def clean(
    names: _Names = None,
    keep: _Keep = None,
    delete: _Delete = False,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
    dry_run: flags.DryRun = False,
) -> None:
    """Free disk: delete the models of all but the best trials. Metrics and logs stay."""
    from isorun.config.options import parse_options
    from isorun.runs.clean import clean as clean_store
    from isorun.store.folders import Store

    place = Store(store)
    runs = clean_store(place, names or [], parse_options({"keep": keep}, ".").get("keep"), delete, dry_run)
    freed = sum(run.freed for run in runs)
    # A live run is an error only if it was asked for by name.
    troubled = [run for run in runs if run.action == "failed" or (names and run.action == "busy")]
    if json:
        flags.print_json({"dry_run": dry_run, "freed": freed, "runs": [vars(run) for run in runs]})
    elif not quiet and not runs:
        print(plain(f"There are no runs in {place.path}."))
    elif not quiet:
        lines = [_line(run, dry_run) for run in runs if run not in troubled]
        print(plain("\n".join([*lines, f"{'Would free' if dry_run else 'Freed'} {format_size(freed)}."])))
    for run in troubled:
        print(plain(f"isorun: {run.message}"), file=sys.stderr)
    if troubled:
        raise typer.Exit(1 if any(run.action == "failed" for run in troubled) else BusyError.exit_code)


def _line(run: Cleaned, dry_run: bool) -> str:
    if run.action == "busy":
        return f"{run.name}: running, so left alone."
    verb = "would delete" if dry_run else "deleted"
    what = f"the models of {plural(len(run.discarded), 'trial')}" if run.discarded else "leftover files"
    what = "the whole run" if run.action == "deleted" else what
    done = f"{verb} {what} ({format_size(run.freed)})" if run.freed or run.discarded else "nothing to delete"
    return f"{run.name}: {done}. {run.message or ''}".rstrip()
