"""The state of a process that no variable holds: its random streams, and the settings of its libraries.

It travels as plain data, by library, so that neither process has to import a library that it does not use.
"""

from __future__ import annotations

import importlib
import os
import pickle
import random
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import cloudpickle

from isorun.pickling.live import messages, op_seeds, streams, trackers
from isorun.system.import_hooks import when_imported

State = dict[str, dict[str, Any]]
_ATOMS = (type(None), bool, int, float, str)
# A child has its own, which say where and how it runs.
_JAX_PLACEMENT = re.compile("platform|device")
# What children have left of libraries that are not imported here: for their import, and for the next child.
_unclaimed: State = {}


class Setting(NamedTuple):
    """Both functions take the library's module. A dict is several settings, and only some may be set."""

    get: Callable[[Any], Any]
    set: Callable[[Any, Any], object]


class _Pickled(NamedTuple):
    data: bytes


def _calls(getter: str, setter: str) -> Setting:
    return Setting(lambda m: attrgetter(getter)(m)(), lambda m, value: attrgetter(setter)(m)(value))


def _attribute(owner: str, name: str) -> Setting:
    return Setting(attrgetter(f"{owner}.{name}"), lambda m, value: setattr(attrgetter(owner)(m), name, value))


def _each(getter: Callable[[Any], Any], setter: Callable[[Any, Any, Any], object]) -> Setting:
    return Setting(getter, lambda m, values: [setter(m, *pair) for pair in values.items()])


def _pandas_options(pandas: Any) -> dict[str, Any]:
    """Reading them through `get_option` would warn of those that are deprecated."""
    config = sys.modules["pandas._config.config"]
    places = {key: config._get_root(key) for key in config._registered_options}
    return {key: group[name] for key, (group, name) in places.items()}


