"""Caps the GPU memory of TensorFlow, JAX and PyTorch, and finds out which device they used.

Nothing here imports a framework or starts its runtime, so a worker can still configure its devices first.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from operator import attrgetter
from typing import Any

from isorun.core.hardware import MIB
from isorun.core.protocol import Spec
from isorun.errors import DeviceError
from isorun.system.import_hooks import around_first_call, when_imported

_TF_CONTEXT = "tensorflow.python.eager.context"
_JAX_BRIDGE = "jax._src.xla_bridge"
# Old releases of JAX know only the first, and new ones refuse to start if both are set.
_JAX_FRACTION, _NEW_JAX_FRACTION = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
# JAX stops at 75% by default, which could make a whole GPU smaller than a share of one.
_WHOLE_GPU = "0.95"
_KERAS_IMPORTS_ON_USE = {
    "jax": ("jax.experimental.multihost_utils", "jaxlib.mlir.dialects.mhlo"),
    "torch": ("keras.src.backend.torch.optimizers.torch_adam",),
}
_JAX_KINDS = {"gpu": "gpu", "cuda": "gpu", "rocm": "gpu", "tpu": "tpu"}


class ChangedInternalsError(DeviceError):
    """This version of a framework lacks a private attribute that isorun relies on."""

    def __init__(self, module: str, attribute: str) -> None:
        name = module.partition(".")[0]
        version = getattr(sys.modules.get(name), "__version__", "(unknown version)")
        self.cause = f"{name} {version} has no {module}.{attribute}"
        super().__init__(
            f"isorun cannot keep the job to its device, as {self.cause}. "
            f"Upgrade isorun, install an earlier {name}, or give --device cpu."
        )


def _private(module: str, attribute: str) -> Any:
    try:
        return attrgetter(attribute)(sys.modules[module])
    except (KeyError, AttributeError):
        raise ChangedInternalsError(module, attribute) from None


def late_imports() -> Iterator[str]:
    """Yield what the frameworks that are loaded by now would otherwise import in every child."""
    if keras := sys.modules.get("keras"):
        yield "tensorflow"  # keras.utils.set_random_seed imports it on every backend.
        yield from _KERAS_IMPORTS_ON_USE.get(keras.backend.backend(), ())
    if "torch" in sys.modules:
        yield "torch._dynamo"  # Making any optimizer imports it, which takes seconds.
    if sys.modules.keys() & {"lightning", "pytorch_lightning"} and find_spec("omegaconf"):
        yield "omegaconf"  # Each checkpoint imports it, if it is installed.
    if "transformers" in sys.modules and find_spec("torch") and find_spec("accelerate"):
        yield "transformers.trainer"  # The package itself imports nothing until it is used.


def warm_up() -> None:
    """Do once what each child would: torch.compile hashes all of PyTorch's source for its cache's keys."""
    with suppress(Exception):
        sys.modules["torch._inductor.codecache"].torch_key()


def started_runtime() -> str | None:
    """Return the name of a framework whose runtime has started in this process, if any has."""
    if "tensorflow" in sys.modules and _private(_TF_CONTEXT, "context_safe")() is not None:
        return "TensorFlow"
    return "JAX" if "jax" in sys.modules and _private(_JAX_BRIDGE, "_backends") else None


def hide_metal() -> None:
    """Hide Apple's GPU from TensorFlow, which CUDA_VISIBLE_DEVICES does not do."""
    when_imported({"tensorflow": lambda tf: tf.config.set_visible_devices([], "GPU")})


def fallback_message(spec: Spec) -> str:
    if spec.device == "tpu":
        return (
            "A TPU was asked for, and the job would have run on the CPU. Build the model under "
            "job.strategy().scope(), and check the framework's TPU build with `isorun doctor`."
        )
    return (
        "A GPU was asked for, and the job would have run on the CPU: its framework cannot use the GPU, or "
        "the worker does not. See `isorun doctor`."
    )


def guard(spec: Spec) -> None:
    """Cap each framework when it starts, and fail at that moment if it cannot use the required device."""

    def tensorflow(module: Any) -> None:
        _private(_TF_CONTEXT, "Context.ensure_initialized")
        around_first_call(
            sys.modules[_TF_CONTEXT].Context, "ensure_initialized", lambda: _start_tensorflow(spec)
        )

    def jax(module: Any) -> None:
        _private(_JAX_BRIDGE, "backends")
        around_first_call(
            sys.modules[_JAX_BRIDGE],
            "backends",
            lambda: set_jax_fraction(spec, True),
            lambda: _check_jax(spec),
        )

    def torch(module: Any) -> None:
        if spec.gpu_memory:
            _private("torch.cuda", "_lazy_call")(lambda: _cap_torch(module, spec.gpu_memory or 0))
        around_first_call(module, "is_available", lambda: None, lambda: _check_torch(spec, module))

    when_imported({"tensorflow": tensorflow, "jax": jax, "torch.cuda": torch})


def _trains_with(spec: Spec, name: str) -> bool:
    """Return whether `name` is the only framework that could be training. tf.data may just be feeding JAX."""
    # Keras asks PyTorch for a GPU while it is itself still being imported, before `keras.config` exists.
    keras = sys.modules.get("keras.src.backend.config")
    named = {module.partition(".")[0] for module in spec.preload} & {"jax", "torch", "tensorflow"}
    if keras and ("keras" in spec.preload or not named):
        named.add(keras.backend())
    return named == {name} and bool(spec.preload)


