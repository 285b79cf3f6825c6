"""`isorun doctor`: checks that this machine can run jobs, and gives a remedy for each problem."""

from __future__ import annotations

import json
import os
import platform
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib import metadata, util
from pathlib import Path
from typing import NamedTuple

import isorun
from isorun.core.hardware import GIB
from isorun.core.protocol import Spec
from isorun.core.records import Attempt, Outcome
from isorun.core.settings import Settings
from isorun.core.units import format_size
from isorun.devices import inventory, nvml, packing, reservations
from isorun.devices.allocator import Allocator
from isorun.devices.inventory import Inventory
from isorun.errors import IsorunError
from isorun.launch.base import Ended
from isorun.launch.local import LocalLauncher
from isorun.policy import outcomes
from isorun.store import database
from isorun.store.folders import Store
from isorun.system import lock
from isorun.system.cgroup import Cgroup
from isorun.system.host import Host

OK, WARNING, FAULT = "ok", "warning", "fault"
_PACKAGES = ("tensorflow", "keras", "jax", "torch", "numpy", "scikit-learn", "optuna", "nvidia-ml-py", "ray")
_SEEN_FILE = "seen.json"
_CHILD_TIME = 120.0
_GPU_BUILDS = {
    "tensorflow": "Install TensorFlow's CUDA libraries: pip install 'isorun[cuda]'.",
    "jax": "Install JAX's CUDA plugin: pip install 'jax[cuda12]'.",
    "torch": "Install a CUDA build of PyTorch that this driver supports.",
}


class Finding(NamedTuple):
    topic: str
    status: str
    detail: str
    remedy: str | None = None


def examine(store: str | None) -> Iterator[Finding]:
    """Yield the findings, the quick ones first."""
    yield _versions()
    yield from _host()
    yield from _oom_policy()
    yield from _store(Store(store).path)
    found = inventory.take("auto")
    yield from _gpus()
    chips = inventory.tpu_chips()
    yield Finding("TPU", OK, ", ".join(chips) or "none on this machine")
    if found.devices:
        yield _reservations()
    frameworks = [name for name in _GPU_BUILDS if util.find_spec(name)]
    if not frameworks:
        yield Finding("framework", WARNING, "none is installed", "pip install tensorflow")
    for name in frameworks:
        yield from _framework(name, found)


def _versions() -> Finding:
    versions = [f"isorun {isorun.__version__}", f"Python {platform.python_version()}"]
    versions.append(f"SQLite {sqlite3.sqlite_version}")
    for name in _PACKAGES:
        if (package := next(iter(metadata.distributions(name=name)), None)) is not None:
            versions.append(f"{name} {package.version}")
    return Finding("versions", OK, ", ".join(versions))


def _host() -> Iterator[Finding]:
    import psutil

    host = Host()
    cores, present = host.cores(), os.cpu_count() or 1
    yield Finding("cores", OK, f"{cores}" + (f", limited from {present}" if cores < present else ""))
    (free, total), fitted = host.memory(), psutil.virtual_memory().total
    detail = f"{format_size(free)} free of {format_size(total)}"
    detail += f", limited from {format_size(fitted)}" if total < fitted else ""
    if free < GIB:
        yield Finding("memory", WARNING, detail, "End other programs, or raise the container's memory limit.")
    else:
        yield Finding("memory", OK, detail)


def _oom_policy() -> Iterator[Finding]:
    """Warn where one job that the kernel kills for memory would end the whole run."""
    cgroup = Cgroup()
    effect = "so if the kernel kills one job for memory, isorun and all other jobs end too"
    limit = "Give --max-memory well below the limit, so that isorun stops the job first."
    if cgroup.oom_kills_group():
        remedy = f"{limit} On Kubernetes 1.32 or later, the kubelet's singleProcessOOMKill turns this off."
        yield Finding("OOM kills", WARNING, f"the cgroup sets memory.oom.group, {effect}", remedy)
    elif service := cgroup.systemd_service():
        unit, of_user = service
        scope = "--user" if of_user else "--system"
        with suppress(OSError, subprocess.TimeoutExpired):
            command = ["systemctl", scope, "show", "--property=OOMPolicy", "--value", "--", unit]
            policy = subprocess.run(command, capture_output=True, text=True, timeout=5).stdout.strip()
            if policy in ("stop", "kill"):
                remedy = f"Set OOMPolicy=continue in that unit. Or: {limit}"
                yield Finding("OOM kills", WARNING, f"{unit} has OOMPolicy={policy}, {effect}", remedy)


