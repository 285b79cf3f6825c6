"""Flags that several verbs share."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from isorun.config import options

Name = Annotated[str, typer.Argument(metavar="NAME", help="The run's name.", show_default=False)]
StoreFlag = Annotated[
    str | None,
    typer.Option("--store", metavar="DIR", help="Where runs live. Default: $ISORUN_STORE or ./isorun-runs."),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print nothing unless something fails.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")]
TrialFlag = Annotated[int | None, typer.Option("--trial", metavar="N", help="This trial, from 0.")]
FoldFlag = Annotated[int | None, typer.Option("--fold", metavar="K", help="This fold, from 0.")]
Note = Annotated[str | None, typer.Option("--note", metavar="TEXT", help="A note to keep with the run.")]
Worker = Annotated[
    str | None,
    typer.Argument(
        metavar="WORKER",
        help="file.py, file.py:function, package.module:function, tabular, image or a .toml file.",
        show_default=False,
    ),
]
ParamFlags = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="NAME=V", help="A parameter; a,b,c gives several values."),
]

_Verb = TypeVar("_Verb", bound=Callable[..., None])


def with_options(verb_name: str) -> Callable[[_Verb], _Verb]:
    """Give a verb its flags from the table of options. They arrive, unparsed, in its `**keywords`."""

    def decorate(verb: _Verb) -> _Verb:
        signature = inspect.signature(verb, eval_str=True)
        parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters += [_parameter(options.OPTIONS[name]) for name in options.names_for(verb_name)]
        verb.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        verb.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return verb

    return decorate


def _parameter(option: options.Option) -> inspect.Parameter:
    kind: Any = (
        bool | None if option.parse is options.flag else list[str] | None if option.many else str | None
    )
    details = typer.Option(option.flag, metavar=option.metavar or None, help=option.help, show_default=False)
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, details]
    )


def print_json(document: Any) -> None:
    import json

    print(json.dumps(document, allow_nan=False))
