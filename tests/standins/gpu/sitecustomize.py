"""Gives each interpreter with this folder on its path the stand-in driver, in place of NVIDIA's libraries."""

import ctypes
import importlib
import json
import os

_load = ctypes.CDLL


def _load_or_stand_in(name, *arguments, **options):
    if name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        import driver

        return driver.Nvml() if "-ml" in name else driver.Cuda()
    return _load(name, *arguments, **options)


ctypes.CDLL = _load_or_stand_in
STARTED_AS = os.getpid()

# Waits of minutes are cut short, in the first interpreter only.
for _path, _value in json.loads(os.environ.pop("STANDIN_CONSTANTS", "{}")).items():
    _module, _, _name = _path.rpartition(".")
    assert hasattr(importlib.import_module(_module), _name)
    setattr(importlib.import_module(_module), _name, _value)
