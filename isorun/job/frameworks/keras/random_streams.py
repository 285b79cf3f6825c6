"""The global random generators, which shuffle the data and drive dropout on some backends."""

from __future__ import annotations

import random
import sys
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

_COUNTS_EPOCHS_FROM = (3, 16)
_COUNTING_ADAPTERS = ("ArrayDataAdapter", "PyDatasetAdapter")


class ShuffleCount:
    """The count of epochs by which recent versions of Keras shuffle. Make it before the fit's first epoch.

    Reading the frame of `fit` any later keeps an epoch's iterator alive, which is then slow to close.
    """

    def __init__(self) -> None:
        self._adapter: Callable[[], Any] = lambda: None
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_locals:
                with suppress(AttributeError, TypeError):
                    self._adapter = weakref.ref(frame.f_locals["epoch_iterator"].data_adapter)
                break

    def get(self) -> int | None:
        return count if type(count := getattr(self._adapter(), "_epoch", None)) is int else None

    def set(self, count: int | None) -> bool:
        """Return False if Keras has such a count, and it could not be set."""
        import keras

        if count is not None and self.get() is not None:
            self._adapter()._epoch = count
            return True
        recent = tuple(map(int, keras.__version__.split(".")[:2])) >= _COUNTS_EPOCHS_FROM
        return not (recent and type(self._adapter()).__name__ in _COUNTING_ADAPTERS)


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
    return states


def restore(states: dict[str, Any]) -> None:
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
