"""The verbs of scheduled retraining: retrain, models, promote and rollback."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

import typer

from isorun.cli import flags
from isorun.cli.flags import with_options
from isorun.errors import UsageError

if TYPE_CHECKING:
    from isorun.retrain.command import RetrainRequest
    from isorun.retrain.task import ModelTask

_File = Annotated[str, typer.Argument(metavar="FILE", help="The model's TOML file.", show_default=False)]
_Files = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="A TOML file for each model.", show_default=False)
]
_Schedule = Annotated[
    str | None, typer.Option("--schedule", metavar="WHEN", help="For --print-cron. Default: '0 2 * * *'.")
]
# The worst comes first, and wins.
_EXITS = {"failed": 1, "busy": 75, "rejected": 3, "held": 3}


def register(app: typer.Typer) -> None:
    for verb in (retrain, models, promote, rollback):
        app.command()(verb)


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
    """Train each model whose inputs have changed, and publish it if it passes its gate."""
    from isorun.config.options import parse_options
    from isorun.retrain.command import RetrainRequest, begin

    request = RetrainRequest(files, parse_options(keywords, os.getcwd()), store, force)
    if schedule is not None and not print_cron:
        raise UsageError("--schedule only shapes the line of --print-cron. Add that, and give it to cron.")
    if print_cron:
        _print_cron(request, keywords, "0 2 * * *" if schedule is None else schedule)
        return
    if dry_run:
        _preview(request, json)
        return
    _complete_path()
    with ExitStack() as locks:
        tasks = begin(request, locks)
        due = [task for task in tasks if task.entry is None]
        interrupted = _train(due, quiet) if due else None
    from isorun.retrain.status import export

    for task in tasks:
        if task.publishing and task.entry and task.entry.decision != "busy":
            task.entry.warnings += filter(None, [export(task.publishing, {task.name: task.entry})])
    _report(tasks, json, quiet)
    decisions = {task.to_dict()["decision"] for task in tasks}
    worst = next((code for decision, code in _EXITS.items() if decision in decisions), 0)
    raise typer.Exit(interrupted or (2 if all(task.refused for task in tasks) else worst))


def _complete_path() -> None:
    """Cron's PATH lacks the virtual environment, where a command or a hook expects to find python."""
    folders, ours = (os.environ.get("PATH") or os.defpath).split(os.pathsep), os.path.dirname(sys.executable)
    if ours not in folders:
        os.environ["PATH"] = os.pathsep.join([ours, *folders])


def _train(tasks: list[ModelTask], quiet: bool) -> int | None:
    """The exit code, if a signal cut it short."""
    from isorun.display import choice
    from isorun.retrain.pipeline import train_and_decide
    from isorun.supervisor.interrupts import Interrupts

    with choice.for_terminal(quiet, named=True) as observer, Interrupts().from_signals() as interrupts:
        finished = train_and_decide(tasks, observer, interrupts)
    return None if finished else interrupts.exit_code


def _report(tasks: list[ModelTask], json: bool, quiet: bool) -> None:
    from isorun.retrain.text import decision

    if json:
        flags.print_json({"models": [task.to_dict() for task in tasks]})
    for task in tasks:
        model = task.to_dict()
        lines = decision(model, task.minor_warnings if quiet else ())
        if not (json or quiet or model["decision"] in ("failed", "busy")):
            print("\n".join(lines))
        elif model["decision"] in _EXITS or len(lines) > 1:
            print("\n".join(lines), file=sys.stderr)


def _preview(request: RetrainRequest, json: bool) -> None:
    from isorun.retrain.command import preview
    from isorun.retrain.text import intention

    plans = preview(request)
    if json:
        flags.print_json({"models": plans})
    else:
        print("\n".join(line for plan in plans for line in intention(plan)))


def _print_cron(request: RetrainRequest, keywords: dict[str, Any], schedule: str) -> None:
    from isorun.config.options import OPTIONS, absolute
    from isorun.config.toml import read_toml
    from isorun.retrain.command import preview
    from isorun.retrain.cron import cron_line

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
    print(cron_line(schedule, command))


def models(
    files: _Files,
    everything: Annotated[bool, typer.Option("--all", help="List every decision.")] = False,
    json: flags.JsonFlag = False,
) -> None:
    """Show each model's live version, and its decisions with their reasons."""
    from isorun.config.publishing import read_publishing
    from isorun.retrain.rollback import describe
    from isorun.retrain.text import history

    found = [describe(read_publishing(file)) for file in files]
    if json:
        flags.print_json({"models": found})
    else:
        print("\n\n".join("\n".join(history(model, everything)) for model in found))


def promote(
    file: _File,
    version: Annotated[
        int | None, typer.Argument(metavar="VERSION", help="A kept version. Default: the held candidate.")
    ] = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
) -> None:
    """Publish the held candidate, and end the hold that a rollback began."""
    _by_hand("promote", file, version, json, quiet)


def rollback(
    file: _File,
    to: Annotated[int | None, typer.Option("--to", metavar="VERSION", help="This kept version.")] = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
) -> None:
    """Return to the previous version, and hold later candidates until promote."""
    _by_hand("rollback", file, to, json, quiet)


def _by_hand(verb: str, file: str, version: int | None, json: bool, quiet: bool) -> None:
    from isorun.config.publishing import read_publishing
    from isorun.retrain import publish
    from isorun.retrain import rollback as manual
    from isorun.retrain.text import decision

    _complete_path()
    publishing = read_publishing(file)
    from isorun.retrain.status import export

    entry = getattr(manual, verb)(publishing, version)
    entry.warnings += filter(None, [export(publishing, {})])
    model = publish.document(publishing, entry)
    if json:
        flags.print_json({"models": [model]})
    if not (json or quiet):
        print("\n".join(decision(model)))
    elif model["warnings"]:
        print("\n".join(decision(model)), file=sys.stderr)
