"""Reads and sets the frameworks' global random streams, without starting a runtime or touching a device."""

from __future__ import annotations

import itertools
import pickle
import random
import sys
import zlib
from collections import defaultdict
from typing import Any

_SEEDS = "global_seed_generator"
_calls = itertools.count()
# The GPU streams that a child left, with the seed that they began from, until this process uses a GPU.
_waiting_cuda: dict[int, list[bytes]] = {}


def new_seeds() -> tuple[int, int | None]:
    """A seed for a child, and one for its NumPy. They repeat only if the caller's script seeds itself."""
    number, numpy = next(_calls), sys.modules.get("numpy.random")
    seed = hash((random.getstate()[1], number)) % 2**31
    if numpy is None:
        return seed, None
    return seed, zlib.crc32(repr(_listed(numpy.get_state(legacy=False))).encode(), number % 2**32)


def advance() -> None:
    """A child that crashed leaves no state, and the next one must not draw the same numbers."""
    random.random()
    if numpy := sys.modules.get("numpy.random"):
        numpy.random()


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _listed(value) for name, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def numpy_stream(numpy: Any) -> bytes:
    return pickle.dumps(_listed(numpy.random.get_state(legacy=False)))


def set_numpy_stream(numpy: Any, data: bytes) -> None:
    state = pickle.loads(data)
    if type(numpy.random.get_bit_generator()).__name__ != state["bit_generator"]:
        numpy.random.set_bit_generator(getattr(numpy.random, state["bit_generator"])())
    numpy.random.set_state(state)


def tf_context() -> Any:
    return sys.modules["tensorflow.python.eager.context"].context()


def tf_stream(_: Any) -> tuple[Any, ...]:
    context = tf_context()
    return () if context._seed is None else (int(context._seed), context._rng.getstate())


def set_tf_stream(tensorflow: Any, state: tuple[Any, ...]) -> None:
    tensorflow.random.set_seed(state[0] if state else None)
    if state:
        tf_context()._rng.setstate(state[1])


def keras_state() -> Any:
    return sys.modules["keras.src.backend.common.global_state"]


def keras_names(_: Any) -> list[tuple[str, int]]:
    return sorted(keras_state().get_global_attribute("object_name_uids", {}).items())


def set_keras_names(_: Any, counts: list[tuple[str, int]]) -> None:
    keras_state().set_global_attribute("object_name_uids", defaultdict(int, counts))


class _WaitingSeeds:
    """Becomes Keras's global generator at the first draw, since that keeps its state on a device."""

    def __init__(self, state: tuple[int, ...]) -> None:
        self.numbers = state

    def next(self, *arguments: Any, **keywords: Any) -> Any:
        generator = sys.modules["keras"].random.SeedGenerator(0)
        generator.state.assign(list(self.numbers))
        keras_state().set_global_attribute(_SEEDS, generator)
        return generator.next(*arguments, **keywords)


def keras_stream(_: Any) -> tuple[int, ...]:
    if (generator := keras_state().get_global_attribute(_SEEDS)) is None:
        return ()
    return generator.numbers if type(generator) is _WaitingSeeds else tuple(generator.state.numpy().tolist())


def set_keras_stream(_: Any, state: tuple[int, ...]) -> None:
    keras_state().set_global_attribute(_SEEDS, _WaitingSeeds(state) if state else None)


def torch_stream(torch: Any) -> tuple[Any, ...]:
    gpus = _waiting_cuda.get(seed := torch.initial_seed(), [])
    if torch.cuda.is_initialized():
        gpus = [state.numpy().tobytes() for state in torch.cuda.get_rng_state_all()]
    return seed, torch.get_rng_state().numpy().tobytes(), *gpus


def set_torch_stream(torch: Any, state: tuple[Any, ...]) -> None:
    seed, cpu, *gpus = state
    torch.manual_seed(seed)
    torch.set_rng_state(torch.frombuffer(bytearray(cpu), dtype=torch.uint8))
    _waiting_cuda.clear()
    _waiting_cuda[seed] = gpus
    # PyTorch puts this off until CUDA starts.
    for device, data in enumerate(gpus and gpus[: torch.cuda.device_count()]):
        torch.cuda.set_rng_state(torch.frombuffer(bytearray(data), dtype=torch.uint8), device)
