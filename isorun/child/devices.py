"""Restricts the child to its devices, and records which kind it really used."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from isorun.child import frameworks
from isorun.core.hardware import RESERVED_VARIABLE
from isorun.core.protocol import Returned, Spec
from isorun.system import process_tree

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_ADVICE = "See `isorun doctor`, or give --device cpu"
# CPU seconds in subprocesses: more than libraries' helper commands use, less than a framework's import.
_SUBPROCESS_SECONDS = 1.0
# The tasks that are expected to use the accelerator.
_ON_DEVICE = ("train", "predict", "call")


def prepare(spec: Spec) -> None:
    """Set the variables that frameworks read when their runtime starts, which is after the fork."""
    os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = str(spec.threads)
    # By default a framework takes most of a GPU at once, which would hide the job's real peak.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "false" if spec.one_region else "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "true" if spec.one_region else "false")
    if spec.device in ("cpu", "tpu"):
        os.environ[_VISIBLE] = ""
    elif spec.gpus:
        os.environ[_VISIBLE] = ",".join(spec.gpus)
    if spec.gpus or spec.tpu:
        os.environ[RESERVED_VARIABLE] = "1"
    if spec.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
        if jax := sys.modules.get("jax"):
            jax.config.update("jax_platforms", "cpu")
    frameworks.set_jax_fraction(spec, of_whole_gpu=False)
    if spec.tpu:
        from isorun.job import tpus

        tpus.prepare(spec)


def enforce(spec: Spec, warn: Callable[[str, str], None]) -> None:
    """Hold the worker to its devices and its share of their memory. Call this before loading the worker."""
    if spec.device == "cpu" and sys.platform == "darwin":
        frameworks.hide_metal()
    if spec.gpus:
        _keep_visible(",".join(spec.gpus), warn)
    if spec.task in _ON_DEVICE and (spec.gpus or spec.gpu_memory or spec.device in ("gpu", "tpu")):
        frameworks.guard(spec)


def _keep_visible(reserved: str, warn: Callable[[str, str], None]) -> None:
    """Ignore a worker's own choice of GPU, since many scripts pick GPU 0. Hiding all GPUs is allowed."""
    putenv, ours = os.putenv, set(reserved.split(","))

    def allowed(wanted: str) -> str:
        if not wanted.strip() or wanted.strip().startswith("-") or set(wanted.split(",")) <= ours:
            return wanted
        warn("gpu_choice", f"the worker sets {_VISIBLE}, but keeps the GPU that it was given")
        return reserved

    def guarded(name: Any, value: Any) -> None:
        putenv(name, allowed(os.fsdecode(value)) if os.fsdecode(name) == _VISIBLE else value)

    class Environment(os._Environ[str]):
        """PyTorch counts GPUs from `os.environ`, and subprocesses often get a copy of it."""

        def __setitem__(self, name: str, value: str) -> None:
            super().__setitem__(
                name, allowed(value) if name == _VISIBLE and isinstance(value, str) else value
            )

    os.putenv = guarded
    os.environ.__class__ = Environment


def record_device(spec: Spec, returned: Returned, warn: Callable[[str, str], None]) -> Returned:
    """Record where the job ran. If it fell back to the CPU, warn, or fail it if a device was required."""
    kind = frameworks.used()
    expected = "gpu" if spec.gpus else "tpu" if spec.tpu else spec.device
    if not _has_accelerator(spec):
        kind = kind or "cpu"
    elif kind == "cpu" and _used_subprocesses():
        kind = None
    if kind == "cpu" and expected in ("gpu", "tpu") and returned.how == "returned" and spec.task == "train":
        if spec.device == "auto":
            warn(f"{expected}_unused", f"it ran on the CPU although it had a {expected.upper()}. {_ADVICE}")
        else:
            message = frameworks.fallback_message(spec)
            print(message, file=sys.stderr)
            errors = [{"type": "DeviceError", "types": ["DeviceError"], "message": message}]
            returned = Returned("raised", errors=errors, fatal=True)
    returned.device = kind
    returned.device_memory = frameworks.peak_memory() if kind in ("gpu", "tpu") else None
    return returned


def _has_accelerator(spec: Spec) -> bool:
    """Return whether the job could see an accelerator, which an unknown library may then have used."""
    if spec.device == "cpu":
        return False
    return bool(spec.gpus or spec.tpu) or spec.device != "auto" or "GPU-" in os.environ.get(_VISIBLE, "")


def _used_subprocesses() -> bool:
    """Return whether subprocesses may have done the work, as under PyTorch's DistributedDataParallel."""
    times = os.times()
    return times.children_user + times.children_system > _SUBPROCESS_SECONDS or bool(
        process_tree.children(os.getpid())
    )
