"""Runs the search plan with results taken from a formula in place of processes."""

from isorun.config import params
from isorun.config.space import identity
from isorun.core.questions import Suggest
from isorun.core.records import FINAL, Attempt, JobRecord, Outcome, Report, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.plans.search.plan import SearchPlan
from isorun.policy import ranking


class Killed(Exception):
    """Raised by a formula to end the search in the middle of a job."""


class Bench:
    """A plan context, and a supervisor whose jobs end in the order in which they began."""

    def __init__(self, space, **options):
        stored = params.from_varied(space, "space")
        self.settings = Settings(mode="search", params=stored, minimize="loss", **options)
        self.trials, self.notes, self.reports, self.started = [], [], [], []
        self.kinds, self.version = {}, 1
        self.idle_turns = self.most_open = 0

    def add_trial(self, values):
        jobs = list(map(JobRecord, self.settings.fold_numbers))
        self.trials.append(TrialRecord(len(self.trials), values, jobs=jobs))
        return self.trials[-1]

    def close_trial(self, number, status, reason, kind=None):
        self.trials[number].status, self.trials[number].reason = status, reason
        for job in self.trials[number].jobs:
            job.status = Status.PRUNED if job.status is Status.PENDING else job.status

    def say(self, text, kind=None):
        self.notes.append(text)
        self.kinds[text] = kind

    warn = say

    def retract(self, kind):
        self.notes = [note for note in self.notes if self.kinds[note] is not kind]

    def past_reports(self):
        return iter(self.reports)

    def run(self, loss, slots=1, steps=0, **changes):
        self.settings = Settings(**vars(self.settings) | changes)
        plan, running = SearchPlan(self), []
        while running or plan.jobs_left():
            while len(running) < slots and (proposal := plan.propose()):
                job = (trial := self.trials[proposal[0]]).job(proposal[1])
                assert job.status is Status.PENDING
                job.status = Status.RUNNING
                running.append((trial, job))
                self.started.append(proposal)
            self.idle_turns += len(running) < slots and plan.jobs_left() > 0
            self.most_open = max(self.most_open, sum(trial.status not in FINAL for trial in self.trials))
            assert running or not plan.jobs_left()
            if running:
                self.finish(plan, *running.pop(0), loss, steps)
        return self

    def run_through_kills(self, loss, **options):
        while True:
            try:
                return self.run(loss, **options)
            except Killed:
                for job in (job for trial in self.trials for job in trial.jobs):
                    job.status = Status.PENDING if job.status is Status.RUNNING else job.status

    def suggest(self, name, values):
        """What `job.suggest_*` would return, for use in a formula."""
        plan, trial = self._asking
        answers = []
        plan.asked(
            trial,
            Suggest(name, params.from_varied({name: values}, "space")[name], None, False),
            answers.append,
        )
        return answers[0]

    def define(self, trial, name, distribution, value):
        trial.params = {**trial.params, name: value}
        trial.distributions[name] = distribution

    def finish(self, plan, trial, job, loss, steps):
        self._asking = plan, trial
        value = loss(trial.params, job.fold or 0)
        others = {}
        if isinstance(value, dict):
            value, others = value["loss"], value
        for step in range(steps):
            if trial.status not in FINAL:
                job.metrics = {"loss": value + 10 / (step + 1)}
                self.reports.append(Report(trial.number, job.fold, 1, step, job.metrics, 0))
                plan.reported(trial, job.fold, step, job.metrics)
        if value is None:
            job.status, job.attempts = Status.FAILED, [Attempt(1, outcome=Outcome.HOST_OOM)]
        elif trial.status in FINAL:
            job.status = Status.PRUNED
        else:
            job.status, job.metrics, job.attempts = Status.SUCCEEDED, {**others, "loss": value}, [Attempt(1)]
            if all(other.status is Status.SUCCEEDED for other in trial.jobs):
                trial.status = Status.SUCCEEDED
        plan.ended(trial, job)

    @property
    def best(self):
        return ranking.best(self.settings, self.trials)

    @property
    def distinct(self):
        return len({identity(trial.params) for trial in self.trials})
