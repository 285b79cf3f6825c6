"""Types for GPUs and TPUs: a device, its current usage, and a job's claim on it."""

from __future__ import annotations

from typing import NamedTuple

MIB = 1 << 20
GIB = 1 << 30
# GPU memory that a process uses outside its framework's allocator: the CUDA context and kernels.
CONTEXT_ALLOWANCE = 600 * MIB
# Set in a job that holds devices, so that an isorun started by that job does not wait for them.
RESERVED_VARIABLE = "ISORUN_DEVICES_RESERVED"


class Device(NamedTuple):
    """A GPU, a MIG instance or a whole TPU. A field that is None is unknown."""

    # For a GPU, what goes into CUDA_VISIBLE_DEVICES.
    id: str
    label: str
    name: str | None = None
    total: int | None = None
    # False where the driver admits one process at a time.
    shareable: bool = True


class GpuProcess(NamedTuple):
    """A process that holds memory on a GPU."""

    pid: int
    memory: int
    ancestors: frozenset[int] = frozenset()
    # False for a graphics-only process, such as a desktop.
    computes: bool = True


class Reading(NamedTuple):
    """A GPU's usage at one moment. A field that is None is unknown."""

    used: int | None = None
    processes: tuple[GpuProcess, ...] | None = None
    # The percentage of recent time in which a kernel ran.
    busy: int | None = None
    lost: bool = False


class Claim(NamedTuple):
    """One job's reservation of devices or, with `waiting_since`, its place in the queue for them."""

    # The pid of the isorun command that runs the job.
    owner: int
    # Reserved bytes by device id; None is the whole device. Other isorun commands read this name.
    cards: dict[str, int | None]
    # Bytes that processes outside isorun held on each device when the claim was made.
    outside: dict[str, int]
    waiting_since: float | None = None
