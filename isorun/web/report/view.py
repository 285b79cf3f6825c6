"""Everything that a run's page shows. The report and `isorun ui` both draw from it."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from isorun.core.records import OUT_OF_MEMORY, RunStatus, Status
from isorun.core.text import format_metrics, format_params, one_line, plain, plural
from isorun.core.units import format_duration
from isorun.export.curves import Curves
from isorun.results import derived, leaderboard
from isorun.results import failures as causes
from isorun.results.result import RunResult
from isorun.web.report import curves, failures, parameters, timeline
from isorun.web.report.leaderboard import leaderboard_table

# [seconds, bytes] samples, by trial, fold and attempt.
Memory = dict[tuple[int, int | None, int], list[list[float]]]

# Points on all the memory lines together. The ten leading trials are exempt.
_MEMORY_POINTS = 60_000
_UNTHINNED = 10
_BACKDROP_CURVES = 50
_MAX_AXES = 24
_MAX_SHARES = 10
_MIB = 1 << 20


def kind_of(result: RunResult) -> str:
    settings = result.settings
    if settings.ensemble or settings.refit:
        return "Ensemble" if settings.ensemble else "Refit"
    return "Search" if settings.mode == "search" else "Grid" if len(result.trials) > 1 else "Run"


def start_of(result: RunResult) -> float:
    """When the first job started, which is long after a queued run was made. Until then, when it was made."""
    starts = (each.started for trial in result.trials for job in trial.jobs for each in job.attempts)
    return min((start for start in starts if start and start >= result.created), default=result.created)


def standing(result: RunResult) -> tuple[list[str], str]:
    """The labels of a run's status, and their colour. To have ended is not always to have done well."""
    statuses = {trial.status for trial in result.trials}
    if result.status not in (RunStatus.COMPLETE, RunStatus.PARTIAL) or result.ok:
        return [result.status.value], result.status.value
    if statuses == {Status.FAILED}:
        return ["failed"], "failed"
    return [result.status.value, "with failures" if Status.FAILED in statuses else "no best trial"], "flag"


