"""Classifies how an attempt ended, and words its cause and remedy."""

from __future__ import annotations

import math
import re
import signal

from isorun.core.protocol import CALL_TASKS, Ending, Returned, Stop
from isorun.core.records import OUT_OF_MEMORY, Attempt, Metrics, Outcome, known_fields
from isorun.core.settings import Settings
from isorun.core.text import one_line
from isorun.core.units import format_duration, format_size
from isorun.policy import error_patterns, process_limit
from isorun.system.signals import TERMINATING

_REMEDIES = {
    Outcome.EXCEPTION: "See the traceback in the log; `isorun replay` reruns the job under a debugger.",
    Outcome.DIVERGED: "Lower the learning rate, and look for NaN or unscaled values in the data.",
    Outcome.CRASH: "Native code failed; the stack shows the call. `isorun replay` reruns the job.",
    Outcome.KILLED: "Something outside isorun ended it: look at the system's or the batch scheduler's log.",
    Outcome.TIMEOUT: "The stack shows where it was. If it was only slow, raise the time limit.",
    Outcome.NO_RESULT: "Return from the worker, rather than exit.",
    Outcome.DEVICE_LOST: "Check the device with `isorun doctor`, then resume with --retry-failed.",
    Outcome.LOST: "Resume with --retry-failed.",
}
_FROM_OUTSIDE = {signal.SIGKILL, signal.SIGINT, signal.SIGHUP, signal.SIGXCPU, *TERMINATING}
# A shell or a launcher passes on the signal that ended its program as an exit status.
_FROM_A_SHELL = {
    128 + signal.Signals[f"SIG{name}"]: signal.Signals[f"SIG{name}"]
    for name in ("KILL", "TERM", "SEGV", "ABRT", "BUS", "ILL", "FPE")
}
_POOL_WORKER_DIED = re.compile(r"BrokenProcessPool|TerminatedWorkerError|killed by signal|SIGKILL")
# In the words of torchrun, and of Lightning.
# multiprocessing says what it has freed after the job's end.
_TRACKERS_REPORT = re.compile(r"(?m)^.*UserWarning: resource_tracker: .*(?:\n +warnings\.warn\(.*)?")
_RANK_DIED = re.compile(
    r"rank +: (\d+) \(local_rank: \d+\)\s+exitcode +: -(\d+)"
    r"|\[rank: (\d+)\] Child process with PID \d+ terminated with code -(\d+)"
)
_FRAME = re.compile(r'File "([^"]+)", line (\d+),? in (\S+)')
_COPIED = ("pid", "host", "start", "start_reason", "started", "seconds", "peak_memory", "stack", "gpus")
_EVIDENCE = ("batch_size", "requested_batch_size", "last_step", "checkpointed", "used_xla_cache")
_NOT_THE_USERS = r"/lib/python\d|^<|/isorun/(child|job|keeper|pickling|predictions|system|core)/"


def metrics_of(ending: Ending) -> Metrics:
    """Return the metrics that the keeper settled."""
    return (ending.returned and ending.returned.metrics) or ending.reported


def judge(attempt: Attempt, ending: Ending, settings: Settings) -> None:
    """Fill `attempt` in from `ending`."""
    for name in (*_COPIED, *_EVIDENCE):
        if (value := getattr(ending, name)) is not None:
            setattr(attempt, name, value)
    for warning in ending.warnings:
        attempt.warn(warning["kind"], warning["message"])
    if returned := ending.returned:
        if attempt.device != "gpu":  # NVML has seen it on a GPU, perhaps in a subprocess.
            attempt.device = returned.device or attempt.device
        attempt.peak_device_memory = max(attempt.peak_device_memory or 0, returned.device_memory or 0) or None
        attempt.unread_params = returned.unread_params
        attempt.epoch, attempt.fit_epochs = returned.epoch, returned.fit_epochs
        attempt.length = returned.length
        attempt.newest_rows_unseen = returned.newest_rows_unseen
        attempt.class_count, attempt.absent_classes = returned.class_count, returned.absent_classes
        attempt.stack = attempt.stack or returned.traceback
    attempt.outcome, attempt.message = _classify(attempt, ending, settings)
    attempt.over_cap = ending.stopped == Stop.MEMORY and bool(settings.max_memory)
    if attempt.outcome in OUT_OF_MEMORY:
        attempt.allocation = error_patterns.failed_allocation(attempt.message or "")
    if attempt.disk_full:
        attempt.remedy = "The log shows which file. Free some space there (see `isorun clean`), then resume."
    elif process_limit.out_of_processes(ending):
        attempt.out_of_processes = True
        attempt.remedy = "Raise the limit on processes (`ulimit -u`, or a container's), or lower --threads."
    elif not attempt.fatal:
        attempt.remedy = _REMEDIES.get(attempt.outcome)


