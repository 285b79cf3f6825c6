"""The verbs that train: run, search, resume and replay."""

from __future__ import annotations

import os
import sys
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from isorun.cli import flags
from isorun.cli.flags import with_options
from isorun.core.text import format_params, format_value, one_line, plain, plural

if TYPE_CHECKING:
    from isorun.config.request import RunRequest
    from isorun.results.result import RunResult

_NewName = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="The run's name. An existing one is resumed.")
]
_AllowChanges = Annotated[
    bool, typer.Option("--allow-changes", help="Resume although the code, data or parameters have changed.")
]
_RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Run failed jobs again.")]
_Folds = Annotated[
    list[int] | None, typer.Option("--fold", metavar="K", help="Train only this fold for now. Repeatable.")
]
_Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="T", help="A label to find the run by.")]
_Queue = Annotated[bool, typer.Option("--queue", help="Return at once, and train in turn in the background.")]
_OnFinish = Annotated[
    str | None,
    typer.Option("--on-finish", metavar="CMD", help="Run this at the end, with the run's JSON as input."),
]
_MAX_PREVIEW = 30


def register(app: typer.Typer) -> None:
    app.command("run", help="Train a model, or a grid of them, on folds.")(_starter("run"))
    app.command("search", help="Search for the best parameters, with cross-validation.")(_starter("search"))
    app.command()(resume)
    app.command()(replay)


def _starter(mode: str) -> Any:
    """Build the verb `run` or `search`, which differ only in their flags."""

    @with_options(mode)
    def start(
        context: typer.Context,
        worker: flags.Worker = None,
        param: flags.ParamFlags = None,
        name: _NewName = None,
        store: flags.StoreFlag = None,
        allow_changes: _AllowChanges = False,
        retry_failed: _RetryFailed = False,
        fold: _Folds = None,
        tag: _Tags = None,
        note: flags.Note = None,
        queue: _Queue = False,
        on_finish: _OnFinish = None,
        json: flags.JsonFlag = False,
        quiet: flags.Quiet = False,
        dry_run: flags.DryRun = False,
        **keywords: Any,
    ) -> None:
        from isorun.config.request import gather

        table = {
            **_as_typed(keywords),
            "worker": worker,
            "command": context.obj or None,
            "name": name,
            "store": store,
        }
        request = gather(mode, table, param)
        request.allow_changes, request.retry_failed = allow_changes, retry_failed
        request = replace(request, only_folds=fold or [], tags=tag or [], note=note, on_finish=on_finish)
        _execute(request, json, quiet, dry_run, queue)

    return start


@with_options("resume")
def resume(
    name: flags.Name,
    store: flags.StoreFlag = None,
    stored_code: Annotated[
        bool,
        typer.Option("--stored-code", help="Finish with the run's own code, although it has been edited."),
    ] = False,
    allow_changes: _AllowChanges = False,
    retry_failed: _RetryFailed = False,
    fold: _Folds = None,
    tag: _Tags = None,
    note: flags.Note = None,
    queue: _Queue = False,
    on_finish: _OnFinish = None,
    json: flags.JsonFlag = False,
    quiet: flags.Quiet = False,
    dry_run: flags.DryRun = False,
    **keywords: Any,
) -> None:
    """Carry a run on, from its stored settings."""
    from isorun.config.options import parse_options
    from isorun.config.request import RunRequest
    from isorun.store.folders import Store

    Store(store).existing(name)
    request = RunRequest(
        parse_options(_as_typed(keywords), os.getcwd()),
        name,
        store,
        allow_changes,
        retry_failed,
        stored_code=stored_code,
    )
    request = replace(request, only_folds=fold or [], tags=tag or [], note=note, on_finish=on_finish)
    _execute(request, json, quiet, dry_run, queue)


def _as_typed(keywords: dict[str, Any]) -> dict[str, Any]:
    """Put --maximize and --minimize in the order in which they were typed, which the parser does not keep."""
    typed = [word.partition("=")[0][2:] for word in sys.argv if word.startswith(("--maximize", "--minimize"))]
    return {name: keywords[name] for name in typed if name in keywords} | keywords


