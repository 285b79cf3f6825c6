"""`isorun.joblib_backend()` under joblib and scikit-learn."""

import os
import threading

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold

import isorun


def test_every_task_gets_a_fresh_process_even_one_at_a_time():
    with isorun.joblib_backend():
        pids = joblib.Parallel(n_jobs=1)(joblib.delayed(os.getpid)() for _ in range(6))
        assert list(joblib.Parallel(return_as="generator")(joblib.delayed(abs)(-n) for n in (1, 2))) == [1, 2]
    assert len({*pids, os.getpid()}) == 7
    assert joblib.Parallel()([joblib.delayed(os.getpid)()]) == [os.getpid()]


def test_the_initializer_and_the_callers_settings_reach_every_task():
    def task():
        return os.environ["MODE"], sklearn.get_config()["assume_finite"]

    parallel = {
        "n_jobs": 2,
        "pre_dispatch": 1,
        "initializer": os.environ.update,
        "initargs": [{"MODE": "fast"}],
    }
    with isorun.joblib_backend(), sklearn.config_context(assume_finite=True):
        assert joblib.Parallel(**parallel)(joblib.delayed(task)() for _ in range(3)) == [("fast", True)] * 3


def test_an_error_reaches_the_caller_and_the_backend_stays_usable():
    with isorun.joblib_backend(), joblib.Parallel(n_jobs=2) as parallel:
        with pytest.raises(ZeroDivisionError):
            parallel(joblib.delayed(divmod)(1, n) for n in (1, 0, 2))
        with pytest.raises(KeyboardInterrupt):
            parallel([joblib.delayed(exec)("raise KeyboardInterrupt")])
        with pytest.raises(isorun.UsageError, match=r"argument 1 \(a lock\)"):
            parallel(joblib.delayed(repr)(value) for value in [*range(8), threading.Lock()])
        assert parallel([joblib.delayed(abs)(-1)]) == [1]


def test_a_grid_search_has_the_plain_scores_and_survives_a_crash():
    class Fragile(Ridge):
        def fit(self, x, y):
            return os.abort() if self.alpha == 5 else super().fit(x, y)

    x, y = load_iris(return_X_y=True)
    folds = KFold(2, shuffle=True, random_state=0)
    plain = GridSearchCV(Ridge(), {"alpha": [0.1, 100]}, cv=folds).fit(x, y)
    with isorun.joblib_backend(jobs=2), pytest.warns((FitFailedWarning, UserWarning)) as caught:
        search = GridSearchCV(Fragile(), {"alpha": [0.1, 100, 5]}, cv=folds).fit(x, y)
    np.testing.assert_allclose(
        search.cv_results_["mean_test_score"], [*plain.cv_results_["mean_test_score"], np.nan]
    )
    assert search.best_params_ == plain.best_params_
    assert "SIGABRT" in str(caught.pop(FitFailedWarning).message)
