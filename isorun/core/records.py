"""A run's records: statuses, outcomes, trials, jobs and attempts."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from isorun.core.notes import NoteKind

Metrics = dict[str, float]
Params = dict[str, Any]

# If the user names no objective, the first of these that the jobs have ranks the trials. True means maximize.
USUAL_OBJECTIVES = {
    "val_accuracy": True,
    **dict.fromkeys(("val_loss", "eval_loss", "val/loss", "valid_loss"), False),
    **dict.fromkeys(("val_acc", "val/acc", "accuracy"), True),
    "loss": False,
    "val_score": True,
}


class Outcome(StrEnum):
    """How an attempt ended."""

    SUCCEEDED = "succeeded"
    PRUNED = "pruned"
    EXCEPTION = "exception"
    DIVERGED = "diverged"
    DEVICE_OOM = "device_oom"
    HOST_OOM = "host_oom"
    CRASH = "crash"
    KILLED = "killed"
    TIMEOUT = "timeout"
    NO_RESULT = "no_result"
    DEVICE_LOST = "device_lost"
    LOST = "lost"
    INTERRUPTED = "interrupted"


OUT_OF_MEMORY = frozenset({Outcome.DEVICE_OOM, Outcome.HOST_OOM})


class Status(StrEnum):
    """Where a trial or a job stands."""

    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    PRUNED = "pruned"
    FAILED = "failed"


FINAL = frozenset({Status.SUCCEEDED, Status.PRUNED, Status.FAILED})


class RunStatus(StrEnum):
    RUNNING = "running"
    COMPLETE = "complete"
    INTERRUPTED = "interrupted"
    STOPPED = "stopped"
    # It waits for its turn in the background.
    QUEUED = "queued"
    # The folds that --fold named have ended, and others have yet to run.
    PARTIAL = "partial"


class JobKey(NamedTuple):
    """Names a job among all the runs that share a supervisor; `run` is the run's folder."""

    run: str
    trial: int
    fold: int | None

    @property
    def label(self) -> str:
        return f"trial {self.trial}" + ("" if self.fold is None else f" fold {self.fold}")


@dataclass
class Attempt:
    """One process. Stored as JSON, so a new field needs a default and no migration."""

    number: int
    token: str = ""
    outcome: Outcome | None = None
    message: str | None = None
    remedy: str | None = None
    stack: str | None = None
    pid: int | None = None
    host: str | None = None
    start: str | None = None
    start_reason: str | None = None
    device: str | None = None
    # The GPUs that it was given, and its cap on each if it had only a share.
    gpus: list[str] = field(default_factory=list)
    gpu_memory: int | None = None
    batch_size: int | None = None
    requested_batch_size: int | None = None
    peak_memory: int | None = None
    peak_device_memory: int | None = None
    started: float | None = None
    seconds: float | None = None
    warnings: list[dict[str, str]] = field(default_factory=list)
    unread_params: list[str] = field(default_factory=list)
    # The job's metrics that isorun measured, where the worker returned none of that name.
    measured: list[str] = field(default_factory=list)
    # The epoch that its scores describe, from 1; and the epoch that each of its fits kept.
    epoch: int | None = None
    fit_epochs: list[float] = field(default_factory=list)
    # The epochs that a refit should take from it. 0 if its steps cannot be turned into epochs.
    length: float | None = None
    # After `job.split(ordered=True)`: how many rows are newer than all that it trained on.
    newest_rows_unseen: int = 0
    # After a stratified split: how many classes there are, and which of them it never trained on.
    class_count: int = 0
    absent_classes: list[int] = field(default_factory=list)
    # The number of the stored code that it ran, or 0; and the version of the run's code and data.
    code: int = 0
    version: int = 1
    # The inputs that changed during the run, if this attempt may have seen their new content.
    changed_inputs: list[str] = field(default_factory=list)
    # The evidence that recovery works from.
    last_step: float | None = None
    checkpointed: bool = False
    used_xla_cache: bool = False
    had_company: bool = False
    # The other programs that were using its GPU memory.
    crowded_by: str | None = None
    # The size of the next larger GPU that it could be given, if there is one.
    larger_gpu: int | None = None
    over_cap: bool = False
    allocation: str | None = None
    fatal: bool = False
    disk_full: bool = False
    # Whether a limit on processes or threads ended it.
    out_of_processes: bool = False

    def __post_init__(self) -> None:
        if self.outcome is not None:
            self.outcome = Outcome(self.outcome)

    def warn(self, kind: str, message: str) -> None:
        warning = {"kind": kind, "message": message}
        if warning not in self.warnings:
            self.warnings.append(warning)


@dataclass(frozen=True)
class Terms:
    """What recovery has decided for a job's next attempt."""

    alone: bool = False
    batch_size: int | None = None
    # Retry with a larger share of a GPU, with a whole GPU, or once other programs have left it.
    gpu_memory: int | None = None
    whole_gpu: bool = False
    clear_gpu: bool = False
    one_region: bool = False
    xla_cache: bool = True
    # Attempts before this number no longer count, after --retry-failed.
    since: int = 1


@dataclass
class JobRecord:
    fold: int | None
    status: Status = Status.PENDING
    metrics: Metrics = field(default_factory=dict)
    terms: Terms = Terms()
    attempts: list[Attempt] = field(default_factory=list)


@dataclass
class TrialRecord:
    number: int
    params: Params
    status: Status = Status.PENDING
    reason: str | None = None
    # Whether its models were deleted to save disk.
    discarded: bool = False
    jobs: list[JobRecord] = field(default_factory=list)
    reason_kind: NoteKind = NoteKind.INFO
    # The range or choices of each entry of `params` that the worker's code defined, in the order asked.
    distributions: dict[str, Any] = field(default_factory=dict)

    @property
    def given(self) -> Params:
        """`params` without those that the worker's code defined."""
        return {name: value for name, value in self.params.items() if name not in self.distributions}

    def job(self, fold: int | None) -> JobRecord:
        return self.jobs[fold or 0]


class Report(NamedTuple):
    """One call of `job.report`."""

    trial: int
    fold: int | None
    attempt: int
    step: float
    metrics: Metrics
    memory: int


class Fingerprint(NamedTuple):
    """An input's content hash, and a hash of its files' sizes and times that is cheap to recheck."""

    path: str
    digest: str
    stamp: str


class Capacity(NamedTuple):
    """A launcher's free slots and memory at this moment. None means no limit, or none that is known."""

    slots: int | None = None
    memory_free: int | None = None
    memory_total: int | None = None


def known_fields(cls: Any, values: dict[str, Any]) -> dict[str, Any]:
    """The entries of `values` that the dataclass `cls` has a field for."""
    return {name: value for name, value in values.items() if name in cls.__dataclass_fields__}
