"""What `import isorun` offers. Changing these lists changes a released interface."""

import inspect
import pkgutil
import subprocess
import sys
import typing

import cloudpickle

import isorun
from isorun.api.keywords import MachineOptions, RunOptions, SearchOptions
from isorun.config.options import OPTIONS, names_for

_ERRORS = [
    "BusyError",
    "CallError",
    "ChangedInputsError",
    "IsorunError",
    "StoreError",
    "UsageError",
    "WorkerError",
]
_CLASSES = ["Executor", "Fit", "Job", "JobResult", "Result", "TrialResult"]
_COMMON = "store allow_changes retry_failed quiet options"
_STARTING = "store overwrite allow_changes retry_failed tag note queue on_finish quiet options"
_FUNCTIONS = {
    "run": f"worker params grid command name {_STARTING.replace('tag', 'fold tag')}",
    "search": f"worker space params command name {_STARTING}",
    "stop": "run store",
    "wait": "run store",
    "queue": "start store",
    "tag": "run tags remove note store",
    "resume": f"name worker {_COMMON.replace('store', 'store stored_code')}",
    "diff": "name other store",
    "current_job": "",
    "load": "name store",
    "list_runs": "tag worker note params store",
    "ui": "port store",
    "predict": "name data trial worker columns unchecked vote store quiet options",
    "evaluate": "name data trial version worker vote store quiet options",
    "load_model": "name trial version store unchecked",
    "call": "function args kwargs",
    "refit": f"source name trial seeds epochs {_COMMON}",
    "ensemble": "sources name metric max_members train_missing worker include overwrite store quiet",
    "compare": "sources metric store",
    "publish": "source folder trial worker include overwrite store quiet",
    "isolate": "search options",
    "joblib_backend": "options",
    "retrain": "file more_files force dry_run store quiet options",
    "models": "files member store",
    "accept": "file member",
    "promote": "file version member",
    "rollback": "file to member",
    "pin": "file version member remove",
}


def test_the_public_names():
    assert sorted(isorun.__all__) == sorted([*_ERRORS, *_CLASSES, *_FUNCTIONS])
    assert set(isorun.__all__) <= set(dir(isorun))
    assert all(issubclass(getattr(isorun, name), isorun.IsorunError) for name in _ERRORS)
    assert all(getattr(isorun, name).__name__ == name for name in isorun.__all__)


def test_the_functions_are_typed_and_documented():
    for name, parameters in _FUNCTIONS.items():
        function = getattr(isorun, name)
        assert list(inspect.signature(function).parameters) == parameters.split()
        assert set(typing.get_type_hints(function)) == {*parameters.split(), "return"}
        assert function.__doc__


def test_the_keywords_are_the_options():
    assert SearchOptions.__optional_keys__ == set(OPTIONS)
    assert RunOptions.__optional_keys__ == set(names_for("run"))
    assert MachineOptions.__optional_keys__ == set(names_for("predict"))


def test_the_typed_choices_are_accepted():
    hints = typing.get_type_hints(SearchOptions)
    for name in ("start", "device", "sampler", "pruner"):
        choices = typing.get_args(typing.get_args(hints[name])[0])
        assert choices and tuple(map(OPTIONS[name].parse, choices)) == choices


def test_importing_loads_no_framework():
    code = """
import sys, isorun
assert [name for name in sys.modules if name.startswith("isorun.")] == ["isorun.errors"]
from isorun import *
print(*{"tensorflow", "keras", "torch", "jax", "numpy", "pandas", "optuna", "IPython"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_a_folder_does_not_hide_the_function_of_its_name():
    assert {module.name for module in pkgutil.iter_modules(isorun.__path__)}.isdisjoint(isorun.__all__)
    assert inspect.isfunction(isorun.predict)
    assert cloudpickle.loads(cloudpickle.dumps(lambda: isorun))() is isorun
