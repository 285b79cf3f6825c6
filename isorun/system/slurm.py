"""The CPUs and memory that Slurm granted on this node. Many clusters do not enforce them with cgroups."""

from __future__ import annotations

import os

_MIB = 1 << 20


def cores() -> int | None:
    return _number("SLURM_CPUS_PER_TASK") or _number("SLURM_CPUS_ON_NODE")


def memory() -> int | None:
    """Return the bytes from --mem, --mem-per-cpu or --mem-per-gpu. `--mem=0` means the whole node."""
    cpus = _number("SLURM_CPUS_ON_NODE") or cores() or 1
    mebibytes = (
        _number("SLURM_MEM_PER_NODE")
        or (_number("SLURM_MEM_PER_CPU") or 0) * cpus
        or (_number("SLURM_MEM_PER_GPU") or 0) * (_number("SLURM_GPUS_ON_NODE") or 1)
    )
    return mebibytes * _MIB or None


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return int(text) or None if text.isdecimal() and len(text) < 16 else None
