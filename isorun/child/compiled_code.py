"""Lets the jobs of one run share what TensorFlow, JAX and torch.compile work out in order to compile."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from isorun.system import atomic
from isorun.system.import_hooks import when_imported

_INSTRUCTIONS, _HEADERS = "torch._inductor.cpu_vec_isa", "torch._inductor.codecache"


def share(folder: str) -> None:
    with suppress(OSError):
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)  # What lies in it gets run.
    _share_jax_code(f"{folder}/jax")
    _share_torch_probes(f"{folder}/torch")
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if "tf_xla_persistent_cache_directory" not in flags and "'" not in folder and not flags.startswith("/"):
        os.environ["TF_XLA_FLAGS"] = f"{flags} --tf_xla_persistent_cache_directory='{folder}'".strip()


def _share_jax_code(folder: str) -> None:
    """Keep even quick compilations, as a job makes dozens. The user's own cache stays as it is."""
    settings = {"jax_compilation_cache_dir": folder, "jax_persistent_cache_min_compile_time_secs": 0.0}
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        for name in (name for name in settings if name.upper() not in os.environ):
            os.environ[name.upper()] = str(settings[name])
            if config := getattr(sys.modules.get("jax"), "config", None):
                config.update(name, settings[name])


def _share_torch_probes(folder: str) -> None:
    """torch.compile caches its kernels, but each process runs the compiler and Python to find them.

    It asks which vector instructions build and load, and where its precompiled header is.
    """

    def instructions(module: Any) -> None:
        with suppress(AttributeError):
            module.VecISA.check_build = _remembered(module.VecISA.check_build, folder)

    def headers(module: Any) -> None:
        with suppress(AttributeError):
            module._precompile_header = functools.cache(_remembered(module._precompile_header, folder))

    when_imported({_INSTRUCTIONS: instructions, _HEADERS: headers})


def _remembered(probe: Callable[..., Any], folder: str) -> Callable[..., Any]:
    """Keep an answer of True, or a path, by the host, the compiler, PyTorch's version and the arguments."""

    def ask(*arguments: Any, **keywords: Any) -> Any:
        import hashlib

        fingerprint = getattr(sys.modules.get(_INSTRUCTIONS), "_get_isa_dry_compile_fingerprint", None)
        if not fingerprint:
            return probe(*arguments, **keywords)
        about = [f"{each} {getattr(each, '_arch_flags', '')}" for each in arguments]
        key = repr((os.uname().nodename, fingerprint(""), os.environ.get("LD_LIBRARY_PATH"), about))
        path = Path(folder, hashlib.sha256(key.encode()).hexdigest())
        with suppress(OSError):
            if (known := path.read_text()) == "True" or os.path.isfile(known):
                return known == "True" or known
        answer = probe(*arguments, **keywords)
        if answer is True or isinstance(answer, str):
            with suppress(OSError):
                os.makedirs(folder, exist_ok=True)
                atomic.write_text(path, str(answer))
        return answer

    return ask