class RunView:
    """The page opens on the trial `chosen`, or else on the best one."""

    def __init__(self, result: RunResult, chosen: int | None = None) -> None:
        result = result.masked()
        self.result, self.settings = result, result.settings
        self.board = leaderboard.Leaderboard(result)
        # An ensemble trains nothing, so its attempts are only placeholders.
        self.cases = [] if result.ensemble else causes.cases(result)
        self.timeline = timeline.lay_out(self.cases)
        self.axes = parameters.axes([trial.params for trial in result.trials], self.settings.params)
        # The trials whose curves are drawn behind the chosen one's.
        self.leaders = [row.trial.number for row in self.board.rows[:_BACKDROP_CURVES]]
        self.chosen = self.leaders[0] if chosen is None and self.leaders else chosen

    def context(self, rows: int | None = None) -> dict[str, Any]:
        """The variables of run.html.j2. Its `data` includes `every_trial`, unless `rows` limits the table."""
        result, board, settings = self.result, self.board, self.settings
        varied = [axis.name for axis in self.axes]
        best = result.best.params if result.best else {}
        shown, hidden = failures.failures(result, self.cases, varied)
        notes = leaderboard.notes(result, "--maximize or --minimize")
        # These say what the scores mean, so they stand above them.
        remarks = list(dict.fromkeys([*map(plain, result.outdated), *derived.remarks(result)]))
        attempts = [case.attempt for case in self.cases]
        peak = max((attempt.peak_memory or 0 for attempt in attempts), default=0)
        data = {
            "name": result.name,
            "created": result.created,
            "points": self._points(),
            "metric": board.metric and one_line(board.metric),
            "maximize": result.objective and result.objective.maximize,
            "best": result.best and result.best.number,
            "chosen": self.chosen,
            "leaders": self.leaders,
            "folds": settings.folds and len(settings.fold_numbers),
            "cap": (settings.max_memory or 0) / _MIB,
            "peak": peak / _MIB,
            "count": len(result.trials),
            "front": self._front(),
            "slots": [one_line(slot) for slot in self.timeline.slots],
            "pauses": [{"at": at, "text": format_duration(length)} for at, length in self.timeline.pauses],
            "length": self.timeline.length,
        }
        data |= self.every_trial() if rows is None else {"table": leaderboard_table(board, varied, rows)}
        return {
            "result": result,
            "settings": settings,
            "kind": kind_of(result),
            "standing": standing(result),
            "started": start_of(result),
            "best_score": next(
                (row.score_text(board.metric or "") for row in board.rows if row.trial is result.best), ""
            ),
            "board": board,
            "timeline": self.timeline,
            "axes": self.axes,
            "charted_axes": self.axes[:_MAX_AXES],
            "counts": Counter(trial.status.value for trial in result.trials),
            "job_counts": Counter(job.status.value for trial in result.trials for job in trial.jobs),
            "varied": {name: best[name] for name in varied if name in best},
            "verdict": leaderboard.close_call(result),
            "has_importance": len(varied) > 1 and len(self.judged()) >= parameters.MIN_TRIALS,
            "peak": peak,
            "ooms": sum(attempt.outcome in OUT_OF_MEMORY for attempt in attempts),
            "leaks": sum(bool(_leak(attempt.warnings)) for attempt in attempts if attempt.warnings),
            "failures": shown,
            "more_failures": hidden,
            "warnings": causes.warnings(result),
            "remarks": remarks,
            "notes": [note for note in notes if note not in remarks],
            "data": data,
        }

    def every_trial(self) -> dict[str, Any]:
        """The whole leaderboard, each trial's parameters and reason in words, and the parameters' axes."""
        return {
            "created": self.result.created,
            "table": leaderboard_table(self.board, [axis.name for axis in self.axes]),
            "labels": [(format_params(t.params, 600), one_line(t.reason or "")) for t in self.result.trials],
            "axes": [vars(axis) for axis in self.axes[:_MAX_AXES]],
        }

    def judged(self) -> dict[int, float]:
        """The scores of complete trials and the estimates of pruned ones. Failed trials rank below all."""
        objective = self.result.objective
        worst = -math.inf if objective and objective.maximize else math.inf
        failed = {trial.number: worst for trial in self.result.trials if trial.status is Status.FAILED}
        return self.board.scores | self.board.estimates | failed

    def importance(self) -> dict[str, Any]:
        """This fits a model, and takes a second or so."""
        judged = self.judged()
        shares = parameters.importance(self.axes, judged)
        note = f"How much each decides a trial's rank, judged from {plural(len(judged), 'trial')}."
        if failed := sum(map(math.isinf, judged.values())):
            note += f" The {failed:,} that failed {'rank' if failed > 1 else 'ranks'} last."
        note += " So few give only a rough guide." if len(judged) < 5 * len(shares) else ""
        listed = list(shares.items())[:_MAX_SHARES]
        return {"shares": listed, "note": note if shares else "These trials cannot tell."}

    def curves(self, reported: Curves, chosen: int | None, points: int) -> dict[str, Any]:
        """The metrics' names, and for each trial the lines of each metric, thinned to about `points`."""
        metrics = curves.metric_names(reported, self.board.metric)[: curves.MAX_METRICS]
        count = sum(len(trial.get(name, ())) for trial in reported.values() for name in metrics)
        whole = {chosen, *self.leaders[:_UNTHINNED]}

        def lines(number: int, name: str) -> list[dict[str, Any]]:
            limit = curves.MAX_POINTS if number in whole else curves.points_each(points, count)
            folds = sorted(reported[number].get(name, {}).items())
            return [{"fold": fold, **curves.thinned(curve, limit)} for fold, curve in folds]

        return {
            "metrics": [one_line(name) for name in metrics],
            "curves": {number: [lines(number, name) for name in metrics] for number in reported},
        }

    def attempts(self, memory: Memory, trial: int | None = None) -> list[dict[str, Any]]:
        """Every attempt, or one trial's, with its place on the timeline and its memory samples."""
        whole = {self.chosen, trial, *self.leaders[:_UNTHINNED]}
        thinned = curves.points_each(_MEMORY_POINTS, len(memory))
        found = []
        for span in self.timeline.spans:
            number, job, attempt = span.case
            if trial in (None, number):
                samples = memory.get((number, job.fold, attempt.number), [])
                kept = curves.peaks(samples, curves.MAX_POINTS if number in whole else thinned)
                found.append(_attempt(span, kept, scored=not self.result.refit))
        return found

    def _front(self) -> dict[str, Any] | None:
        """With several objectives, each complete trial's values, and the trials that none beats on all."""
        objectives = self.result.objectives.all
        if len(objectives) < 2:
            return None
        return {
            "metrics": [one_line(objective.metric) for objective in objectives],
            "maximize": [objective.maximize for objective in objectives],
            "trials": [row.trial.number for row in self.board.rows if row.on_front],
            "values": {
                row.trial.number: [row.trial.metrics[objective.metric].mean for objective in objectives]
                for row in self.board.rows
                if row.rank or row.unmet
            },
        }

    def _points(self) -> list[tuple[Any, ...]]:
        """For each trial: its status, place in the table, score, estimate, end, and whether it misses a
        requirement. That is all that the first chart needs, so even a large run's page comes with it.
        """
        ends: dict[int, float] = {}
        for span in self.timeline.spans:
            ends[span.case.trial] = max(ends.get(span.case.trial, 0), span.end)
        scores, estimates = self.board.scores, self.board.estimates
        points: list[tuple[Any, ...]] = [()] * len(self.result.trials)
        for place, row in enumerate(self.board.rows):
            number = row.trial.number
            estimate, ended = curves.short(estimates.get(number)), round(ends.get(number, 0), 3)
            points[number] = row.trial.status, place, scores.get(number), estimate, ended, len(row.unmet)
        return points


def _leak(warnings: list[dict[str, str]]) -> str:
    return next((one_line(each["message"]) for each in warnings if each["kind"] == "memory_growth"), "")


def _attempt(span: timeline.Span, samples: list[list[float]], scored: bool) -> dict[str, Any]:
    trial, job, attempt = span.case
    peak = attempt.peak_memory or max((size for _, size in samples), default=0)
    notable = {
        "message": attempt.message and one_line(attempt.message),
        "oom": attempt.outcome in OUT_OF_MEMORY,
        "leak": _leak(attempt.warnings),
        "batch": attempt.batch_size,
        "epoch": attempt.epoch,
        "peak": round(peak / _MIB, 1),
        "metrics": format_metrics(job.metrics) if scored and attempt is job.attempts[-1] else "",
    }
    return {
        "trial": trial,
        "fold": job.fold,
        "number": attempt.number,
        "outcome": attempt.outcome or "running",
        "slot": span.slot,
        "start": round(span.start, 3),
        "seconds": round(span.seconds, 3),
        "ages": [age for age, _ in samples],
        "sizes": [round(size / _MIB, 1) for _, size in samples],
        **{name: value for name, value in notable.items() if value},
    }
