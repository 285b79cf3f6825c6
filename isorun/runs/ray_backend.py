"""The Ray backend: checks the address, and works out what each job reserves and which files nodes need."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace

from isorun.core import spelling
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.devices.inventory import LOCAL_TPU
from isorun.devices.shares import kind_asked_for
from isorun.errors import UsageError
from isorun.launch.base import Launcher
from isorun.launch.local import LocalLauncher
from isorun.launch.ray.launcher import RayLauncher
from isorun.launch.ray.messages import LOCAL, GatewayConfig
from isorun.launch.remote import inputs
from isorun.launch.templates import Templates
from isorun.supervisor.run_state import RunState
from isorun.system import modules

_AUTO = "auto"
_DEFAULT_PORT = 6379
_ADDRESS = re.compile(r"(\[[\da-fA-F:.]+\]|[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)(?::(\d{1,5}))?", re.ASCII)


def fit(settings: Settings, jobs: int) -> Settings:
    """Default to one thread for each job, since the nodes' sizes are not known and may change."""
    if importlib.util.find_spec("ray") is None:
        raise UsageError(
            f"{spelling.option('--ray')} needs Ray. Install it from a clone of isorun with: pip install "
            '".[ray]"'
        )
    return replace(settings, ray=_checked(settings.ray or ""), threads=settings.threads or 1)


def _checked(address: str) -> str:
    """Return the address with its port. An invalid one is not echoed, as it may hold a secret."""
    if address in (LOCAL, _AUTO):
        return address
    if "://" in address:
        raise UsageError(
            f"{spelling.option('--ray')} takes the head's HOST:PORT (6379 by default), not a Ray Client or "
            "dashboard URL. Run isorun on one of the cluster's nodes, for example through `ray job submit`."
        )
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < (port := int(match[2] or _DEFAULT_PORT)) < 65536:
        raise UsageError(f"{spelling.option('--ray')} takes the head's HOST:PORT, or auto, local or off.")
    return f"{match[1]}:{port}"


def jobs_at_once(settings: Settings) -> int | None:
    return settings.jobs


def launcher_for(
    runs: list[RunState], templates: Templates | None, interrupted: Callable[[], object]
) -> Launcher:
    """Runs that share a launcher share its slots, which are sized for the largest of their jobs."""
    settings = [run.settings for run in runs]
    kinds = set(map(kind_asked_for, settings))
    if "tpu" in kinds and len(kinds) > 1:
        raise UsageError("Runs cannot share a command if only some use a TPU.")
    if not any(run.plan.jobs_left() or run.plan.open_ended for run in runs):
        return LocalLauncher()
    # A remote TPU is no node's resource, and serves one job at a time.
    remote_tpu = "tpu" in kinds and any(each.tpu not in (None, LOCAL_TPU) for each in settings)
    limits = [1 if remote_tpu else each.jobs or 0 for each in settings]
    shares = {each.gpu_memory for each in settings}
    config = GatewayConfig(
        _resolved(settings[0].ray or ""),
        threads=max(each.threads or 1 for each in settings),
        device="cpu" if remote_tpu else min(kinds, key=("tpu", "gpu", "auto", "cpu").index),
        gpu_memory=shares.pop() if len(shares) == 1 else None,
        gpus=max(each.gpus or 0 for each in settings) or None,
        memory=max(each.max_memory or 0 for each in settings) or None,
        limit=max(limits) if all(limits) else None,
        inputs={str(run.folder.cache): _inputs(run) for run in runs},
        python_paths={str(run.folder.cache): _python_path(run) for run in runs},
    )

    def halt(reason: str) -> None:
        for run in runs:
            run.halt(reason, interrupt=True)

    return RayLauncher(config, runs[0].observer.note, halt, interrupted)


def _resolved(address: str) -> str:
    """`auto` means the cluster that this process has joined, if it has."""
    ray = sys.modules.get("ray")
    if address == _AUTO and ray and ray.is_initialized():
        return str(ray.get_runtime_context().gcs_address)
    return address


def _python_path(run: RunState) -> list[str]:
    """Return the folders of the user's modules that the driver finds on its own import path.

    They come from PYTHONPATH or an editable install, which the nodes do not have.
    """
    used = {modules.import_folder(name, path) for name, path in run.sources.imported.items()}
    if WorkerRef.parse(run.sources.worker).is_module and run.sources.root != run.settings.cwd:
        used.add(run.sources.root)
    searched = [os.path.abspath(folder) for folder in sys.path]
    ordered = sorted(used, key=lambda folder: searched.index(folder) if folder in searched else len(searched))
    return [folder for folder in ordered if not inputs.is_installed(folder)]


def _inputs(run: RunState) -> list[str]:
    """What all of a run's jobs read. Installed packages are not sent."""
    settings, sources = run.settings, run.sources
    by_path = WorkerRef.parse(sources.worker).is_file
    roots = [root for root in (sources.root, *settings.import_path) if root and not inputs.is_installed(root)]
    paths = [path for path in sources.files.values() if by_path or not inputs.is_installed(path)]
    paths += [path for root in roots for path in inputs.modules_in(root)]
    paths += [*sources.chosen.values(), *sources.imported.values()]
    for name, path in sources.imported.items():
        if "." not in name and os.path.basename(path) == "__init__.py":
            paths += inputs.modules_in(os.path.dirname(path))
    paths += inputs.command_files(settings.command or [], settings.cwd)
    paths += [path for path in (settings.data, *settings.watch, *settings.link) if path]
    paths += [code.tree] if (code := run.files.guard.code) else []
    return list(dict.fromkeys(paths))