def _classify(attempt: Attempt, ending: Ending, settings: Settings) -> tuple[Outcome, str | None]:
    returned = ending.returned
    if ending.stopped:
        return _stopped(Stop(ending.stopped), ending, settings)
    # A call is not resumed, and its error is its caller's to handle.
    if error_patterns.is_disk_full(ending) and settings.task not in CALL_TASKS:
        attempt.disk_full = True
        return Outcome.EXCEPTION, "the disk is full" + (f" on {ending.full_node}" if ending.full_node else "")
    if ending.lost:
        return Outcome.LOST, ending.lost
    is_whole = returned is not None and returned.how in ("returned", "pruned") and not ending.torn_file
    if not is_whole and (found := _of_rank(attempt, ending)):
        return found
    if ending.handled_signal and (not returned or returned.how in ("returned", "exited")):
        return Outcome.KILLED, f"{_signal_name(ending.handled_signal)} cut it short, and it ended by itself"
    if ending.torn_file and ending.signal not in _FROM_OUTSIDE:
        how = _signal_name(ending.signal) if ending.signal else f"status {ending.exit_code}"
        return (
            Outcome.CRASH,
            f"the worker returned, but its process ended with {how} while it wrote {ending.torn_file}",
        )
    if returned is None or (returned.how == "returned" and ending.signal in _FROM_OUTSIDE):
        return _without_result(attempt, ending, settings)
    match returned.how:
        case "returned":
            return _finished(attempt, ending)
        case "raised":
            return _raised(attempt, returned, ending)
        case "exited" if settings.command:
            return _without_result(attempt, ending, settings)
        case "exited":
            outcome = Outcome.EXCEPTION if ending.exit_code else Outcome.NO_RESULT
            return outcome, f"the worker called {returned.message} and returned no result"
    return Outcome(returned.how), returned.message


def _of_rank(attempt: Attempt, ending: Ending) -> tuple[Outcome, str] | None:
    """Why a rank of distributed training ended. The other ranks, and its launcher, only fail in turn."""
    deaths = [(each[1] or each[3], int(each[2] or each[4])) for each in _RANK_DIED.finditer(ending.log_tail)]
    # A launcher ends the survivors with SIGTERM, and a rank aborts when its peer has gone.
    sudden = [each for each in deaths if each[1] not in (signal.SIGTERM, signal.SIGABRT)]
    if ending.failed_rank and not sudden:
        failure = Returned(**known_fields(Returned, ending.failed_rank))
        if failure.how != "raised":
            return Outcome(failure.how), failure.message or ""
        outcome, message = _raised(attempt, failure, ending)
        attempt.stack = failure.traceback
        return outcome, f"rank {ending.failed_rank['rank']}: {message}"
    for rank, number in (sudden or deaths)[:1]:
        if number == signal.SIGKILL and ending.oom_kills:
            return Outcome.HOST_OOM, f"the kernel killed rank {rank} for lack of memory (SIGKILL)"
        outcome = Outcome.KILLED if number in _FROM_OUTSIDE else Outcome.CRASH
        return outcome, f"rank {rank} was ended by {_signal_name(number)}"
    return None


def _stopped(reason: Stop, ending: Ending, settings: Settings) -> tuple[Outcome, str | None]:
    match reason:
        case Stop.TIMEOUT:
            limit = format_duration(settings.timeout or 0)
            return Outcome.TIMEOUT, f"still running after --timeout {limit}{_place(ending.stack)}"
        case Stop.STALL:
            limit = format_duration(settings.stall_timeout or 0)
            return Outcome.TIMEOUT, f"no output or report for --stall-timeout {limit}{_place(ending.stack)}"
        case Stop.MEMORY if not settings.max_memory:
            return Outcome.HOST_OOM, "went over the memory that Slurm granted"
        case Stop.MEMORY:
            return Outcome.HOST_OOM, f"went over --max-memory {format_size(settings.max_memory or 0)}"
        case Stop.GPU_MEMORY:
            return Outcome.DEVICE_OOM, "went over its share of the GPU"
        case Stop.PRESSURE:
            return Outcome.INTERRUPTED, "stopped to free memory for older jobs"
    return Outcome(reason.value), None


