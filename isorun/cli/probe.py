"""The verb probe."""

from __future__ import annotations

import sys
from typing import Annotated, Any

import typer

from isorun.cli import flags
from isorun.cli.flags import with_options

_MaxBatchSize = Annotated[
    int, typer.Option("--max-batch-size", metavar="N", min=1, max=2**31, help="Try no larger batch.")
]


def register(app: typer.Typer) -> None:
    app.command()(probe)


@with_options("probe")
def probe(
    context: typer.Context,
    worker: flags.Worker = None,
    param: flags.ParamFlags = None,
    max_batch_size: _MaxBatchSize = 65536,
    store: Annotated[
        str | None, typer.Option("--store", hidden=True, help="Unused: nothing is kept.")
    ] = None,
    json: flags.JsonFlag = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no progress.")] = False,
    **keywords: Any,
) -> None:
    """Measure peak memory, the largest batch size that fits, and how many jobs fit at once."""
    from isorun.config.request import gather
    from isorun.diagnose import text
    from isorun.diagnose.probe import probe as measure
    from isorun.display import choice
    from isorun.supervisor.interrupts import Interrupts

    request = gather("run", {**keywords, "worker": worker, "command": context.obj or None}, param)
    with choice.for_terminal(quiet) as display, Interrupts().from_signals() as interrupts:
        display.note("Probing with short trials, one at a time.")
        found = measure(request, max_batch_size, text.ProbeProgress(display), interrupts)
    if interrupts.count:
        raise typer.Exit(interrupts.exit_code)
    if json:
        flags.print_json(found)
    else:
        print(("\n" if sys.stdout.isatty() else "") + text.findings(found))
    raise typer.Exit(0 if any(trial["fits"] for trial in found["trials"]) else 1)
