"""`isorun.isolate` and `isorun.joblib_backend`. Each imports its library only when it is used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from isorun.api.keywords import PoolOptions
from isorun.errors import UsageError
from isorun.isolation.pool import check_options


def isolate(search: Any, /, **options: Unpack[PoolOptions]) -> Any:
    """Wrap an Optuna study or a KerasTuner tuner, so that each trial runs in a fresh process.

        isorun.isolate(study, max_memory="8G").optimize(objective, n_trials=50)
        isorun.isolate(tuner, timeout="20m").search(x, y, validation_split=0.2)

    The study or tuner still chooses the trials, and holds the results afterwards. A trial that
    crashes, hangs or runs out of memory fails, and the search goes on.

    `options` are those of `isorun.run` that say how jobs run, and apply to each trial. Several trials
    run at once unless `jobs=1`.
    """
    checked = check_options(options, "isolate")
    classes = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(search).__mro__}
    if "optuna.Study" in classes:
        from isorun.isolation.optuna_study import IsolatedStudy

        return IsolatedStudy(search, checked)
    if "keras_tuner.BaseTuner" in classes:
        from isorun.isolation.keras_tuner_search import IsolatedTuner

        return IsolatedTuner(search, checked)
    raise UsageError(
        f"isorun.isolate takes an Optuna study or a KerasTuner tuner, not a {type(search).__name__}. "
        "For scikit-learn use `with isorun.joblib_backend():`, and for a function isorun.call."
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
