"""The words for accelerators: cards, what is read from them, and claims on them."""

from __future__ import annotations

from typing import NamedTuple

MIB = 1 << 20
GIB = 1 << 30
# What a process holds on a card beside its framework's allocator: the CUDA context and its kernels.
CONTEXT_ALLOWANCE = 600 * MIB
# Set in a job that has reserved devices, so that an isorun inside it does not wait for them.
RESERVED_VARIABLE = "ISORUN_DEVICES_RESERVED"


class Device(NamedTuple):
    """A GPU, a MIG instance or a whole TPU. None always means unknown."""

    # For a GPU, what goes into CUDA_VISIBLE_DEVICES.
    id: str
    label: str
    name: str | None = None
    total: int | None = None
    # False where the driver admits one process at a time.
    shareable: bool = True


class GpuProcess(NamedTuple):
    """A process with memory on a card."""

    pid: int
    memory: int
    ancestors: frozenset[int] = frozenset()
    # False if it only draws, as a desktop does.
    computes: bool = True


class Reading(NamedTuple):
    used: int | None = None
    processes: tuple[GpuProcess, ...] | None = None
    # The percentage of recent time in which a kernel ran.
    busy: int | None = None
    lost: bool = False


class Claim(NamedTuple):
    """One job's reservation, or its place in the queue for one."""

    # The isorun process, of which the job is a descendant.
    owner: int
    # Bytes on each card; None is the whole card.
    cards: dict[str, int | None]
    # What others held on each card when the claim was made.
    outside: dict[str, int]
    waiting_since: float | None = None
