"""The verb `diff`."""

from __future__ import annotations

from typing import Annotated

import typer

from isorun.cli import flags
from isorun.core.text import plain


def register(app: typer.Typer) -> None:
    app.command()(diff)


def diff(
    name: Annotated[str, typer.Argument(metavar="RUN", help="A run, or RUN:N for one of its trials.")],
    other: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Default: today's files.")] = None,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
) -> None:
    """Show how a run's code, files, parameters and libraries differ from another's, or from today's."""
    from isorun.runs import diff as differ

    document = differ.diff(name, other, store)
    if json:
        flags.print_json(document)
    else:
        print(plain(differ.as_text(document)))
