"""The `isorun` command: its verbs, and how errors become exit codes."""

from __future__ import annotations

import os
import signal
import sys
from typing import Annotated

import typer

import isorun
from isorun.cli import (
    clean,
    control,
    diff,
    doctor,
    ensemble,
    init,
    listing,
    predict,
    probe,
    retrain,
    run,
    show,
    ui,
)
from isorun.cli.help import EPILOG, GroupedVerbs, add_examples
from isorun.cli.startup import build_command
from isorun.core import secrets
from isorun.core.text import plain
from isorun.errors import IsorunError
from isorun.system.signals import TERMINATING

app = typer.Typer(
    help="Train each model or fold in a fresh process, so that its memory comes back.",
    epilog=EPILOG,
    cls=GroupedVerbs,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for verbs in (run, control, listing, show, diff, ui, ensemble, predict, retrain, probe, init, doctor, clean):
    verbs.register(app)
add_examples(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"isorun {isorun.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _open_closed_streams() -> None:
    """Under `>&-`, output would fail, or go into whichever file was next given that descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode)  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def main() -> None:
    _open_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    for number in TERMINATING:
        signal.signal(number, lambda *_: sys.exit(143))
    # Everything after -- is the user's command, which the parser must not see.
    secrets.remember(arguments := sys.argv[1:])
    cut = arguments.index("--") if "--" in arguments and arguments[0] in ("run", "search", "probe") else None
    command = None if cut is None else arguments[cut + 1 :]
    try:
        build_command(app, arguments)(arguments[:cut], prog_name="isorun", obj=command)
    except IsorunError as error:
        print(f"isorun: {plain(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        about = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        print(plain(f"isorun: {about}{error.strerror or error}."), file=sys.stderr)
        sys.exit(1)
