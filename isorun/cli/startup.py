"""Builds the command-line parser without the work that would dominate a short command's time."""

from __future__ import annotations

import copy
import inspect
from functools import partial
from typing import Any, get_type_hints

import typer

_TEXT = (str, str | None, list[str], list[str] | None)


def build_command(app: typer.Typer, arguments: list[str]) -> Any:
    """The parser for these arguments. If they name a verb, the other verbs are not built."""
    named = [verb for verb in app.registered_commands if [_name(verb)] == arguments[:1]]
    app = copy.copy(app)
    # The list of verbs in --help comes from a table, and needs none of their parsers.
    needs_none = arguments in ([], ["--help"], ["-h"], ["--version"])
    app.registered_commands = [] if needs_none else named or app.registered_commands
    group: Any = typer.main.get_command(app)
    for command in (group, *group.commands.values()):
        # Left as None, --help would go through typer's conversion too.
        command.context_settings["default_map"] = {"help": False}
    for command in group.commands.values() if named else ():
        # From Python 3.14, typer's wrapper no longer has the annotations that `with_options` gave the verb.
        hints = get_type_hints(inspect.unwrap(command.callback))
        for parameter in command.params:
            parameter.process_value = partial(_process_value, parameter, hints[parameter.name] in _TEXT)
    return group


def _name(verb: Any) -> str:
    return str(verb.name or verb.callback.__name__)


def _process_value(parameter: Any, is_text: bool, context: Any, value: Any) -> Any:
    """Pass on text and absent options as they are, and let typer convert the rest.

    Typer 0.29 imports pydantic to convert even these, which doubles the time of a retrain that skips, and it
    has no setting against that. A test fails if pydantic is imported after all.
    """
    if parameter.callback is None:
        if value is None and not parameter.required:
            return () if parameter.multiple or parameter.nargs == -1 else None
        if value is True or (value and is_text):
            return value
    return type(parameter).process_value(parameter, context, value)
