"""What crosses the boundary between parent and child: two JSON files, and JSON lines on a socket."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from isorun.core.records import Metrics, Params, known_fields

SPEC_FILE = "spec.json"
LOG_FILE = "output.log"
STACK_FILE = "stack.txt"
# Holds the attempt's token in every process that the attempt starts.
TOKEN_VARIABLE = "ISORUN_ATTEMPT_ID"
RETURNED_FILE = "returned.json"
RESULT_FILE = "result.json"
OOF_FILE = "oof.npz"
# Each step of the job, as evidence for its score.
JOURNAL_FILE = "steps.jsonl"
# Messages from those of the job's processes that have no socket.
OUTBOX_FILE = "messages.jsonl"
# A byte for each signal that the job's own handlers took.
SIGNALS_FILE = "signals"
# Within `checkpoint_dir`: what isorun keeps for a retry.
CARRIED_FOLDER = ".isorun"
# An earlier attempt's `job.dir`. It waits there, then in the retry's folder, until a checkpoint is resumed.
EARLIER_FILES = "earlier"
# Holds the path of the spec in a command's processes.
SPEC_VARIABLE = "ISORUN_JOB_SPEC"
# What the job left in `job.dir`, with sizes and checksums.
CHECKSUMS_FILE = "checksums.json"

# Function calls are never resumed, so nothing of theirs waits for the disk.
CALL_TASKS = ("call", "pooled_call")

MAX_LINE = 32 << 20
MAX_METRICS = 500
MAX_LOG = 64 << 20


class Stop(StrEnum):
    """Why isorun ended an attempt."""

    INTERRUPTED = "interrupted"
    PRESSURE = "pressure"
    PRUNED = "pruned"
    TIMEOUT = "timeout"
    STALL = "stall"
    MEMORY = "memory"
    GPU_MEMORY = "device_oom"


@dataclass(frozen=True)
class Spec:
    """All that one attempt needs. `folder` holds the files named above; `dir` is `job.dir`."""

    token: str
    folder: str
    dir: str
    checkpoint_dir: str
    cache_dir: str
    cwd: str
    task: str = "train"
    # A `WorkerRef` as text, and the name to import it by if it is a file inside a package.
    worker: str | None = None
    worker_module: str | None = None
    command: list[str] | None = None
    import_path: list[str] = field(default_factory=list)
    library_settings: dict[str, Any] = field(default_factory=dict)
    # On a node: folders for PYTHONPATH, which hold the user's modules that the driver finds that way.
    python_path: list[str] = field(default_factory=list)
    # The stored code to run, and the project's files to watch: see isorun.child.files.
    files: dict[str, Any] | None = None
    # On a node: the folder under which it mirrors the driver's paths.
    node_root: str = ""
    params: Params = field(default_factory=dict)
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)
    trial: int = 0
    fold: int | None = None
    folds: int | None = None
    repeat: int = 0
    # Whether to train on all rows and, if so, for how many epochs in all and in each fit.
    refit: bool = False
    # Whether the trial that is refitted had folds or a score, and so must have held rows out.
    held_rows_out: bool = False
    # `job.previous`.
    previous: str | None = None
    epochs: int | None = None
    fit_epochs: list[float] = field(default_factory=list)
    attempt: int = 1
    run_seed: int = 0
    data: str | None = None
    batch_size: int | None = None
    requested_batch_size: int | None = None
    prunable: bool = False
    # Whether a sampler answers job.suggest_*, and whether the search was given no ranges of its own.
    searching: bool = False
    tuning: bool = False
    threads: int = 1
    start: str = "fork"
    start_reason: str | None = None
    preload: list[str] = field(default_factory=list)
    # Import-time variables that the worker's source sets before it imports anything that reads them.
    import_env: dict[str, str] = field(default_factory=dict)
    timeout: float | None = None
    stall_timeout: float | None = None
    max_memory: int | None = None
    device: str = "auto"
    # Entries for CUDA_VISIBLE_DEVICES. None leaves the launcher's own, of which `gpu_count` are used.
    gpus: list[str] | None = None
    gpu_count: int | None = None
    # Whether TensorFlow and JAX take their GPU memory at once, which cannot fragment as growing does.
    one_region: bool = False
    # The cap on each GPU, and the size of the largest, which JAX's cap is a fraction of.
    gpu_memory: int | None = None
    gpu_total: int | None = None
    # "local" or a remote TPU's name, and the device files of local chips.
    tpu: str | None = None
    tpu_chips: list[str] = field(default_factory=list)
    # Whether to try CUDA in a copy of a forked child first. The launcher decides.
    check_cuda: bool = False
    metric_regex: list[str] = field(default_factory=list)
    # Whether a command's code asks Keras to keep the best epoch, which its output may not show.
    keeps_best: bool = False
    objective: str | None = None
    maximize: bool = False
    # Every metric that an objective or a requirement names. The limit on metrics never drops these.
    more_objectives: list[str] = field(default_factory=list)
    # Under `isorun probe`, `job.callbacks()` ends each fit after a few batches.
    probe: bool = False
    link: list[str] = field(default_factory=list)
    xla_cache: bool = False
    # The cache's folder for this job's GPU model and TensorFlow version. The launcher decides.
    xla_cache_name: str = "default"
    # A call's variables, where they are not those that isorun has now. They are never written down.
    environment: dict[str, str] | None = None

    @property
    def seed(self) -> int:
        """The job's seed: a function of the run's seed, the repeat and the fold alone."""
        return (self.run_seed * 1_000_003 + self.repeat * (self.folds or 1) + (self.fold or 0)) % 2**31

    @property
    def split_seed(self) -> int:
        """The seed of the splits, which all folds and trials of one repeat share."""
        return (self.run_seed + (0 if self.refit else 1000 * self.repeat)) % 2**32

    @property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.objective, *self.more_objectives))))

    @property
    def xla_cache_dir(self) -> str:
        return f"{self.cache_dir}/.xla/{self.xla_cache_name}"

    def to_json(self) -> str:
        return json.dumps({**vars(self), "environment": None})

    @classmethod
    def from_json(cls, text: str | bytes) -> Spec:
        return cls(**known_fields(cls, json.loads(text)))


@dataclass
class Returned:
    """The child's own account of how the worker ended."""

    # "returned", "raised", "exited", "pruned" or "diverged".
    how: str
    metrics: Metrics | None = None
    message: str | None = None
    # The exception and its causes, outermost first: "type" with its bases in "types", and "message".
    errors: list[dict[str, Any]] = field(default_factory=list)
    traceback: str | None = None
    fatal: bool = False
    device: str | None = None
    device_memory: int | None = None
    unread_params: list[str] = field(default_factory=list)
    file_memory: int = 0
    # As the worker returned: its other threads, its files' stamps, and the files that it was writing.
    threads: int = 0
    files: dict[str, str] = field(default_factory=dict)
    writing: list[str] = field(default_factory=list)
    # The `FitLog` from which the keeper settles `metrics`, `epoch` and `fit_epochs`. It is not stored.
    record: dict[str, Any] | None = None
    # These are copied to the Attempt.
    epoch: int | None = None
    fit_epochs: list[float] = field(default_factory=list)
    length: float | None = None
    newest_rows_unseen: int = 0
    class_count: int = 0
    absent_classes: list[int] = field(default_factory=list)


