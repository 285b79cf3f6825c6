"""The verb list."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from isorun.cli import flags
from isorun.core.text import one_line, plain, plural

if TYPE_CHECKING:
    from isorun.results.result import RunResult


def register(app: typer.Typer) -> None:
    app.command("list")(list_runs)


def list_runs(
    tag: Annotated[
        list[str] | None, typer.Option("--tag", metavar="T", help="Only runs with this tag.")
    ] = None,
    worker: Annotated[
        str | None,
        typer.Option("--worker", metavar="TEXT", help="Only runs whose worker or command has this."),
    ] = None,
    note: Annotated[
        str | None, typer.Option("--note", metavar="TEXT", help="Only runs whose note has this.")
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME=V", help="Only runs that tried this value."),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List the runs of nightly retraining too.")
    ] = False,
    store: flags.StoreFlag = None,
    json: flags.JsonFlag = False,
) -> None:
    """List the runs in the store, oldest first."""
    from isorun.config.params import from_flags
    from isorun.display.table import aligned
    from isorun.queueing import entries
    from isorun.results import listing
    from isorun.store.folders import Store

    place = Store(store)
    results, problems = listing.read_all(place)
    for problem in problems.values():
        print(plain(f"isorun: {problem}"), file=sys.stderr)
    found = listing.matching(results, tag or [], worker, note, from_flags(param or [], False))
    if json:
        flags.print_json({"runs": list(map(_entry, found))})
        return
    shown = [result for result in found if everything or not result.is_nightly]
    waiting = [entry.name for entry in entries.read_all(place) if entry.is_alive]
    rows = [["name", "status", "created", "trials", "jobs", "best", "worker", "params", "tags", "note"]]
    rows += [_row(*pair, waiting) for pair in zip(shown, listing.differences(shown), strict=True)]
    used = [column for column in range(len(rows[0])) if column < 6 or any(row[column] for row in rows[1:])]
    lines = aligned([[row[column] for column in used] for row in rows]) if shown else []
    if hidden := len(found) - len(shown):
        lines.append(f"({plural(hidden, 'run')} of nightly retraining: isorun list --all)")
    which = "such " if results else "readable " if place.names() else ""
    print("\n".join(lines) or plain(f"There are no {which}runs in {place.path}."))


def _entry(result: RunResult) -> dict[str, Any]:
    from isorun.results import listing

    jobs = [job for trial in result.trials for job in trial.jobs]
    return {
        "name": result.name,
        "dir": str(result.dir),
        "status": result.status,
        "created": result.created,
        "trials": len(result.trials),
        "jobs": len(jobs),
        "succeeded": sum(job.status == "succeeded" for job in jobs),
        "best": result.best.number if result.best else None,
        "worker": listing.worker_of(result),
        "params": listing.params_of(result),
        "tags": result.tags,
        "note": result.note,
        "nightly": result.is_nightly,
    }


def _row(result: RunResult, params: str, waiting: list[str]) -> list[str]:
    from isorun.display.summary import spread
    from isorun.results.listing import progress

    facts, best, status = _entry(result), result.best, str(result.status)
    if status == "queued":
        status += f" #{waiting.index(result.name) + 1}" if result.name in waiting else " (stalled)"
    metric = result.objective.metric if result.objective else next(iter(best.metrics if best else ()), "")
    return [
        result.name,
        status,
        time.strftime("%Y-%m-%d %H:%M", time.localtime(result.created)),
        str(facts["trials"]),
        "{}/{}".format(*progress(result)),
        f"{metric} {spread(best.metrics.get(metric))}" if best else "",
        one_line(facts["worker"], 30),
        one_line(params, 50),
        one_line(",".join(result.tags), 40),
        one_line(result.note or "", 40),
    ]
