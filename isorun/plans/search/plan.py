"""`isorun search`: which fold of which trial runs next, and when the search is over."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Any

from isorun.config.request import DEFAULT_TRIALS, trial_count
from isorun.config.search_choices import tried_first
from isorun.config.space import Space, dimension_of, identity
from isorun.core import spelling
from isorun.core.notes import NoteKind
from isorun.core.protocol import Spec
from isorun.core.questions import Question, Suggest
from isorun.core.records import FINAL, JobRecord, Metrics, Params, Status, TrialRecord
from isorun.core.text import plural
from isorun.plans.base import Plan, PlanContext
from isorun.plans.limits import Budget, Keep, is_cut_short
from isorun.plans.missing_metrics import MetricCheck
from isorun.plans.search import earlier
from isorun.plans.search.code_space import CodeSpace
from isorun.plans.search.pruning import Pruner
from isorun.plans.search.samplers.choice import sampler_for
from isorun.policy import ranking

# A trial that is not behind after this many folds may run the rest in parallel.
_FOLDS_BEFORE_PARALLEL = 2
_RECENT_JOBS = 50
# A worker may read a parameter only for some values of another, so one trial proves nothing.
_READERS = 3


class SearchPlan(Plan):
    def __init__(self, run: PlanContext) -> None:
        settings = run.settings
        self._run, self._folds = run, settings.jobs_per_trial
        self._budget = Budget(settings.time_budget)
        for trial in filter(is_cut_short, run.trials):
            run.reopen(trial.number)
        self._space = Space(settings.params)
        self._wanted = trial_count(settings)
        # Trials from before a change of the space count towards --trials, but use none of its points.
        outside = sum(not self._space.holds(trial.given) for trial in run.trials)
        self._possible = self._space.size(self._wanted + 1) + outside
        if settings.space_in_code:
            self._possible = self._wanted + 1
        elif settings.sampler == "grid" and not settings.trials:
            self._wanted = self._possible
        self._planned = min(self._wanted, self._possible)
        self._pruner = Pruner(run)
        self._sampler = sampler_for(settings, self._space, run.trials, self._wanted, self._pruner)
        self._sampler.learn(earlier.load(run.folder) if settings.from_run else [])
        self._code_space = CodeSpace(self._space, run.trials)
        if settings.space_in_code:
            self._sampler.may_repeat = self._code_space.may_repeat
        # Whether no new trial is possible until a running one asks a question or ends.
        self._awaits_trials = False
        self._starts = self._starting_points()
        self.prunes = self._pruner.uses_reports
        self._keep, self._metric_check = Keep(run), MetricCheck(run)
        # The folds of each open trial that are yet to be proposed.
        self._open = {
            trial.number: deque(job.fold for job in trial.jobs if job.status not in FINAL)
            for trial in run.trials
        }
        self._seconds = deque((s for t in run.trials for job in t.jobs for s in _timed(job)), _RECENT_JOBS)
        self._slots, self._knows_slots = 1, False
        self._readers: set[int] = set()
        self._unread: dict[str, bool] = {}
        run.retract(NoteKind.SPACE_USED_UP)
        run.retract(NoteKind.OUT_OF_TIME)
        self._note_untried()
        self._settle()

    def _starting_points(self) -> deque[Params]:
        """The configurations of --try, then those of --from."""
        settings = self._run.settings
        inherited = [
            params
            for params in settings.points or []
            if self._space.holds(self._declared(params) if settings.space_in_code else params)
        ]
        return deque([*tried_first(settings, self._space), *inherited])

    def _note_untried(self) -> None:
        """Say so if --trials is used up before the values of --try, as when a finished search is resumed."""
        run = self._run
        run.retract(NoteKind.NOT_TRIED)
        new = {identity(start) for start in tried_first(run.settings, self._space) if not self._covers(start)}
        needed = len(run.trials) + len(new)
        if new and needed > self._wanted:
            left_out, trials = min(len(new), needed - self._wanted), spelling.option("--trials")
            run.say(
                f"{trials} leaves no room for {plural(left_out, 'configuration')} of "
                f"{spelling.option('--try')}. Resume with {trials} raised to {needed}.",
                NoteKind.NOT_TRIED,
            )

    def _covers(self, start: Params) -> bool:
        """Whether some trial has all of these values."""
        return any(
            all(name in trial.params and trial.params[name] == value for name, value in start.items())
            for trial in self._run.trials
        )

    def _declared(self, params: Params) -> Params:
        return {name: value for name, value in params.items() if name in self._space.dimensions}

    def _is_new(self, start: Params) -> bool:
        """A start may leave parameters to the worker's code, so any trial with its values has covered it."""
        if self._run.settings.space_in_code and self._covers(start):
            return False
        return self._sampler.claim(self._declared(start)) or self._run.settings.space_in_code

    def propose(self) -> tuple[int, int | None] | None:
        """Older trials go first, so that the sampler gets their results early.

        If a trial might still be pruned, start a new trial instead of its next fold.
        """
        waiting = [number for number, folds in self._open.items() if folds]
        number = next(filter(self._may_go_on, waiting), None)
        if number is None and not (waiting and len(self._open) >= max(4, self._planned // 4)):
            number = self._begin_trial()
        if number is None and (number := min(waiting, key=self._running_folds, default=None)) is None:
            return None
        fold = self._open[number].popleft()
        self._slots = max(self._slots, sum(map(self._running_folds, self._open)))
        return number, fold

    def _running_folds(self, number: int) -> int:
        unfinished = sum(job.status not in FINAL for job in self._run.trials[number].jobs)
        return unfinished - len(self._open[number])

    def _may_go_on(self, number: int) -> bool:
        scores = self._pruner.scores
        if self._pruner.name == "none" or not self._running_folds(number):
            return True
        if scores is None or scores.leader is None:
            # Nothing can be pruned before one trial is complete.
            return number == next(iter(self._open))
        gaps = scores.gaps(number)
        return len(gaps) >= _FOLDS_BEFORE_PARALLEL and sum(gaps) <= 0

    def _begin_trial(self) -> int | None:
        run, number = self._run, len(self._run.trials)
        if number >= self._planned or self._awaits_trials:
            return None
        # Until a job ends, a resumed search knows its pace, but not how many jobs run at once.
        needed = self._folds + sum(map(len, self._open.values())) if self._knows_slots else 1
        if self._jobs_in_time() < needed:
            if not self._open:
                self._end_in_time()
            return None
        while self._starts and not self._is_new(self._starts[0]):
            self._starts.popleft()
        params = self._starts.popleft() if self._starts else self._sampler.ask(number)
        if params is None and run.settings.space_in_code and self._open:
            self._awaits_trials = True
            return None
        if params is None:
            self._planned = self._possible = number
            self._settle()
            return None
        self._open[number] = deque(job.fold for job in run.add_trial(params).jobs)
        self._code_space.record(run.trials[number])
        return number

    def _jobs_in_time(self) -> float:
        """How many more jobs should end within the budget, at the recent pace."""
        if not self._seconds or self._budget.left == math.inf:
            return math.inf
        return int(self._budget.left / median(self._seconds)) * self._slots

    def _end_in_time(self) -> None:
        self._planned = len(self._run.trials)
        trials = plural(self._planned, "trial")
        self._run.say(f"Time is up: {self._budget} ended the search after {trials}.", NoteKind.OUT_OF_TIME)

    def jobs_left(self) -> int:
        future = max(0, self._planned - len(self._run.trials)) * self._folds
        settings = self._run.settings
        if settings.space_in_code and settings.sampler == "grid" and not settings.trials:
            future = min(future, self._folds)  # The grid's size shows only as it is explored.
        if future and settings.time_budget:
            guess = self._jobs_in_time() if self._seconds else DEFAULT_TRIALS * self._folds
            future = int(min(future, max(1, guess)))
        return future + sum(map(len, self._open.values()))

    def trials_planned(self) -> int:
        return self._planned

    def spec_for(self, trial: TrialRecord, spec: Spec) -> Spec:
        """Every fold starts with the same `job.params`, whatever an earlier one has suggested."""
        return replace(spec, params=trial.given, searching=True, tuning=not self._space.varied)

    def asked(self, trial: TrialRecord, question: Question, answer: Callable[[Any], None]) -> None:
        """The first job of a trial to ask fixes the value. Its other folds and retries get the same."""
        assert isinstance(question, Suggest)
        name = question.name
        if name not in trial.distributions and not (name in trial.params and name in self._space.dimensions):
            value = trial.params[name] if name in trial.params else self._choose(trial, question)
            self._run.define(trial, name, question.distribution, value)
            self._code_space.record(trial)
            self._awaits_trials = False
        answer(trial.params[name])

    def _choose(self, trial: TrialRecord, question: Suggest) -> Any:
        dimension, settings = dimension_of(question.distribution), self._run.settings
        if dimension.count == 1:
            return dimension.nth(0)
        if dimension.count == math.inf and settings.sampler == "grid":
            self._run.halt(
                f"--sampler grid cannot list the range of {question.name}. Give it a step, "
                "or choose another sampler",
                interrupt=True,
            )
        is_first = not any(question.name in other.distributions for other in self._run.trials)
        if (is_first or not trial.number) and question.has_default and dimension.holds(question.default):
            return question.default
        value = self._sampler.suggest(trial, question.name, dimension)
        return self._code_space.avoid_repeat(trial, dimension, value)

    def reported(self, trial: TrialRecord, fold: int | None, step: float, metrics: Metrics) -> None:
        self._pruner.reported(trial, fold, step, metrics)
        if trial.status in FINAL:
            self._open[trial.number].clear()

    def ended(self, trial: TrialRecord, job: JobRecord) -> None:
        self._seconds.extend(_timed(job))
        self._knows_slots = True
        self._metric_check.ended(job)
        self._pruner.ended(trial, job)
        if job.status is Status.SUCCEEDED and len(self._readers) < _READERS:
            self._note_reads(trial, job)
        self._settle()

    def closed(self, trial: TrialRecord) -> None:
        self._settle()

    def _note_reads(self, trial: TrialRecord, job: JobRecord) -> None:
        """Warn early if the first trials never read a parameter, which is probably misspelt."""
        self._readers.add(trial.number)
        for name in trial.params:
            self._unread[name] = self._unread.get(name, True) and name in job.attempts[-1].unread_params
        if len(self._readers) == _READERS:
            for name in filter(self._unread.get, self._unread):
                self._run.warn(f"so far the worker never read the parameter {name}; check its spelling.")

    def _settle(self) -> None:
        """Prune or fail the open trials that deserve it, and tell the sampler of those that are over."""
        self._awaits_trials = False
        for number in list(self._open):
            trial = self._run.trials[number]
            self._pruner.review(trial)
            if trial.status in FINAL:
                self._open[number].clear()
            if ranking.is_over(trial):
                del self._open[number]
                self._sampler.tell(trial)
                self._keep.ended(trial)
        trials = self._run.trials
        if not self._open and len(trials) >= self._possible and not any(map(is_cut_short, trials)):
            count = len(trials) if self._run.settings.space_in_code else self._space.size(self._possible)
            tried = plural(count, "configuration")
            self._run.say(f"The space is used up: all {tried} have been tried.", NoteKind.SPACE_USED_UP)

    def tick(self) -> None:
        if self._budget.left > 0:
            return
        trials = [self._run.trials[number] for number in self._open]
        unfinished = [trial for trial in trials if trial.status not in FINAL]
        if not unfinished and len(self._run.trials) >= self._planned:
            return
        if not any(map(self._pruner.objectives.losses, self._run.trials)):
            self._run.halt(f"{self._budget} ran out before any trial was complete", interrupt=True)
            return
        for trial in unfinished:
            self._run.close_trial(
                trial.number, Status.PRUNED, f"{self._budget} ran out", NoteKind.OUT_OF_TIME
            )
        self._end_in_time()
        self._settle()


def _timed(job: JobRecord) -> list[float]:
    seconds = job.attempts[-1].seconds if job.status is Status.SUCCEEDED else None
    return [seconds] if seconds else []
