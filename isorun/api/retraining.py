"""`isorun.retrain`, `models`, `accept`, `promote`, `rollback` and `pin`: retraining's verbs as functions."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Unpack

from isorun.api.keywords import MachineOptions, PathLike
from isorun.config.options import OPTIONS, names_for, parse_options
from isorun.config.publishing import read_publishing
from isorun.core.spelling import in_python_terms
from isorun.errors import UsageError
from isorun.retraining import command, status
from isorun.retraining import rollback as by_hand

if TYPE_CHECKING:
    from isorun.retraining.task import ModelTask

Document = dict[str, Any]


class Decisions(dict[str, Any]):
    """The document that `--json` prints, with the exit code that the command would have."""

    exit_code = 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def models(self) -> list[Document]:
        return list(self["models"])

    def to_dict(self) -> Document:
        return dict(self)


def _decisions(document: Document, exit_code: int = 0) -> Decisions:
    made = Decisions(document)
    made.exit_code = exit_code
    return made


def retrain(
    file: PathLike,
    *more_files: PathLike,
    force: bool = False,
    dry_run: bool = False,
    store: PathLike | None = None,
    quiet: bool = False,
    **options: Unpack[MachineOptions],
) -> Decisions:
    """Train each model whose inputs have changed, and publish it if it passes its checks and its gate.

        result = isorun.retrain("nightly.toml")
        print(result.ok, result.models[0]["decision"])

    Args:
        file: A TOML file, as `isorun init nightly` writes. Several files share the machine.
        force: Train although nothing has changed. The checks still apply.
        dry_run: Only say what would happen.
        store: The folder that holds the runs. The default lies beside the file.
        quiet: Show no progress.
        options: The machine and limit options, as in jobs=2 or timeout="1h". They win over the file.

    A rejected or failed model raises nothing, so check `ok`. If every file is wrong, `UsageError` is raised.
    """

    def train(tasks: Iterator[ModelTask]) -> None:
        from isorun.api import session
        from isorun.display import embedded
        from isorun.retraining.pipeline import train_and_decide

        with embedded.for_host(quiet) as observer:
            session.interruptibly(lambda stop: train_and_decide(tasks, observer, stop, session.templates()))

    with in_python_terms():
        for name in (name for name in options if name in OPTIONS and name not in names_for("retrain")):
            raise UsageError(f"retrain takes {name} from its file. Write it there.")
        files, flags = list(map(os.fsdecode, (file, *more_files))), parse_options(options, os.getcwd())
        request = command.RetrainRequest(files, flags, os.fsdecode(store) if store else None, force)
        if dry_run:
            return _decisions({"models": command.preview(request)})
    outcome = command.retrain(request, train)
    if outcome.exit_code == UsageError.exit_code:
        raise UsageError(outcome.to_dict()["models"][0]["reason"])
    return _decisions(outcome.to_dict(), outcome.exit_code)


def models(*files: PathLike, member: str | None = None, store: PathLike | None = None) -> Decisions:
    """Return each model's live version, history and alarms. `ok` is false while anything needs a person.

    Without files, the models are those that have been retrained in the store.
    """
    found = status.overview(list(map(os.fsdecode, files)), member, os.fsdecode(store) if store else None)
    return _decisions(found._asdict(), 3 * any(each["alarms"] for each in (*found.models, *found.fleets)))


def accept(file: PathLike, member: str | None = None) -> Decisions:
    """End a model's alarms, or those of a whole fleet. Data that failed a check becomes the new normal."""
    return _decisions({"models": by_hand.carry_out("accept", read_publishing(os.fsdecode(file)), member)})


def promote(file: PathLike, version: int | None = None, member: str | None = None) -> Decisions:
    """Publish the held candidate, or that version, and end the hold that a rollback began."""
    return _decisions(
        {"models": by_hand.carry_out("promote", read_publishing(os.fsdecode(file)), member, version)}
    )


def rollback(file: PathLike, to: int | None = None, member: str | None = None) -> Decisions:
    """Return to the previous version, or to that one, and hold later candidates until `promote`."""
    return _decisions(
        {"models": by_hand.carry_out("rollback", read_publishing(os.fsdecode(file)), member, to)}
    )


def pin(file: PathLike, version: int, member: str | None = None, remove: bool = False) -> list[int]:
    """Protect a version from retention or, with `remove`, end that. Return the pinned versions."""
    return by_hand.pin(by_hand.chosen(read_publishing(os.fsdecode(file)), member), version, remove)
