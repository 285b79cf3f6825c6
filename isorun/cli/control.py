"""The verbs that act on a run from another shell: stop, wait, queue and tag."""

from __future__ import annotations

from typing import Annotated

import typer

from isorun.cli import flags
from isorun.core.text import plain


def register(app: typer.Typer) -> None:
    for verb in (stop, wait, queue, tag):
        app.command()(verb)


def stop(
    name: Annotated[
        str, typer.Argument(metavar="RUN", help="A run, or RUN:N for one trial.", show_default=False)
    ],
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
) -> None:
    """Stop a run, which can be resumed; or end one trial as pruned, while the rest go on."""
    from isorun.display import summary
    from isorun.queueing import commands
    from isorun.store.folders import Store

    result = commands.stop(name, Store(store))
    if json:
        flags.print_json(result.to_dict())
    elif name != result.name:
        print(plain(f"{name}: {result.trial(int(name.rpartition(':')[2])).status}"))
    else:
        print("\n".join([summary.headline(result), *summary.problems(result)]))


def wait(
    name: flags.Name, store: flags.StoreFlag = None, json: flags.JsonFlag = False, quiet: flags.Quiet = False
) -> None:
    """Wait for a queued or running run, and exit as it would have."""
    from isorun.cli.run import report
    from isorun.queueing import commands
    from isorun.store.folders import Store

    result = commands.wait(name, Store(store))
    report(result, json, quiet)
    if not result.ok:
        raise typer.Exit(result.header.exit_code or (143 if result.status == "interrupted" else 1))


def queue(
    start: Annotated[
        bool, typer.Option("--start", help="Carry on with the queue, as after a reboot.")
    ] = False,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
) -> None:
    """List the queued runs, in order."""
    from isorun.display.table import aligned
    from isorun.queueing import commands
    from isorun.store.folders import Store

    found = commands.listed(Store(store), start)
    if json:
        flags.print_json({"queue": found})
        return
    print(
        "\n".join(aligned([["name", "state"], *([*each.values()] for each in found)]))
        if found
        else "The queue is empty."
    )
    if any(each["state"] == "stalled" for each in found):
        print("A stalled run has lost its process, as after a reboot. To carry on: isorun queue --start")


def tag(
    name: flags.Name,
    tags: Annotated[list[str] | None, typer.Argument(metavar="[TAG]...", show_default=False)] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take these tags off.")] = False,
    note: flags.Note = None,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
) -> None:
    """Give a run tags or a note, also while it goes on."""
    from isorun.store import labels
    from isorun.store.folders import Store

    given = tags or []
    found = labels.change(Store(store).existing(name), [] if remove else given, given if remove else [], note)
    if json:
        flags.print_json({"name": name, "tags": found.tags, "note": found.note})
    else:
        print(
            plain(f"{name}: {', '.join(found.tags) or 'no tags'}" + (f"\n{found.note}" if found.note else ""))
        )
