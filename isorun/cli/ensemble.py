"""The verbs that turn trials into a final model: refit, ensemble, compare and publish."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from isorun.cli import flags
from isorun.cli.flags import with_options
from isorun.core.text import plain

if TYPE_CHECKING:
    from isorun.config.request import RunRequest
    from isorun.results.result import RunResult


def _argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


def _option(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help)


_Source = Annotated[str, _argument("RUN", "A run, for its best trial; RUN:N, for trial N; or an ensemble.")]
_Worker = Annotated[
    str | None, _option("--worker", "FILE", "Has predict for models that a command or a function trained.")
]
_Include = Annotated[
    list[str] | None, _option("--include", "PATH", "A file or folder beside the worker that predict reads.")
]
_Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier one of that name.")]


def register(app: typer.Typer) -> None:
    app.command()(refit)
    app.command()(ensemble)
    app.command()(compare)
    app.command()(publish)


@with_options("refit")
def refit(
    source: _Source,
    name: Annotated[str | None, _option("--name", "NAME", "The new run's name. Default: RUN-refit.")] = None,
    trial: flags.TrialFlag = None,
    seeds: Annotated[str | None, _option("--seeds", "N", "Train N models, which predict averages.")] = None,
    epochs: Annotated[
        str | None, _option("--epochs", "N", "Train this long. Default: what the folds found best.")
    ] = None,
    store: flags.StoreFlag = None,
    allow_changes: Annotated[
        bool, typer.Option("--allow-changes", help="Train although the code or the data has changed.")
    ] = False,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Run failed jobs again.")] = False,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
    **keywords: Any,
) -> None:
    """Train the best trial on all rows."""
    from isorun.config.options import parse_options
    from isorun.display import summary
    from isorun.trained.refit import command

    options = parse_options(keywords, os.getcwd())
    request = command.RefitRequest(
        source, name, store, trial, seeds, epochs, options, allow_changes, retry_failed
    )
    result = command.refit(request, lambda requests: _train(requests, quiet))
    if json:
        flags.print_json(result.to_dict())
    elif not quiet:
        print(("\n" if sys.stdout.isatty() else "") + summary.summary(result))
    if (json or quiet) and not result.ok:
        print("\n".join([summary.headline(result), *summary.problems(result)]), file=sys.stderr)
    raise typer.Exit(0 if result.ok else 1)


def _train(requests: list[RunRequest], quiet: bool) -> list[RunResult]:
    from isorun.display import choice
    from isorun.runs.one_trial import train_all
    from isorun.supervisor.interrupts import Interrupts

    with choice.for_terminal(quiet) as observer, Interrupts().from_signals() as interrupts:
        results = train_all(requests, observer, interrupts)
    if interrupts.count and not all(result.ok for result in results):
        print("Interrupted. Finished jobs are kept: repeat the command to carry on.", file=sys.stderr)
        raise typer.Exit(interrupts.exit_code)
    return results


def ensemble(
    sources: Annotated[list[str], _argument("RUN...", "A run, for all its complete trials, or RUN:N.")],
    name: Annotated[
        str | None, _option("--name", "NAME", "The ensemble's name. Default: RUN-ensemble.")
    ] = None,
    metric: Annotated[
        str | None,
        _option(
            "--metric", "NAME", "Such as auc or mae. Default: the run's objective, else log_loss or rmse."
        ),
    ] = None,
    max_members: Annotated[str | None, _option("--max-members", "N", "Blend at most N trials.")] = None,
    train_missing: Annotated[
        bool, typer.Option("--train-missing", help="Train members again whose models were deleted.")
    ] = False,
    worker: Annotated[
        list[str] | None,
        _option("--worker", "[RUN=]FILE", "Has predict for models that a command or a function trained."),
    ] = None,
    include: _Include = None,
    overwrite: _Overwrite = False,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
) -> None:
    """Blend trials, with weights chosen from their out-of-fold rows."""
    from isorun.display import summary
    from isorun.results import derived
    from isorun.trained import stand_ins
    from isorun.trained.ensemble import command

    request = command.EnsembleRequest(
        sources, name, store, metric, max_members, stand_ins.parse(worker), include or (), overwrite
    )
    result = command.build(request, (lambda requests: _train(requests, quiet)) if train_missing else None)
    if json:
        flags.print_json(result.to_dict()["ensemble"])
    elif not quiet:
        print(summary.summary(result))
    for line in derived.warnings(result) if json or quiet else ():
        print(line, file=sys.stderr)


def compare(
    sources: Annotated[list[str], _argument("RUN...", "A run, for its best trial, or RUN:N.")],
    metric: Annotated[
        str | None, _option("--metric", "NAME", "What to compare. Default: the first run's objective.")
    ] = None,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
) -> None:
    """Say whether the differences between trials are real."""
    from isorun.trained.compare import command, text

    document = command.compare(sources, store, metric)
    if json:
        flags.print_json(document)
    else:
        print(text.summary(document))


def publish(
    source: _Source,
    folder: Annotated[str, _argument("DIR", "The folder to write.")],
    trial: flags.TrialFlag = None,
    worker: _Worker = None,
    include: _Include = None,
    overwrite: _Overwrite = False,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
) -> None:
    """Copy a run's models and code into a folder that can be served without isorun."""
    from isorun.display import choice
    from isorun.trained import publish_run

    with choice.for_terminal(quiet) as observer:
        manifest = publish_run.publish(
            source,
            folder,
            observer,
            store=store,
            trial=trial,
            worker=worker,
            include=include or (),
            overwrite=overwrite,
        )
    if json:
        flags.print_json(manifest)
    elif not quiet:
        print(plain(f"Published {source} at {manifest['path']}"))
