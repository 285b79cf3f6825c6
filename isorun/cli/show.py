"""The verbs that read runs, also while they go on: show and logs."""

from __future__ import annotations

import gc
import os
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from isorun.cli import flags
from isorun.core.text import plain
from isorun.errors import IsorunError, UsageError

if TYPE_CHECKING:
    from isorun.results.result import RunResult


def register(app: typer.Typer) -> None:
    app.command()(show)
    app.command()(logs)


def _export(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="FILE", help=help)


def show(
    name: flags.Name,
    trial: flags.TrialFlag = None,
    everything: Annotated[bool, typer.Option("--all", help="List every trial and metric.")] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Follow the run until it ends.")] = False,
    csv: Annotated[str | None, _export("--csv", "Write the trials as CSV.")] = None,
    oof: Annotated[
        str | None, _export("--oof", "Write the out-of-fold predictions as CSV or Parquet.")
    ] = None,
    html: Annotated[str | None, _export("--html", "Write a report that opens offline.")] = None,
    study: Annotated[str | None, _export("--study", "Write an Optuna study as a SQLite file.")] = None,
    code: Annotated[
        str | None,
        typer.Option("--code", metavar="DIR", help="Write the run's stored code into a new folder."),
    ] = None,
    mlflow: Annotated[
        str | None, typer.Option("--mlflow", metavar="URI", help="Send the run to this MLflow server.")
    ] = None,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
) -> None:
    """Show a run's results, or export them."""
    from isorun.display.summary import summary
    from isorun.export.formats import export
    from isorun.results.result import read
    from isorun.store.folders import Store

    if watch:
        _watch(name, store, trial)
    gc.disable()  # Every record lives until the exit, and the collector would walk them again and again.
    result = read(Store(store).existing(name))
    gc.freeze()
    gc.enable()
    chosen = None if trial is None else result.trial(trial)
    exports = {"csv": csv, "oof": oof, "html": html, "study": study}
    for kind, path in exports.items():
        if path is not None:
            export(result, kind, path, trial)
            print(plain(f"Wrote {path}"), file=sys.stderr)
    if code is not None:
        from isorun.runs.diff import write_code

        print(plain(f"Wrote {write_code(result, trial, code)}"), file=sys.stderr)
    if mlflow is not None:
        _send_to_mlflow(result, mlflow)
    if json:
        flags.print_json(result.to_dict())
    elif not any(exports.values()) and not (mlflow or code):
        print(summary(result, chosen, everything))


def _watch(name: str, store: str | None, trial: int | None) -> None:
    from isorun.display.choice import for_terminal
    from isorun.display.watch import watch
    from isorun.store.folders import Store

    try:
        with for_terminal(quiet=False) as display:
            watch(Store(store).existing(name), display, trial)
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


def _send_to_mlflow(result: RunResult, uri: str) -> None:
    from isorun.config.options import parse_options
    from isorun.core.records import RunStatus
    from isorun.core.uris import without_password
    from isorun.export.mlflow.sender import Sender, require_mlflow

    require_mlflow()
    uri = parse_options({"mlflow": uri}, os.getcwd())["mlflow"]
    if result.status is RunStatus.RUNNING and result.settings.mlflow == without_password(uri):
        # A second sender would create the same MLflow runs again.
        print(plain(f"{result.name} is running, and sends itself to that server."), file=sys.stderr)
        return
    sender = Sender(result.folder, uri, lambda text: None)
    if not sender.finish(None):
        raise IsorunError(f"Cannot log to MLflow at {sender.shown_uri}: {sender.error or 'it failed'}.")
    print(plain(f"Sent {result.name} to {sender.shown_uri}"), file=sys.stderr)


def logs(
    name: flags.Name,
    trial: flags.TrialFlag = None,
    fold: flags.FoldFlag = None,
    attempt: Annotated[
        int | None, typer.Option("--attempt", metavar="N", help="This attempt, from 1.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    store: flags.StoreFlag = None,
) -> None:
    """Print what a run's jobs printed."""
    from isorun.results.logs import log_lines
    from isorun.store.folders import Store

    if attempt is not None and attempt < 1:
        raise UsageError("Attempts count from 1.")
    for lines in log_lines(Store(store).existing(name), trial, fold, attempt, follow):
        print("\n".join(lines), flush=True)
