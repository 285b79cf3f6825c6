"""The verb that cron calls: retrain."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from isorun.cli import flags, models
from isorun.cli.flags import with_options
from isorun.errors import UsageError

if TYPE_CHECKING:
    from isorun.retraining.command import Outcome, RetrainRequest
    from isorun.retraining.task import ModelTask

_Files = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="A TOML file for each model.", show_default=False)
]
_Schedule = Annotated[
    str | None, typer.Option("--schedule", metavar="WHEN", help="For --print-cron. Default: '17 4 * * *'.")
]


def register(app: typer.Typer) -> None:
    app.command()(retrain)
    models.register(app)


@with_options("retrain")
def retrain(
    files: _Files,
    force: Annotated[bool, typer.Option("--force", help="Train although nothing has changed.")] = False,
    print_cron: Annotated[
        bool, typer.Option("--print-cron", help="Print a crontab line for this command, and do nothing.")
    ] = False,
    schedule: _Schedule = None,
    store: Annotated[
        str | None,
        typer.Option(
            "--store", metavar="DIR", help="Where runs live. Default: $ISORUN_STORE, or beside the file."
        ),
    ] = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
    dry_run: flags.DryRun = False,
    **keywords: Any,
) -> None:
    """Train each model whose inputs have changed, and publish it if it passes its checks and its gate."""
    from isorun.config.options import parse_options
    from isorun.retraining import command

    request = command.RetrainRequest(files, parse_options(keywords, os.getcwd()), store, force)
    if schedule is not None and not print_cron:
        raise UsageError("--schedule only shapes the line of --print-cron. Add that, and give it to cron.")
    if print_cron:
        _print_cron(request, keywords, schedule)
        return
    if dry_run:
        _preview(request, json)
        return
    _complete_path()
    signalled: list[int] = []
    outcome = command.retrain(request, lambda tasks: signalled.extend(_train(tasks, quiet)))
    # After Ctrl-C, a person is there to see it.
    if signalled and signalled[0] != 128 + signal.SIGINT:
        command.report_termination(outcome)
    _report(outcome, json, quiet)
    raise typer.Exit(signalled[0] if signalled and outcome.interrupted else outcome.exit_code)


def _complete_path() -> None:
    """Cron's PATH lacks the virtual environment, where a command expects to find python."""
    from isorun.system.interpreter import complete_path

    os.environ["PATH"] = complete_path()


def _train(tasks: Iterator[ModelTask], quiet: bool) -> list[int]:
    """Return the exit code of the signal that cut it short, if one did."""
    from isorun.display import choice
    from isorun.launch.templates import Templates
    from isorun.retraining.pipeline import train_and_decide
    from isorun.supervisor.interrupts import Interrupts

    with (
        choice.for_terminal(quiet, named=True) as observer,
        Interrupts().from_signals() as interrupts,
        closing(Templates()) as templates,
    ):
        train_and_decide(tasks, observer, interrupts, templates)
    return [interrupts.exit_code] if interrupts.count else []


def _report(outcome: Outcome, json: bool, quiet: bool) -> None:
    """With --quiet or --json, only what needs a person is printed, and on standard error."""
    from isorun.retraining import text
    from isorun.retraining.command import EXIT_CODES, summary

    if json:
        flags.print_json(outcome.to_dict())
    fleets = [fleet.task for fleet in outcome.fleets]
    for task in outcome.tasks:
        model = task.to_dict()
        lines = text.decision(model, task.minor_warnings if quiet else (), task not in fleets)
        is_news = model["decision"] in EXIT_CODES or len(lines) > 1
        if not (json or quiet or model["decision"] in ("failed", "busy")):
            if is_news or model["member"] is None or model["decision"] != "unchanged":
                print("\n".join(lines))
        elif is_news:
            print("\n".join(lines), file=sys.stderr)
    for fleet in (fleet for fleet in outcome.fleets if fleet.members):
        found = summary(fleet)
        lines = text.fleet(found, not fleet.is_first)
        is_news = bool(
            (set(fleet.new) & set(found["waiting"] if fleet.is_first else fleet.new))
            or set(found["warnings"]) - set(fleet.task.minor_warnings)
            or EXIT_CODES.keys() & found["decisions"]
        )
        if not (json or quiet):
            print("\n".join(lines))
        elif is_news:
            print("\n".join(lines), file=sys.stderr)


def _preview(request: RetrainRequest, json: bool) -> None:
    from isorun.retraining.command import preview
    from isorun.retraining.text import intention

    plans = preview(request)
    if json:
        flags.print_json({"models": plans})
    else:
        for number, plan in enumerate(plans):
            # The members of a fleet differ only in their data.
            print("\n".join(intention(plan, plan["member"] is None or number == len(plans) - 1)))


def _print_cron(request: RetrainRequest, keywords: dict[str, Any], schedule: str | None) -> None:
    from isorun.config.options import OPTIONS, absolute
    from isorun.config.toml import read_toml
    from isorun.retraining.command import preview
    from isorun.retraining.cron import DEFAULT_SCHEDULE, cron_line, meets_clock_change

    preview(request)
    script = os.path.abspath(sys.argv[0])
    by_script = os.path.basename(script) == "isorun" and os.path.isfile(script)
    command = [script] if by_script else [sys.executable, "-P", "-m", "isorun"]
    command += ["retrain", *request.paths, "--quiet", *["--force"] * request.force]
    # Cron does not have this shell's variables. A file's own store wins over the variable.
    inherits = not any("store" in read_toml(path) for path in request.paths)
    if store := request.store or (inherits and os.environ.get("ISORUN_STORE")):
        command += ["--store", absolute(store, "")]
    for name, given in keywords.items():
        for value in filter(None, given if isinstance(given, list) else [given]):
            command += [OPTIONS[name].flag] if value is True else [OPTIONS[name].flag, value]
    print(cron_line(DEFAULT_SCHEDULE if schedule is None else schedule, command))
    if schedule and meets_clock_change(schedule):
        print("Warning: daylight saving skips or repeats an hour between 00:00 and 04:00.", file=sys.stderr)