@dataclass
class Ending:
    """What the keeper observed of an attempt, once all its processes have ended. This is result.json."""

    token: str
    returned: Returned | None = None
    exit_code: int | None = None
    signal: int | None = None
    stopped: str | None = None
    # A signal from outside that told the job to end, and that the job handled itself.
    handled_signal: int | None = None
    # A file that was still being written when the process died, after its worker had returned.
    torn_file: str | None = None
    # The first exception in a rank of distributed training: "rank", and the fields of a `Returned`.
    failed_rank: dict[str, Any] | None = None
    # Set when the attempt's keeper or node vanished: what is known of it.
    lost: str | None = None
    pid: int | None = None
    host: str | None = None
    start: str | None = None
    start_reason: str | None = None
    # Set by a launcher that chooses the GPUs itself.
    gpus: list[str] | None = None
    started: float | None = None
    seconds: float | None = None
    peak_memory: int | None = None
    # [seconds, bytes] pairs.
    memory: list[list[float]] = field(default_factory=list)
    oom_kills: int = 0
    disk_full: bool = False
    # The cluster node whose disk was full. The run goes on without it.
    full_node: str | None = None
    stack: str | None = None
    log_tail: str = ""
    batch_size: int | None = None
    requested_batch_size: int | None = None
    last_step: float | None = None
    reported: Metrics = field(default_factory=dict)
    checkpointed: bool = False
    used_xla_cache: bool = False
    warnings: list[dict[str, str]] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "returned": self.returned and vars(self.returned)}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Ending:
        returned = values.get("returned")
        return cls(
            **{
                **known_fields(cls, values),
                "returned": returned and Returned(**known_fields(Returned, returned)),
            }
        )

    @classmethod
    def read(cls, path: Path, token: str) -> Ending | None:
        """The committed result at `path`, if it is whole and is that attempt's."""
        try:
            ending = cls.from_dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError, AttributeError):
            return None
        return ending if ending.token == token else None


def encode(kind: str, /, **fields: Any) -> bytes:
    return json.dumps({"kind": kind, **fields}).encode() + b"\n"


class Decoder:
    """Turns a byte stream into messages. A line that is too long or no message is dropped."""

    def __init__(self, limit: int = MAX_LINE) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[dict[str, Any]]:
        self._partial += data
        lines: list[bytearray] = []
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
        del self._partial[self._limit + 1 :]
        messages = []
        for line in lines:
            try:
                message = json.loads(line) if len(line) <= self._limit else None
            except (ValueError, RecursionError):
                continue
            if isinstance(message, dict) and isinstance(message.get("kind"), str):
                messages.append(message)
        return messages
