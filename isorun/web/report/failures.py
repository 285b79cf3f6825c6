"""The page's list of failures: each cause once, with its trials, their parameters and the end of one log."""

from __future__ import annotations

from typing import Any, NamedTuple

from isorun.core.records import Outcome, Status
from isorun.core.text import format_value, one_line, plain
from isorun.results import failures as causes
from isorun.results.failures import Case
from isorun.results.rerun_command import quoted, store_flag
from isorun.results.result import RunResult, TrialResult
from isorun.web.report.log_text import read_log

MAX_CAUSES = 50
_TAIL_BYTES = 16 << 10
_TAIL_LINES = 30
_MAX_VALUES = 4
_NO_FAULT = (None, Outcome.SUCCEEDED, Outcome.PRUNED, Outcome.INTERRUPTED)


class Failure(NamedTuple):
    first: Case
    # One attempt of each job that had this cause.
    jobs: list[Case]
    trials: list[TrialResult]
    # The values that the run's varied parameters had in those trials.
    params: str
    # True if the jobs failed for good, and False if they were retried.
    final: bool
    replay: str
    log: str
    tail: str
    # Empty where the log's tail already shows it.
    stack: str


def failures(result: RunResult, cases: list[Case], varied: list[str]) -> tuple[list[Failure], int]:
    """The causes to show, the final ones first, and the number that are left out."""
    faults = [case for case in cases if case.attempt.outcome not in _NO_FAULT]
    groups = [
        *sorted(causes.by_cause(filter(_is_final, faults)), key=len, reverse=True),
        *causes.by_cause(case for case in faults if not _is_final(case)),
    ]
    shown = [_describe(result, group, varied) for group in groups[:MAX_CAUSES]]
    return shown, len(groups) - len(shown)


def _is_final(case: Case) -> bool:
    """A job that fails once its trial is over counts as pruned, and has no retry either."""
    return causes.is_final(case) or (
        case.job.status is Status.PRUNED and case.attempt is case.job.attempts[-1]
    )


def _describe(result: RunResult, group: list[Case], varied: list[str]) -> Failure:
    first = group[0]
    log = first.job.log(first.attempt.number)
    text = read_log(log, result.dir, _TAIL_BYTES)
    tail = "\n".join(text.lines[-_TAIL_LINES:]).strip("\n") if text else ""
    stack = plain(first.attempt.stack or "").strip()[-_TAIL_BYTES:]
    trials = [result.trials[number] for number in dict.fromkeys(case.trial for case in group)]
    values = {
        name: [trial.params[name] for trial in trials if name in trial.params]
        for name in varied or trials[0].params
    }
    return Failure(
        first,
        jobs=list({case.label: case for case in group}.values()),
        trials=trials,
        params=one_line(" ".join(f"{name}={_span(found)}" for name, found in values.items() if found), 600),
        final=_is_final(first),
        replay=_replay_command(result, first),
        log=str(log.relative_to(result.dir)),
        tail=tail,
        stack="" if stack in tail else stack,
    )


def _span(values: list[Any]) -> str:
    """A few values as a list, and many numbers as a range."""
    numeric = all(isinstance(value, int | float) for value in values)
    texts = list(dict.fromkeys(map(format_value, sorted(values) if numeric else values)))
    if len(texts) <= _MAX_VALUES:
        return ",".join(texts)
    return f"{texts[0]}..{texts[-1]}" if numeric else ",".join([*texts[:_MAX_VALUES], "…"])


def _replay_command(result: RunResult, case: Case) -> str:
    words = ["isorun", "replay", result.name, "--trial", str(case.trial)]
    words += [] if case.job.fold is None else ["--fold", str(case.job.fold)]
    words += ["--pdb"] if case.attempt.outcome is Outcome.EXCEPTION else []
    return " ".join(map(quoted, [*words, *store_flag(result)]))