def _set_variable(_: Any, name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _keras_state(name: str) -> Setting:
    return Setting(
        lambda _: streams.keras_state().get_global_attribute(name),
        lambda _, value: streams.keras_state().set_global_attribute(name, value),
    )


def _keras_policy(keras: Any) -> Any:
    """Keras's own getter would fix a policy that still follows `floatx`."""
    return getattr(streams.keras_state().get_global_attribute("dtype_policy"), "name", keras.config.floatx())


def _tf_option(name: str) -> Setting:
    """TensorFlow's public getters would look for devices."""
    return Setting(
        lambda _: getattr(streams.tf_context(), f"_{name}"),
        lambda _, value: setattr(streams.tf_context(), name, value),
    )


def _autocast(device: str) -> Setting:
    return Setting(
        lambda m: (m.is_autocast_enabled(device), str(m.get_autocast_dtype(device)).removeprefix("torch.")),
        lambda m, now: (
            m.set_autocast_enabled(device, now[0]),
            m.set_autocast_dtype(device, getattr(m, now[1])),
        ),
    )


def _tf_config() -> Any:
    return sys.modules["tensorflow.python.framework.config"]


# Names that begin with "random" are streams.
_SETTINGS: dict[str, dict[str, Setting]] = {
    "sys": {
        "argv": Setting(lambda m: list(m.argv), lambda m, value: setattr(m, "argv", value)),
        "recursion": _calls("getrecursionlimit", "setrecursionlimit"),
    },
    # A child starts with these, so they only come back.
    "os": {
        "folder": _calls("getcwd", "chdir"),
        "path": _each(lambda _: dict.fromkeys(sys.path, True), lambda _, at, __: sys.path.append(at)),
        "environ": _each(lambda m: {**m.environ, "CUDA_VISIBLE_DEVICES": None}, _set_variable),
    },
    "random": {"random": Setting(lambda _: random.getstate(), lambda _, state: random.setstate(state))},
    "warnings": {"filters": Setting(messages.warning_filters, messages.set_warning_filters)},
    "logging": {
        "loggers": _each(messages.loggers, messages.set_logger),
        "disable": Setting(attrgetter("root.manager.disable"), lambda m, level: m.disable(level)),
    },
    "decimal": {"context": _calls("getcontext", "setcontext")},
    "multiprocessing": {
        "key": Setting(
            lambda m: bytes(m.current_process().authkey),
            lambda m, key: setattr(m.current_process(), "authkey", key),
        )
    },
    "numpy": {
        "errors": Setting(lambda m: m.geterr(), lambda m, values: m.seterr(**values)),
        "printing": Setting(lambda m: m.get_printoptions(), lambda m, values: m.set_printoptions(**values)),
        "random": Setting(streams.numpy_stream, streams.set_numpy_stream),
    },
    "pandas": {"options": _each(_pandas_options, lambda m, key, value: m.set_option(key, value))},
    "sklearn": {"config": Setting(lambda m: m.get_config(), lambda m, values: m.set_config(**values))},
    "matplotlib": {
        "windowless": Setting(
            lambda m: str(dict.get(m.rcParams, "backend")).lower() == "agg", lambda m, on: on and m.use("agg")
        ),
        "rc": _each(
            lambda m: {key: value for key, value in dict.items(m.rcParams) if "backend" not in key},
            lambda m, key, value: dict.__setitem__(m.rcParams, key, value),
        ),
    },
    "tensorflow": {
        "deterministic": Setting(
            lambda _: _tf_config().is_op_determinism_enabled(),
            lambda _, on: getattr(
                _tf_config(), "enable_op_determinism" if on else "disable_op_determinism"
            )(),
        ),
        "float32": _calls(
            "config.experimental.tensor_float_32_execution_enabled",
            "config.experimental.enable_tensor_float_32_execution",
        ),
        "eager": _calls("config.functions_run_eagerly", "config.run_functions_eagerly"),
        "jit": _tf_option("optimizer_jit"),
        "placement": _tf_option("soft_device_placement"),
        "optimizer": Setting(
            lambda _: dict(streams.tf_context()._optimizer_experimental_options),
            lambda m, options: m.config.optimizer.set_experimental_options(options),
        ),
        "random": Setting(streams.tf_stream, streams.set_tf_stream),
        "random operations": Setting(op_seeds.drawn, op_seeds.set_drawn),
    },
    "keras": {
        **{n: _calls(f"config.{n}", f"config.set_{n}") for n in ("floatx", "epsilon", "image_data_format")},
        "policy": Setting(_keras_policy, lambda m, name: m.config.set_dtype_policy(name)),
        **{n: _keras_state(n) for n in ("interactive_logging", "traceback_filtering", "safe_mode_saving")},
        "attention": _keras_state("flash_attention"),
        # The counts behind names such as auc_1, by which a history is read.
        "names": Setting(streams.keras_names, streams.set_keras_names),
        "random seed": _keras_state("global_random_seed"),
        "random": Setting(streams.keras_stream, streams.set_keras_stream),
    },
    "torch": {
        "dtype": Setting(
            lambda m: m.get_default_dtype(),
            lambda m, kind: m.set_default_dtype(getattr(m, str(kind).removeprefix("torch."))),
        ),
        "device": Setting(
            lambda m: str(m.get_default_device()),
            lambda m, name: m.set_default_device(None if name == "cpu" else name),
        ),
        "gradients": _calls("is_grad_enabled", "set_grad_enabled"),
        **{f"autocast {device}": _autocast(device) for device in ("cpu", "cuda")},
        "anomalies": _calls("is_anomaly_enabled", "set_anomaly_enabled"),
        "deterministic": _calls("get_deterministic_debug_mode", "set_deterministic_debug_mode"),
        "precision": _calls("get_float32_matmul_precision", "set_float32_matmul_precision"),
        **{f"cudnn {n}": _attribute("backends.cudnn", n) for n in ("enabled", "benchmark", "deterministic")},
        "cudnn float32": _attribute("backends.cudnn", "allow_tf32"),
        "random": Setting(streams.torch_stream, streams.set_torch_stream),
    },
    "mlflow": {
        "experiment": _attribute("tracking.fluent", "_active_experiment_id"),
        "registry": _attribute("tracking._model_registry.utils", "_registry_uri"),
        "address": _attribute("tracking._tracking_service.utils", "_tracking_uri"),
        "last run": _calls(
            "tracking.fluent._last_active_run_id.get", "tracking.fluent._last_active_run_id.set"
        ),
        "runs": Setting(trackers.runs, trackers.set_runs),
        "autolog": _each(trackers.autologging, trackers.set_autologging),
    },
    "jax": {
        "config": _each(
            lambda m: {k: v for k, v in m.config.values.items() if not _JAX_PLACEMENT.search(k)},
            lambda m, key, value: m.config.update(key, value),
        )
    },
}
# The settings that decide a model's numbers, with their defaults. Runs store these names.
_DECISIVE: dict[str, object] = {
    "keras.floatx": "float32",
    "keras.epsilon": 1e-7,
    "keras.image_data_format": "channels_last",
    "keras.policy": "float32",
    "tensorflow.deterministic": False,
    "tensorflow.float32": True,
    "torch.dtype": "torch.float32",
    "torch.deterministic": 0,
    "torch.precision": "highest",
    "torch.cudnn benchmark": False,
    "torch.cudnn deterministic": False,
    "torch.cudnn float32": True,
    "jax.config.jax_enable_x64": False,
    "jax.config.jax_default_matmul_precision": None,
    "sklearn.config.transform_output": "default",
    "sklearn.config.enable_metadata_routing": False,
}


def chosen() -> dict[str, Any]:
    """Those of the decisive settings that are not at their defaults."""
    found = {}
    for key, default in _DECISIVE.items():
        library, name, *part = key.split(".")
        with suppress(AttributeError, KeyError, RuntimeError):
            value = _SETTINGS[library][name].get(sys.modules[library])
            value = value[part[0]] if part else value
            if (value := value if type(value) in _ATOMS else str(value)) != default:
                found[key] = value
    return found


def choose(values: Mapping[str, Any]) -> None:
    """Set what `chosen` found in another process."""
    for key, value in values.items():
        library, name, *part = key.split(".")
        apply({library: {name: {part[0]: value} if part else value}})


def _encoded(value: Any) -> Any:
    if type(value) in _ATOMS or (type(value) is tuple and all(type(item) in _ATOMS for item in value)):
        return value
    try:
        return _Pickled(pickle.dumps(value))
    except (pickle.PicklingError, AttributeError):
        return _Pickled(cloudpickle.dumps(value))


def _read(setting: Setting, module: Any) -> Any:
    value = setting.get(module)
    return {key: _encoded(item) for key, item in value.items()} if type(value) is dict else _encoded(value)


def _decoded(value: Any) -> Any:
    if type(value) is dict:
        return {key: _decoded(item) for key, item in value.items()}
    return pickle.loads(value.data) if type(value) is _Pickled else value


def capture(only_streams: bool = False) -> State:
    """The state of the libraries that are imported. What a version does not have is left out."""
    state = {library: values for library, values in _unclaimed.items() if library not in sys.modules}
    for library in (library for library in _SETTINGS if library in sys.modules):
        _capture_into(state, library, sys.modules[library], only_streams)
    return state


def _capture_into(state: State, library: str, module: Any, only_streams: bool = False) -> None:
    for name, setting in _SETTINGS[library].items():
        if not only_streams or name.startswith(("random", "names")):
            with suppress(AttributeError, KeyError, RuntimeError, TypeError, ImportError, FileNotFoundError):
                state[library] = state.get(library, {}) | {name: _read(setting, module)}


def baseline() -> State:
    """What `changes` compares with. A library that is imported later joins it, as its import leaves it."""
    state = capture()
    when_imported(
        {name: partial(_capture_into, state, name) for name in _SETTINGS.keys() - sys.modules.keys()}
    )
    return state


def without_streams(state: State) -> State:
    return {
        library: {name: value for name, value in values.items() if not name.startswith("random")}
        for library, values in state.items()
        if not all(name.startswith("random") for name in values)
    }


def for_child(state: State, with_streams: bool, with_runs: bool) -> State:
    """A child starts in the caller's folder and with its variables, which are never written to a file."""
    return {
        name: values
        for name, values in (state if with_streams else without_streams(state)).items()
        if name != "os" and (with_runs or name != "mlflow")
    }


def _difference(before: Any, after: Any) -> Any:
    if type(before) is type(after) is dict:
        return {key: value for key, value in after.items() if key not in before or before[key] != value}
    return after


def changes(before: State, after: State) -> State:
    found: State = {}
    for library, values in after.items():
        earlier = before.get(library, {})
        changed = {name for name in values if name not in earlier or earlier[name] != values[name]}
        # Setting TensorFlow's stream forgets which operations have drawn.
        changed |= {"random operations"} if "random" in changed else set()
        for name in (name for name in values if name in changed):
            found.setdefault(library, {})[name] = _difference(earlier.get(name), values[name])
    if gone := before["os"]["environ"].keys() - after["os"]["environ"].keys():
        found["os"]["environ"] |= dict.fromkeys(gone)
    return found


def apply_to(library: str, values: Mapping[str, Any], module: Any) -> None:
    for name, value in values.items():
        setting = _SETTINGS[library][name]
        with suppress(AttributeError, KeyError):
            if (present := _read(setting, module)) != value:
                setting.set(module, _decoded(_difference(present, value)))


def import_mlflow(state: State, setting: str) -> None:
    """Where that setting is in use. Autologging and open runs matter to code that never names MLflow."""
    if (value := state.get("mlflow", {}).get(setting)) and (type(value) is dict or _decoded(value)):
        importlib.import_module("mlflow")


def apply(state: State) -> None:
    """Set the state of each library: now, or right after its import."""
    for library, values in state.items():
        if library in sys.modules:
            apply_to(library, values, sys.modules[library])
            continue
        if library not in _unclaimed:
            when_imported({library: partial(_claim, library)})
        _unclaimed[library] = _merged(_unclaimed.get(library), values)


def _merged(earlier: Any, later: Any) -> Any:
    if type(earlier) is type(later) is dict:
        return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
    return later


def _claim(library: str, module: Any) -> None:
    apply_to(library, _unclaimed.pop(library, {}), module)


@contextmanager
def streams_preserved() -> Iterator[None]:
    """Loading a model draws its first weights and numbers its layers, which the plain program never does."""
    before = capture(only_streams=True)
    try:
        yield
    finally:
        apply(before)
