"""The global random generators, which shuffle the data and drive dropout on some backends."""

from __future__ import annotations

import random
import sys
import traceback
from typing import Any

import numpy as np


def _data_adapter() -> Any:
    """Return the data adapter of the `fit` that is calling, or None in a hand-written loop.

    Recent versions of Keras shuffle arrays by the adapter's count of epochs, and not by a global generator.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_locals:
            return getattr(frame.f_locals["epoch_iterator"], "data_adapter", None)
    return None


def capture() -> dict[str, Any]:
    """Return the generators' states as JSON."""
    from keras.src.backend.common import global_state

    numpy: Any = np.random.get_state(legacy=False)
    states: dict[str, Any] = {"python": random.getstate()}
    if numpy["bit_generator"] == "MT19937":
        states["numpy"] = {**numpy, "state": {**numpy["state"], "key": numpy["state"]["key"].tolist()}}
    if generator := global_state.get_global_attribute("global_seed_generator"):
        states["keras"] = generator.state.numpy().tolist()
    if torch := sys.modules.get("torch"):
        gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        states["torch"] = [state.numpy().tobytes().hex() for state in (torch.get_rng_state(), *gpus)]
    if type(epoch := getattr(_data_adapter(), "_epoch", None)) is int:
        states["data_epoch"] = epoch
    return states


def restore(states: dict[str, Any]) -> None:
    if "data_epoch" in states and (adapter := _data_adapter()) is not None:
        adapter._epoch = states["data_epoch"]
    if "python" in states:
        version, numbers, spare = states["python"]
        random.setstate((version, tuple(numbers), spare))
    if "numpy" in states:
        np.random.set_state(states["numpy"])
    if "keras" in states:
        from keras.src.random.seed_generator import global_seed_generator

        state = global_seed_generator().state
        state.assign(np.array(states["keras"], state.dtype))
    if "torch" in states and (torch := sys.modules.get("torch")):
        cpu, *gpus = (
            torch.frombuffer(bytearray.fromhex(text), dtype=torch.uint8) for text in states["torch"]
        )
        torch.set_rng_state(cpu)
        torch.cuda.set_rng_state_all(gpus[: torch.cuda.device_count()])