def _store(path: Path) -> Iterator[Finding]:
    """Check that the store is writable and can be locked. If it does not exist, check its parent folder."""
    place = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    try:
        with tempfile.TemporaryDirectory(prefix=".isorun-doctor-", dir=place) as scratch:
            free = shutil.disk_usage(scratch).free
            with lock.Lock(Path(scratch, "lock"), "A trial lock"):
                locks = lock.is_held(Path(scratch, "lock"))
            ledger = Path(scratch, "ledger")
            with database.explained(ledger), closing(database.open_for_writing(ledger)) as connection:
                connection.execute("CREATE TABLE trial (number INT)")
    except (OSError, IsorunError) as error:
        cause = f"cannot write to {place}: {error.strerror}" if isinstance(error, OSError) else str(error)
        yield Finding("store", FAULT, cause, "Give --store, or set ISORUN_STORE to, a writable folder.")
        return
    detail = f"{path}, {format_size(free)} free" + (
        ", on a network disk" if database.on_network(place) else ""
    )
    if free < GIB:
        yield Finding(
            "store", WARNING, detail, "Free some space (see `isorun clean`), or use another --store."
        )
    else:
        yield Finding("store", OK, detail)
    if locks:
        yield Finding("locking", OK, "flock and SQLite work in the store")
    else:
        remedy = "Use a --store on a local disk, or mount this one with flock support."
        yield Finding("locking", FAULT, "flock excludes nobody, so two commands could share a run", remedy)


def _gpus() -> Iterator[Finding]:
    found = inventory.gpus()
    if not found.devices:
        if "CUDA_VISIBLE_DEVICES" in (found.why_missing or ""):
            yield Finding("GPU", WARNING, found.why_missing or "", "Unset the variable, or name a GPU in it.")
        elif nvml.library_exists() or os.path.exists("/dev/nvidiactl"):
            remedy = "Check nvidia-smi. Reboot after a driver update; start a container with --gpus all."
            yield Finding("GPU", FAULT, found.why_missing or "", remedy)
        else:
            yield Finding("GPU", OK, "none: there is no NVIDIA driver")
        return
    yield Finding("driver", OK, f"NVIDIA {nvml.connect().driver_version() or 'of unknown version'}")
    allocator = Allocator()
    with closing(allocator.claims):
        views = [allocator.look(found, device, allocator.claims.all()) for device in found.devices]
    for view in views:
        device, used = view.state.device, view.reading.used
        detail = ", ".join(filter(None, (device.name, device.id)))
        if view.reading.lost:
            yield Finding(
                device.label, FAULT, f"{detail}: it is lost", "Reboot, and check its power and seating."
            )
        elif device.total is None or used is None:
            numbered = device.id.isdigit()
            remedy = "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or use UUIDs." if numbered else "Run one job on it."
            yield Finding(
                device.label, WARNING, f"{detail}: its memory is unknown, so jobs cannot share it", remedy
            )
        else:
            detail += f": {format_size(device.total - used)} free of {format_size(device.total)}"
            detail += f", reserved by {len(view.claims)} of isorun's jobs" if view.claims else ""
            if view.state.outside > packing.overhead(device):
                remedy = "End that process, or fit jobs beside it with --gpu-memory SIZE."
                yield Finding(
                    device.label, WARNING, f"{detail}; held by {view.describe_outside_use()}", remedy
                )
            else:
                yield Finding(
                    device.label, OK, detail + ("" if device.shareable else "; one process at a time")
                )


