"""The local backend: fits a run to this machine's cores and devices."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from isorun.core import spelling
from isorun.core.records import Terms
from isorun.core.settings import Settings
from isorun.core.text import plural
from isorun.core.units import format_size
from isorun.devices import inventory, packing, shares
from isorun.errors import UsageError
from isorun.launch.base import Launcher
from isorun.launch.local import LocalLauncher
from isorun.launch.templates import Templates
from isorun.supervisor.run_state import RunState
from isorun.system.host import Host

# Under --gpu-memory auto no size is known yet, and more jobs than this seldom make a GPU faster.
_AUTO_JOBS_PER_GPU = 4


def jobs_at_once(settings: Settings) -> int | None:
    """Return how many jobs the cores and devices allow. Lack of memory may admit fewer."""
    wanted = settings.jobs or max(1, Host().cores() // (settings.threads or 1))
    return min(wanted, _device_slots(settings) or wanted)


def _device_slots(settings: Settings) -> int | None:
    """Return how many jobs the accelerators can hold, or None if there are none."""
    found = inventory.take(shares.kind_asked_for(settings), settings.tpu)
    if found.kind != "gpu":
        return len(found.devices) or None
    count = settings.gpus or 1
    if settings.gpu_memory == "auto":
        return settings.jobs or len(found.devices) * _AUTO_JOBS_PER_GPU // count
    return packing.at_once(shares.Shares(settings, found.devices).need(0, Terms()), found.devices)


def _check_devices(settings: Settings) -> None:
    """Refuse a run that asks for devices which are not here."""
    kind = shares.kind_asked_for(settings)
    if kind not in ("gpu", "tpu"):
        return
    if settings.device == "auto" and settings.tpu and (settings.gpus or settings.gpu_memory):
        raise UsageError(
            f"{spelling.option('--tpu')} does not go with {spelling.option('--gpus')} or "
            f"{spelling.option('--gpu-memory')}. Drop one, or choose with {spelling.option('--device')}."
        )
    found, count = inventory.take(kind, settings.tpu), settings.gpus or 1
    if not found.devices:
        remote = f"name a remote one with {spelling.option('--tpu')}, " if kind == "tpu" else ""
        raise UsageError(
            f"A {kind.upper()} was asked for, but {found.why_missing}. See `isorun doctor`, {remote}or give "
            f"{spelling.option('--device cpu')}."
        )
    if kind == "gpu" and count > len(found.devices):
        raise UsageError(
            f"{spelling.option('--gpus')} {count} is more than the {plural(len(found.devices), 'GPU')} here. "
            "Lower it."
        )
    if kind == "gpu" and count > 1 and any(device.id.startswith("MIG-") for device in found.devices):
        raise UsageError(
            f"A process can use only one MIG instance. Drop {spelling.option('--gpus')}, or hide the "
            "instances."
        )
    largest = shares.largest_share(found.devices, count)
    if isinstance(settings.gpu_memory, int) and largest and settings.gpu_memory > largest:
        raise UsageError(
            f"{spelling.option('--gpu-memory')} {format_size(settings.gpu_memory)} is more than the "
            f"{format_size(largest)} that a GPU here has. Lower it, or drop it to give each job a whole GPU."
        )


def fit(settings: Settings, jobs: int) -> Settings:
    """Check the devices, and share the cores between the jobs that can run at once."""
    _check_devices(settings)
    if settings.threads:
        return settings
    at_once = min(jobs_at_once(settings) or 1, max(1, jobs))
    return replace(settings, threads=max(1, Host().cores() // at_once))


def launcher_for(
    runs: list[RunState], templates: Templates | None, interrupted: Callable[[], object]
) -> Launcher:
    return LocalLauncher(templates)