def _execute(request: RunRequest, json: bool, quiet: bool, dry_run: bool, queue: bool) -> None:
    if dry_run:
        _preview(request, json)
        return
    if queue:
        _enqueue(request, json, quiet)
        return
    from isorun.core.records import RunStatus
    from isorun.display import choice
    from isorun.launch.templates import Templates
    from isorun.runs import on_finish
    from isorun.runs.open import open_run, supervise
    from isorun.supervisor.interrupts import Interrupts
    from isorun.trained.after_training import keep_answers

    # Until the run is open, which may mean hashing much data, a signal simply ends the process.
    with (
        choice.for_terminal(quiet) as observer,
        on_finish.afterwards(request.on_finish, observer) as ended,
        open_run(request, observer) as run,
        Interrupts().from_signals() as interrupts,
        closing(Templates()) as templates,
    ):
        ended.append(run.folder)
        [result] = supervise([run], observer, interrupts, templates)
        keep_answers(result, interrupts, templates)
    report(result, json, quiet)
    if interrupts.count and result.status is not RunStatus.COMPLETE:
        raise typer.Exit(interrupts.exit_code)
    raise typer.Exit(0 if result.ok else 1)


def report(result: RunResult, json: bool, quiet: bool) -> None:
    from isorun.display import summary
    from isorun.results.leaderboard import unmet_note

    if json:
        flags.print_json(result.to_dict())
    elif not quiet:
        print(("\n" if sys.stdout.isatty() else "") + summary.summary(result))
    if (json or quiet) and not result.ok:
        print(
            "\n".join([summary.headline(result), *unmet_note(result), *summary.problems(result)]),
            file=sys.stderr,
        )


def _enqueue(request: RunRequest, json: bool, quiet: bool) -> None:
    from isorun.display.summary import command_for
    from isorun.queueing.commands import enqueue

    result = enqueue(request)
    if json:
        flags.print_json(result.to_dict())
    elif not quiet:
        print(plain(f"Queued {result.name}. To wait for it: {command_for(result, 'wait')}"))


def _preview(request: RunRequest, json: bool) -> None:
    from isorun.config.params import describe
    from isorun.runs.dry_run import preview

    plan = preview(request)
    if json:
        flags.print_json(plan)
        return
    jobs = plural(plan["jobs"], "job") if plan["jobs"] else "as many jobs as time allows"
    jobs = f"up to {jobs}" if plan["jobs"] and plan["space"] else jobs
    verb = f"resume {plan['name']} ({plan['jobs_done']:,} done):" if plan["resumes"] else "start"
    lines = [f"Would {verb} {jobs}, in {plan['store']}"]
    for key in ("worker", "command", "data", "folds", "repeats", "jobs_at_once", "threads", "start"):
        lines += [f"  {key.replace('_', ' ')}: {format_value(plan[key])}"] if plan[key] is not None else []
    for name, values in (plan["space"] or {}).items():
        lines.append(f"  parameter {name}: {one_line(describe(values))}")
    for number, trial in enumerate(plan["trials"][:_MAX_PREVIEW]):
        lines.append(f"  trial {number}: {format_params(trial['params']) or 'no parameters'}")
    if len(plan["trials"]) > _MAX_PREVIEW:
        lines.append(f"  and {plural(len(plan['trials']) - _MAX_PREVIEW, 'more trial')}")
    print(plain("\n".join(lines)))


def replay(
    name: flags.Name,
    trial: flags.TrialFlag = None,
    fold: flags.FoldFlag = None,
    pdb: Annotated[bool, typer.Option("--pdb", help="Open the debugger on an exception.")] = False,
    current_code: Annotated[
        bool, typer.Option("--current-code", help="Run the project's files, and not the run's stored code.")
    ] = False,
    store: flags.StoreFlag = None,
) -> None:
    """Run one job again in the foreground, in a scratch folder. Default: the first that failed."""
    from isorun.runs.replay import prepare
    from isorun.store.folders import Store

    job = prepare(Store(store).existing(name), trial, fold, pdb, current_code)
    changed = f" Changed since the run: {', '.join(job.changed)}." if job.changed else ""
    if job.edited:
        changed += f" This is without your edits to {', '.join(job.edited[:5])}: see --current-code."
    print(plain(f"Replaying {job.label} in {job.dir}.{changed}"), file=sys.stderr, flush=True)
    os.execve(job.command[0], job.command, job.environment)