def _reservations() -> Finding:
    with closing(reservations.Claims()) as shared:
        problem = shared.try_out()
    if problem:
        remedy = f"Set {reservations.FOLDER_VARIABLE}, for all users, to a folder that they can all write to."
        return Finding("reservations", FAULT, f"{problem}, so two commands may pick one device", remedy)
    return Finding("reservations", OK, f"shared through {reservations.folder()}")


def _framework(name: str, found: Inventory) -> Iterator[Finding]:
    attempt, seen = _in_child(name, found, "fork" if sys.platform == "linux" else "exec")
    why_not = attempt.start_reason
    if attempt.outcome is not Outcome.SUCCEEDED and attempt.start != "exec":
        failure = attempt.message
        attempt, seen = _in_child(name, found, "exec")
        if attempt.outcome is Outcome.SUCCEEDED:
            yield Finding(f"{name} fork", FAULT, f"a forked child fails: {failure}", "Give --start exec.")
    elif attempt.start == "fork":
        yield Finding(f"{name} fork", OK, "forking is safe")
    elif attempt.outcome is Outcome.SUCCEEDED:
        detail = f"each job starts a new interpreter: {why_not or 'forking is safe only on Linux'}"
        yield Finding(f"{name} fork", WARNING, detail, "Nothing is needed; jobs start a few seconds later.")
    if attempt.outcome is not Outcome.SUCCEEDED:
        remedy = (
            "Free the device's memory." if attempt.outcome is Outcome.DEVICE_OOM else f"Reinstall {name}."
        )
        yield Finding(name, FAULT, f"a child cannot compute: {attempt.message}", remedy)
    elif found.devices and not seen[found.kind]:
        remedy = _GPU_BUILDS[name] if found.kind == "gpu" else f"Install a TPU build of {name}."
        # A framework that Keras does not train with may be installed for the CPU on purpose.
        status = FAULT if name == _keras_backend() else WARNING
        if found.kind == "tpu" and name != "jax":
            remedy = f"Set KERAS_BACKEND=jax, or install a TPU build of {name}."
        yield Finding(name, status, f"a child sees no {found.kind.upper()}, and would run on the CPU", remedy)
    else:
        yield Finding(name, OK, f"a child computes on {', '.join(seen['gpu'] + seen['tpu']) or 'the CPU'}")


def _keras_backend() -> str:
    """Return the backend that Keras would choose, without importing it."""
    configured = "tensorflow"
    with suppress(OSError, ValueError, KeyError, TypeError):
        home = Path(os.environ.get("KERAS_HOME") or os.path.expanduser("~/.keras"))
        configured = json.loads((home / "keras.json").read_bytes())["backend"]
    return os.environ.get("KERAS_BACKEND") or configured


def _in_child(name: str, found: Inventory, start: str) -> tuple[Attempt, dict[str, list[str]]]:
    with (
        tempfile.TemporaryDirectory(prefix="isorun-doctor-") as scratch,
        closing(LocalLauncher()) as launcher,
    ):
        folders = [os.path.join(scratch, part) for part in ("attempt", "job", "checkpoints", "cache")]
        spec = Spec(
            "doctor",
            folder=folders[0],
            dir=folders[1],
            checkpoint_dir=folders[2],
            cache_dir=folders[3],
            cwd=scratch,
            task="doctor",
            params={"framework": name, "file": _SEEN_FILE},
            start=start,
            preload=[name],
            timeout=_CHILD_TIME,
            gpus=[device.id for device in found.devices] if found.kind == "gpu" else None,
        )
        launcher.start(spec)
        while not (ended := [event for event in launcher.wait(1) if isinstance(event, Ended)]):
            pass
        attempt = Attempt(1)
        outcomes.judge(attempt, ended[0].ending, Settings(timeout=_CHILD_TIME))
        succeeded = attempt.outcome is Outcome.SUCCEEDED
        return attempt, json.loads(Path(spec.dir, _SEEN_FILE).read_text()) if succeeded else {}