def _start_tensorflow(spec: Spec) -> None:
    config = sys.modules["tensorflow"].config
    gpus = config.get_visible_devices("GPU")
    if spec.device == "gpu" and not gpus and _trains_with(spec, "tensorflow"):
        raise DeviceError(fallback_message(spec))
    for gpu in gpus if spec.gpu_memory else ():
        cap = (spec.gpu_memory or 0) // MIB
        parts = config.get_logical_device_configuration(gpu) or [config.LogicalDeviceConfiguration(cap)]
        scale = min(1, cap / sum(part.memory_limit for part in parts))
        limited = [part._replace(memory_limit=int(part.memory_limit * scale)) for part in parts]
        config.set_logical_device_configuration(gpu, limited)


def set_jax_fraction(spec: Spec, of_whole_gpu: bool) -> None:
    """Set JAX's memory limit. A share overrides the user's own setting, and a whole GPU does not."""
    if spec.gpu_memory and spec.gpu_total:
        os.environ.pop(_NEW_JAX_FRACTION, None)
        os.environ[_JAX_FRACTION] = f"{min(1, spec.gpu_memory / spec.gpu_total):.6f}"
    elif of_whole_gpu and spec.gpus and _NEW_JAX_FRACTION not in os.environ:
        os.environ.setdefault(_JAX_FRACTION, _WHOLE_GPU)


def _check_jax(spec: Spec) -> None:
    if spec.device != "auto" and _jax_kind() != spec.device and _trains_with(spec, "jax"):
        raise DeviceError(fallback_message(spec))


def _cap_torch(cuda: Any, cap: int) -> None:
    for index in range(cuda.device_count()):
        total = cuda.get_device_properties(index).total_memory
        cuda.set_per_process_memory_fraction(min(1.0, cap / total), index)


def _check_torch(spec: Spec, cuda: Any) -> None:
    if spec.device == "gpu" and not cuda.is_available() and _trains_with(spec, "torch"):
        raise DeviceError(fallback_message(spec))


def _tensorflow_devices() -> list[Any] | None:
    """Its logical devices, if its runtime has started."""
    module = sys.modules.get(_TF_CONTEXT)
    context = module and module.context_safe()
    return context.list_logical_devices() if context and context._initialized else None


def _tensorflow_kind() -> str | None:
    if (devices := _tensorflow_devices()) is None:
        return None
    if any(device.device_type == "TPU" for device in devices) and _tpu_initialised():
        return "tpu"
    gpus = [device for device in devices if device.device_type == "GPU"]
    # A GPU that it can see and never allocated on was not used.
    return "gpu" if gpus and _quietly(_tensorflow_peak) != 0 else "cpu"


def _tpu_initialised() -> bool:
    module = sys.modules.get("tensorflow.python.tpu.tpu_strategy_util")
    return bool(getattr(module, "_INITIALIZED_TPU_SYSTEMS", True))


def _tensorflow_peak() -> int:
    memory_info = sys.modules["tensorflow"].config.experimental.get_memory_info
    devices = [device for device in _tensorflow_devices() or () if device.device_type in ("GPU", "TPU")]
    return max((int(memory_info(device.name)["peak"]) for device in devices), default=0)


def _jax_kind() -> str | None:
    if not getattr(sys.modules.get(_JAX_BRIDGE), "_backends", None):
        return None
    return _JAX_KINDS.get(sys.modules["jax"].default_backend(), "cpu")


def _jax_peak() -> int:
    devices = sys.modules["jax"].local_devices() if _jax_kind() in ("gpu", "tpu") else []
    return max(
        (int((device.memory_stats() or {}).get("peak_bytes_in_use", 0)) for device in devices), default=0
    )


def _torch_kind() -> str | None:
    if "torch.cuda" not in sys.modules:
        return None
    if "torch_xla" in sys.modules and sys.modules["torch_xla"].runtime.device_type() == "TPU":
        return "tpu"
    return "gpu" if sys.modules["torch.cuda"].is_initialized() else "cpu"


def _torch_peak() -> int:
    cuda = sys.modules.get("torch.cuda")
    if not (cuda and cuda.is_initialized()):
        return 0
    return max((int(cuda.max_memory_reserved(index)) for index in range(cuda.device_count())), default=0)


def _quietly(ask: Callable[[], Any]) -> Any:
    """A runtime that has just failed may not answer, and that must not hide the failure."""
    with suppress(Exception):
        return ask()
    return None


def used() -> str | None:
    """The kind of device, or None if the job used none of the three frameworks."""
    kinds = {_quietly(ask) for ask in (_tensorflow_kind, _jax_kind, _torch_kind)}
    return next((kind for kind in ("tpu", "gpu", "cpu") if kind in kinds), None)


def peak_memory() -> int | None:
    """The allocators' own peak on one device. It leaves the CUDA context out."""
    asks = [_jax_peak, _torch_peak, *([_tensorflow_peak] if "tensorflow" in sys.modules else [])]
    return sum(_quietly(ask) or 0 for ask in asks) or None
