"""`isorun.isolate` and `isorun.joblib_backend`. Each imports its library only when it is used."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType
from typing import Any, Unpack

from isorun.api.keywords import PoolOptions
from isorun.errors import UsageError
from isorun.isolation.call import decorate
from isorun.isolation.loop.passes import IsolatedLoop
from isorun.isolation.pool import check_options

_NOTHING: Any = object()


def isolate(search: Any = _NOTHING, /, **options: Unpack[PoolOptions]) -> Any:
    """Run each pass of a loop, each call of a function or each trial of a search in a fresh process.

        for fold, (fit, val) in isorun.isolate(enumerate(kfold.split(x, y))): ...

        @isorun.isolate(timeout="1h")
        def train_one(config): ...

        isorun.isolate(study, max_memory="8G").optimize(objective, n_trials=50)
        isorun.isolate(tuner).search(x, y, validation_split=0.2)
        isorun.isolate(trainer).hyperparameter_search(n_trials=20)

    The program gives what it would without `isolate`: what the code assigns or changes comes back. A trial
    that crashes, hangs or runs out of memory fails, and the search goes on. A pass or a call that does so
    raises `CallError`.

    `options` are those of `isorun.run` that say how jobs run, and apply to each process. A loop with a
    `name` skips the passes that had finished when it is run again.
    """
    checked = check_options(options, "isolate")
    if search is _NOTHING:
        return functools.partial(isolate, **options)
    classes = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(search).__mro__}
    if "optuna.Study" in classes:
        from isorun.isolation.optuna_study import IsolatedStudy

        return IsolatedStudy(search, checked)
    if "keras_tuner.BaseTuner" in classes:
        from isorun.isolation.keras_tuner_search import IsolatedTuner

        return IsolatedTuner(search, checked)
    if "transformers.Trainer" in classes:
        from isorun.isolation.trainer import IsolatedTrainer

        return IsolatedTrainer(search, checked)
    if isinstance(search, staticmethod | classmethod):
        return type(search)(decorate(search.__func__, checked))
    if hasattr(type(search), "__iter__") or hasattr(type(search), "__getitem__"):
        return IsolatedLoop(search, checked)
    if callable(search) and not isinstance(search, type | BuiltinFunctionType):
        return decorate(search, checked)
    raise UsageError(
        "isorun.isolate takes the items of a for loop, a Python function, a Hugging Face trainer, an Optuna "
        f"study or a KerasTuner tuner, not a {type(search).__name__}. For scikit-learn use "
        "`with isorun.joblib_backend():`, and for anything else that can be called, isorun.call."
    )


@contextmanager
def joblib_backend(**options: Unpack[PoolOptions]) -> Iterator[None]:
    """Run each joblib task of the `with` block, such as a fit of `GridSearchCV`, in a fresh process.

        with isorun.joblib_backend(timeout="20m"):
            GridSearchCV(model, grid).fit(x, y)

    This holds even with `n_jobs=1`. A fit that crashes, hangs or runs out of memory gets `error_score`.

    `options` are those of `isorun.run` that say how jobs run, and apply to each task. `jobs` wins over
    `n_jobs`. With neither, as many tasks run at once as the cores, GPUs and memory allow.
    """
    import joblib

    from isorun.isolation.joblib_backend import IsorunBackend

    with joblib.parallel_config(backend=IsorunBackend(check_options(options, "joblib_backend"))):
        yield
