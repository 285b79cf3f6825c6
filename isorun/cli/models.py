"""The verbs for a person who looks after retrained models: models, accept, promote, rollback and pin."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from isorun.cli import flags
from isorun.errors import StoreError

_File = Annotated[str, typer.Argument(metavar="FILE", help="The model's TOML file.", show_default=False)]
_Member = Annotated[str | None, typer.Option("--member", metavar="VALUE", help="This model of a fleet.")]


def register(app: typer.Typer) -> None:
    for verb in (models, accept, promote, rollback, pin):
        app.command()(verb)


def models(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE...]", help="TOML files. Default: those that have runs in the store."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Print only the alarms, and exit with 3 if there are any.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="List every decision.")] = False,
    member: _Member = None,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
) -> None:
    """Show each model's live version, its alarms, and its decisions with their reasons."""
    from isorun.core.text import plural
    from isorun.retraining import status, text

    found = status.overview(files or [], member, store)
    alarms = [line for each in (*found.fleets, *found.models) for line in text.alarms(each)]
    for each in (*found.fleets, *found.models):
        if each["error"] and not (check or each["member"]):
            raise StoreError(each["error"])
    if json:
        flags.print_json(found._asdict())
    elif check and (alarms or not quiet):
        print("\n".join(alarms) or f"Nothing needs a person: {plural(len(found.models), 'model')} in order.")
    elif not check:
        in_full = [model for model in found.models if model["member"] is None or member or everything]
        parts = [text.history(model, everything) for model in in_full]
        for fleet in [] if member else found.fleets:
            parts.append(
                text.members(fleet, [model for model in found.models if model["file"] == fleet["file"]])
            )
        print("\n\n".join(map("\n".join, parts)))
    raise typer.Exit(3 if check and alarms else 0)


def accept(
    file: _File, member: _Member = None, json: flags.JsonFlag = False, quiet: flags.Quiet = False
) -> None:
    """End the alarms of a model or a fleet. Data that failed a check becomes the new normal."""
    _by_hand("accept", file, member, None, json, quiet)


def promote(
    file: _File,
    version: Annotated[
        int | None, typer.Argument(metavar="VERSION", help="A version on disk. Default: the held candidate.")
    ] = None,
    member: _Member = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
) -> None:
    """Publish the held candidate, and end the hold that a rollback began."""
    _by_hand("promote", file, member, version, json, quiet)


def rollback(
    file: _File,
    to: Annotated[int | None, typer.Option("--to", metavar="VERSION", help="This version on disk.")] = None,
    member: _Member = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
) -> None:
    """Return to the previous version, and hold later candidates until promote."""
    _by_hand("rollback", file, member, to, json, quiet)


def pin(
    file: _File,
    version: Annotated[int, typer.Argument(metavar="VERSION", help="A version on disk.", show_default=False)],
    remove: Annotated[bool, typer.Option("--remove", help="Let retention remove it again.")] = False,
    member: _Member = None,
    json: flags.JsonFlag = False,
) -> None:
    """Keep a version on disk, however old it gets."""
    from isorun.config.publishing import read_publishing
    from isorun.core.text import one_line
    from isorun.retraining import rollback as by_hand

    model = by_hand.chosen(read_publishing(file), member)
    pinned = by_hand.pin(model, version, remove)
    if json:
        flags.print_json({"name": model.name, "pinned": pinned})
    else:
        print(f"{one_line(model.name)}: pinned versions: {', '.join(map(str, pinned)) or 'none'}.")


def _by_hand(verb: str, file: str, member: str | None, version: int | None, json: bool, quiet: bool) -> None:
    from isorun.config.publishing import read_publishing
    from isorun.retraining.rollback import carry_out
    from isorun.retraining.text import decision

    done = carry_out(verb, read_publishing(file), member, version)
    if json:
        flags.print_json({"models": done})
    for model in done:
        if not (json or quiet):
            print("\n".join(decision(model)))
        elif model["warnings"]:
            print("\n".join(decision(model)), file=sys.stderr)
