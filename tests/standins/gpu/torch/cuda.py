from types import SimpleNamespace

import driver

_state = SimpleNamespace(queued=[], started=False, fraction=1.0, reserved=0)


def is_available():
    return not driver.machine().get("no_cuda_libraries") and driver.Cuda().cuInit(0) == 0


def is_initialized():
    return _state.started


def device_count():
    return len(driver.mine())


def get_device_properties(index):
    card = driver.mine()[index]
    return SimpleNamespace(total_memory=card["total"], uuid=card["uuid"])


def set_per_process_memory_fraction(fraction, device):
    _state.fraction = fraction


def max_memory_reserved(device):
    return _state.reserved


def synchronize():
    pass


def _lazy_call(function):
    _state.queued.append(function)


def allocate(size):
    if not _state.started:
        assert is_available()
        for function in _state.queued:
            function()
        driver.allocate(driver.CONTEXT)
        _state.started = True
    if _state.reserved + size > _state.fraction * get_device_properties(0).total_memory:
        raise RuntimeError(f"CUDA out of memory. Tried to allocate {size} bytes")
    driver.allocate(size)
    _state.reserved += size
