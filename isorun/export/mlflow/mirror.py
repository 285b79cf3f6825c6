"""Copies a run to MLflow: one MLflow run for the whole, one under it for each trial, and one for each fold.

Tags on those runs say what they stand for and how much they hold. So a new process, as after a resume or an
outage, continues the same runs and sends nothing twice.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from isorun.core.records import FINAL, Attempt, JobKey, Metrics, Params, RunStatus, Status
from isorun.core.text import plain
from isorun.export.steps import Steps, whole_step
from isorun.results.follow import RunFollower
from isorun.results.result import JobResult, RunResult, TrialResult
from isorun.store.folders import RunFolder
from isorun.store.ledger import Ledger

# MLflow's limits for one request, and for one name or value.
_BATCH_POINTS = 900
_BATCH_PARAMS = 100
_MAX_NAME = 240
_MAX_VALUE = 5000

# A metric's name, value and step.
Point = tuple[str, float, int]


@dataclass
class _Remote:
    """An MLflow run, as the server has it."""

    id: str
    status: str = "RUNNING"
    params: set[str] = field(default_factory=set)
    tags: dict[str, str] = field(default_factory=dict)


@dataclass
class _Reports:
    """One job's reported values."""

    count: int = 0
    names: set[str] = field(default_factory=set)
    # The newest ones, which have not been sent yet.
    unsent: list[Point] = field(default_factory=list)
    steps: defaultdict[int, Steps] = field(default_factory=lambda: defaultdict(Steps))


