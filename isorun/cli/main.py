"""The `isorun` command: its verbs, and how errors become exit codes."""

from __future__ import annotations

import os
import signal
import sys
from typing import Annotated, Any

import typer

import isorun
from isorun.cli import clean, doctor, init, predict, probe, retrain, run, show
from isorun.core.text import plain
from isorun.errors import IsorunError

app = typer.Typer(
    help="Train each model or fold in a fresh process, so that its memory comes back.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for verbs in (run, show, predict, retrain, probe, init, doctor, clean):
    verbs.register(app)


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


class _AsTyped:
    """Lets text, and options that were not given, pass. Only the rest goes to typer's own check."""

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        if value is None:
            return () if param.multiple or param.nargs == -1 else None
        if param.type_descriptor.annotation in (str, bool, list[str]):
            return value
        param._runtime_param = None
        return param.get_runtime_param().coerce(value, param=param, ctx=ctx)


def _command() -> Any:
    """Typer checks even text with pydantic, whose import would double every command's start-up time.

    If a later typer drops these attributes, this does nothing and the commands are only slower.
    """
    group: Any = typer.main.get_command(app)
    for command in group.commands.values():
        for parameter in command.params:
            if hasattr(parameter, "type_descriptor") and hasattr(parameter, "get_runtime_param"):
                parameter._runtime_param = _AsTyped()
    # Left as None, --help would be checked too.
    for command in (group, *group.commands.values()):
        command.context_settings["default_map"] = {"help": False}
    return group


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    # All that follows -- is the user's command, and none of the parser's business.
    arguments = sys.argv[1:]
    cut = arguments.index("--") if "--" in arguments and arguments[0] in ("run", "search", "probe") else None
    command = None if cut is None else arguments[cut + 1 :]
    try:
        _command()(arguments[:cut], prog_name="isorun", obj=command)
    except IsorunError as error:
        print(f"isorun: {plain(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        about = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        print(plain(f"isorun: {about}{error.strerror or error}."), file=sys.stderr)
        sys.exit(1)
