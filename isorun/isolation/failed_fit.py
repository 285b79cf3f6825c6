"""Makes a fit whose process died count, for scikit-learn, as a fit that raised an exception."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from sklearn.base import BaseEstimator


class FailedEstimator(BaseEstimator):
    def __init__(self, error: Exception) -> None:
        self.error = error

    def set_params(self, **_: Any) -> Self:
        return self

    def fit(self, *_: Any, **__: Any) -> Self:
        raise self.error


def score(
    error: Exception, fit_and_score: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Repeat scikit-learn's task with an estimator that only raises, so that `error_score` decides."""
    return fit_and_score(FailedEstimator(error), *arguments[1:], **keywords)