class Mirror:
    def __init__(self, client: Any, folder: RunFolder) -> None:
        self._client, self._follower = client, RunFollower(folder)
        self._reports: defaultdict[tuple[int, int | None], _Reports] = defaultdict(_Reports)
        self._last_report = self._last_time = 0
        self._experiment = self._run_id = ""
        # By the value of the tag isorun.key: "run", "trial 3" or "trial 3 fold 1".
        self._remotes: dict[str, _Remote] = {}

    def send_changes(self) -> None:
        result = self._follower.refresh()
        if not self._experiment:
            self._find_runs(result)
        changed = self._follower.changed | self._read_reports(result)
        root = self._remote("run", result.name, None, result.created)
        for number in sorted(changed):
            self._send_trial(result, result.trials[number], root)
        self._send_summary(result, root)

    def _find_runs(self, result: RunResult) -> None:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "isorun"
        found = self._client.get_experiment_by_name(name)
        self._experiment = found.experiment_id if found else self._client.create_experiment(name)
        # The time of creation stays when the folder moves, and changes when the name is used again.
        self._run_id = f"{result.created:.6f}"
        query, token = f"tags.`isorun.id` = '{self._run_id}'", None
        while True:
            page = self._client.search_runs([self._experiment], query, page_token=token)
            for run in page:
                remote = _Remote(run.info.run_id, run.info.status, set(run.data.params), dict(run.data.tags))
                self._remotes[remote.tags["isorun.key"]] = remote
            if not (token := page.token):
                return

    def _read_reports(self, result: RunResult) -> set[int]:
        """Queue the new reports, and return their trials."""
        trials = set()
        with Ledger(result.folder.ledger) as ledger:
            for report in ledger.reports(None, self._last_report, self._follower.cursor.report):
                job = self._reports[report.trial, report.fold]
                for name, value in report.metrics.items():
                    step = job.steps[report.attempt].place(name, report.step)
                    job.unsent.append((name, value, whole_step(step)))
                job.count += len(report.metrics)
                job.names.update(report.metrics)
                trials.add(report.trial)
        self._last_report = self._follower.cursor.report
        return trials

    def _send_trial(self, result: RunResult, trial: TrialResult, root: _Remote) -> None:
        if not (attempts := [attempt for job in trial.jobs for attempt in job.attempts]):
            return
        label = f"trial {trial.number}"
        remote = self._remote(label, label, root, _start(attempts))
        self._send_params(remote, trial.params)
        if trial.jobs[0].fold is None:
            self._send_job(result, trial, trial.jobs[0], remote)
            return
        for job in (job for job in trial.jobs if job.attempts):
            label = JobKey("", trial.number, job.fold).label
            self._send_job(result, trial, job, self._remote(label, label, remote, _start(job.attempts)))
        scores = _scores(result, trial) if trial.status is Status.SUCCEEDED else {}
        self._send_status(result, remote, trial.status, _at(scores, 0), trial.reason, _end(attempts))

    def _send_job(self, result: RunResult, trial: TrialResult, job: JobResult, remote: _Remote) -> None:
        self._send_params(remote, trial.params)
        reports = self._reports[trial.number, job.fold]
        sent = int(remote.tags.get("isorun.points", 0))
        points = reports.unsent[max(0, sent - (reports.count - len(reports.unsent))) :]
        for start in range(0, len(points), _BATCH_POINTS):
            batch = points[start : start + _BATCH_POINTS]
            self._log(remote, batch, {"isorun.points": str(sent + start + len(batch))})
        reports.unsent = []
        final = job.metrics if job.status is Status.SUCCEEDED and not result.refit else {}
        # A curve's last point need not be the score, as when the best weights are restored.
        scores = {f"final/{name}": value for name, value in final.items()}
        scores |= {name: value for name, value in final.items() if name not in reports.names}
        reason = job.attempts[-1].message or trial.reason
        self._send_status(result, remote, job.status, _at(scores, 0), reason, _end(job.attempts))

    def _send_summary(self, result: RunResult, root: _Remote) -> None:
        if (best := result.best) and root.tags.get("isorun.best_trial") != str(best.number):
            step = sum(trial.status in FINAL for trial in result.trials)
            tags = {"isorun.best_trial": str(best.number), "isorun.best_params": _text(best.params)}
            self._log(root, _at(_scores(result, best), step), tags)
        ended = "FINISHED" if result.ok else "KILLED" if result.status is RunStatus.INTERRUPTED else "FAILED"
        tags = {"isorun.status": result.status.value, "isorun.folder": plain(str(result.dir))}
        self._log(root, [], tags)
        self._set_status(root, "RUNNING" if result.status is RunStatus.RUNNING else ended, None)

    def _send_status(
        self,
        result: RunResult,
        remote: _Remote,
        status: Status,
        scores: list[Point],
        reason: str | None,
        end: float | None,
    ) -> None:
        if remote.tags.get("isorun.status") != status.value:
            tags = {"isorun.status": status.value}
            if reason or "isorun.reason" in remote.tags:
                tags["isorun.reason"] = _text(reason or "")
            self._log(remote, scores, tags)
        going = status not in FINAL and result.status is RunStatus.RUNNING
        # MLflow has no status for a pruned or an interrupted run.
        ended = {Status.SUCCEEDED: "FINISHED", Status.FAILED: "FAILED"}.get(status, "KILLED")
        self._set_status(remote, "RUNNING" if going else ended, end)

    def _set_status(self, remote: _Remote, status: str, end: float | None) -> None:
        if status == remote.status:
            return
        if status == "RUNNING":
            self._client.update_run(remote.id, status)
        else:
            self._client.set_terminated(remote.id, status, int(1000 * (end or time.time())))
        remote.status = status

    def _remote(self, key: str, name: str, parent: _Remote | None, start: float) -> _Remote:
        if key not in self._remotes:
            tags = {"isorun.id": self._run_id, "isorun.key": key, "isorun.run": self._follower.folder.name}
            tags |= {"mlflow.parentRunId": parent.id} if parent else {}
            run = self._client.create_run(self._experiment, int(1000 * start), tags, name)
            self._remotes[key] = _Remote(run.info.run_id, tags=tags)
        return self._remotes[key]

    def _send_params(self, remote: _Remote, params: Params) -> None:
        from mlflow.entities import Param

        new = [
            Param(_name(key), _text(value))
            for key, value in params.items()
            if _name(key) not in remote.params
        ]
        for start in range(0, len(new), _BATCH_PARAMS):
            self._client.log_batch(remote.id, params=new[start : start + _BATCH_PARAMS])
        remote.params.update(param.key for param in new)

    def _log(self, remote: _Remote, points: list[Point], tags: dict[str, str]) -> None:
        """The tags travel with the last of the points, so that they are set only if those arrive."""
        from mlflow.entities import Metric, RunTag

        changed = [RunTag(key, value) for key, value in tags.items() if remote.tags.get(key) != value]
        metrics = []
        for name, value, step in points:
            # Of two values at one step, as after a retry, MLflow prefers the one with the later time.
            self._last_time = max(self._last_time + 1, int(1000 * time.time()))
            metrics.append(Metric(_name(name), value, self._last_time, step))
        while len(metrics) > _BATCH_POINTS:
            self._client.log_batch(remote.id, metrics=metrics[:_BATCH_POINTS])
            del metrics[:_BATCH_POINTS]
        if metrics or changed:
            self._client.log_batch(remote.id, metrics=metrics, tags=changed)
        remote.tags.update(tags)


def _scores(result: RunResult, trial: TrialResult) -> Metrics:
    if result.refit:
        return {f"estimate/{name}": summary.mean for name, summary in trial.metrics.items()}
    scores: Metrics = {}
    for name, summary in trial.metrics.items():
        scores |= {name: summary.mean, f"final/{name}": summary.mean}
        scores |= {f"std/{name}": summary.std} if summary.n > 1 else {}
    return scores


def _at(metrics: Metrics, step: int) -> list[Point]:
    return [(name, value, step) for name, value in metrics.items()]


def _start(attempts: list[Attempt]) -> float:
    return min((attempt.started for attempt in attempts if attempt.started), default=time.time())


def _end(attempts: list[Attempt]) -> float | None:
    return max(
        (each.started + each.seconds for each in attempts if each.started and each.seconds), default=None
    )


def _text(value: Any) -> str:
    """A parameter as MLflow's own clients would write it: a number in full, and a list or table as JSON."""
    return plain(json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value))[
        :_MAX_VALUE
    ]


def _name(name: str) -> str:
    """MLflow refuses many characters in names. A name that must change gets a hash, to keep it distinct."""
    parts = name.split("/")
    if len(name) <= _MAX_NAME and all(re.fullmatch(r"[\w\- ][\w\-. ]*", part) for part in parts):
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return re.sub(r"[^\w\- ]", "_", name)[: _MAX_NAME - 7] + f"_{digest}"
