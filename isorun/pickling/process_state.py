"""The caller's settings that no pickle holds: its global random generators and its Keras configuration.

Each is read or set only if its library is already imported, and travels as JSON.
"""

from __future__ import annotations

import itertools
import random
import sys
import zlib
from typing import Any

RANDOM_FILE = "random.json"
_KERAS_SETTINGS = ("floatx", "epsilon", "image_data_format")
_calls = itertools.count()


def new_seeds() -> tuple[int, int | None]:
    """A seed for a child, and one for its NumPy. They repeat only if the caller's script seeds itself."""
    number, numpy = next(_calls), sys.modules.get("numpy.random")
    seed = hash((random.getstate()[1], number)) % 2**31
    if numpy is None:
        return seed, None
    return seed, zlib.crc32(repr(_listed(numpy.get_state(legacy=False))).encode(), number % 2**32)


def random_states() -> dict[str, Any]:
    states: dict[str, Any] = {"python": random.getstate()}
    if numpy := sys.modules.get("numpy.random"):
        states["numpy"] = _listed(numpy.get_state(legacy=False))
    return states


def set_random_states(states: dict[str, Any]) -> None:
    version, words, spare = states["python"]
    random.setstate((version, tuple(words), spare))
    numpy = sys.modules.get("numpy.random")
    kind = states.get("numpy", {}).get("bit_generator")
    if numpy and numpy.get_state(legacy=False)["bit_generator"] == kind:
        numpy.set_state(states["numpy"])


def advance_random_states() -> None:
    random.random()
    if numpy := sys.modules.get("numpy.random"):
        numpy.random()


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _listed(value) for name, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def keras_settings() -> dict[str, Any]:
    if (config := getattr(sys.modules.get("keras"), "config", None)) is None:
        return {}
    settings = {name: getattr(config, name)() for name in _KERAS_SETTINGS}
    tensorflow = sys.modules.get("tensorflow.python.framework.config")
    deterministic = bool(tensorflow and tensorflow.is_op_determinism_enabled())
    return {**settings, "dtype_policy": config.dtype_policy().name, "deterministic": deterministic}


def set_keras_settings(settings: dict[str, Any]) -> None:
    if settings and (config := getattr(sys.modules.get("keras"), "config", None)):
        for name in (*_KERAS_SETTINGS, "dtype_policy"):
            getattr(config, f"set_{name}")(settings[name])
        if settings["deterministic"] and (tensorflow := sys.modules.get("tensorflow")):
            tensorflow.config.experimental.enable_op_determinism()