def _finished(attempt: Attempt, ending: Ending) -> tuple[Outcome, str | None]:
    metrics = metrics_of(ending)
    for name in ("loss", "val_loss"):
        if not math.isfinite(metrics.get(name, 0)):
            return Outcome.DIVERGED, f"the final {name} is {metrics[name]}"
    if ending.exit_code != 0:
        how = _signal_name(ending.signal) if ending.signal else f"status {ending.exit_code}"
        attempt.warn("unclean_exit", f"the worker returned, and then its process ended with {how}")
    return Outcome.SUCCEEDED, None


def _raised(attempt: Attempt, returned: Returned, ending: Ending) -> tuple[Outcome, str]:
    found = error_patterns.in_exceptions(returned.errors, attempt.device, ending.log_tail)
    error = returned.errors[found.link if found else 0]
    message = _summary(error["type"], error["message"])
    if found:
        return found.outcome, ("probably out of memory: " if found.probable else "") + message
    if ending.oom_kills and _POOL_WORKER_DIED.search(message):
        return Outcome.HOST_OOM, f"the kernel killed one of its processes for memory: {message}"
    attempt.fatal = returned.fatal
    return Outcome.EXCEPTION, one_line(error["message"], 1000) if returned.fatal else message


def _summary(kind: str, message: str) -> str:
    """Return an exception as one line, without the frames that TensorFlow puts in a graph's error."""
    lines = [line for line in message.splitlines() if line.strip()]
    if "Graph execution error" in message:
        noise = (" ", "\t", "Graph execution error", "Detected at node", "Hint:", "<stack traces")
        lines = [line for line in lines if not line.startswith(noise)] or lines
    return one_line(f"{kind}: {' '.join(lines)}" if lines else kind, 500)


def _without_result(attempt: Attempt, ending: Ending, settings: Settings) -> tuple[Outcome, str]:
    """Classify a process that ended without writing a result, from its signal, status and log."""
    number = ending.signal or (_FROM_A_SHELL.get(ending.exit_code or 0) if settings.command else None)
    if ending.oom_kills and (number == signal.SIGKILL or ending.exit_code == 128 + signal.SIGKILL):
        return Outcome.HOST_OOM, "the kernel killed it for lack of memory (SIGKILL)"
    if number and number in _FROM_OUTSIDE:
        return Outcome.KILLED, f"killed by {_signal_name(number)}"
    if ending.exit_code == 0:
        return Outcome.NO_RESULT, "the process exited with status 0 and no result"
    if number:
        how = f"{_signal_name(number)} ({signal.strsignal(number)}){_place(ending.stack)}"
    else:
        how = f"exited with status {ending.exit_code}"
    gave_up = number in (None, signal.SIGABRT)
    if gave_up and (last := _TRACKERS_REPORT.sub("", ending.log_tail).strip().splitlines()):
        how += f"; its last line: {one_line(last[-1], 300)}"
    found = error_patterns.in_log(ending.log_tail, attempt.device) if gave_up else None
    if found:
        return found.outcome, how
    return Outcome.EXCEPTION if settings.command and not number else Outcome.CRASH, how


def _signal_name(number: int) -> str:
    return next((member.name for member in signal.Signals if member == number), f"signal {number}")


def _place(stack: str | None) -> str:
    """The innermost frame of the main or the faulting thread, preferring the user's own code."""
    threads = (stack or "").split("\n\n")
    thread = next((text for text in threads if "Current thread" in text), threads[-1])
    frames = _FRAME.findall(thread)
    own = [frame for frame in frames if not re.search(_NOT_THE_USERS, frame[0])]
    if not frames:
        return ""
    path, line, function = (own or frames)[0]
    return f" in {function} ({path.rpartition('/')[2]}:{line})"
