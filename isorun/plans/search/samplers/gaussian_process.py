"""Gaussian-process regression with a Matérn 5/2 kernel and a length scale for each parameter."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

Array = NDArray[Any]

# The mean and standard deviation of the normal prior on each hyperparameter's logarithm.
_LENGTH_PRIOR = (math.log(0.35), 1.0)
_SIGNAL_PRIOR = (0.0, 0.7)
_NOISE_PRIOR = (math.log(0.01), 1.5)
_PRIOR_WIDTHS = 4
_MAX_ITERATIONS = 20
_JITTER = 1e-6


def _matern(squared: Array) -> tuple[Array, Array]:
    """The kernel at these squared distances, and -2 times its derivative with respect to them."""
    root = np.sqrt(5 * squared)
    decay = np.exp(-root)
    return (1 + root + 5 / 3 * squared) * decay, 5 / 3 * (1 + root) * decay


class GaussianProcess:
    """Fits targets of about unit variance, on inputs from 0 to 1, by maximum a posteriori."""

    def __init__(self, x: Array, y: Array, variances: Array, categorical: Array) -> None:
        """`variances` is each target's known noise. Two values of a `categorical` column are 0 or 1 apart."""
        self._x, self._y, self._variances = x, y, variances + _JITTER
        self._categorical = categorical
        columns = x.shape[1]
        gaps = x[:, None] - x[None]
        squares = np.where(categorical, gaps != 0, gaps * gaps).reshape(-1, columns)
        # Points lie further apart in more dimensions, so the expected length grows with their number.
        length = (_LENGTH_PRIOR[0] + math.log(columns) / 2, _LENGTH_PRIOR[1])
        self._centre, self._width = np.array([*[length] * columns, _SIGNAL_PRIOR, _NOISE_PRIOR]).T
        found = optimize.minimize(
            self._loss,
            np.zeros(columns + 2),
            args=(squares,),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-_PRIOR_WIDTHS, _PRIOR_WIDTHS)] * (columns + 2),
            options={"maxiter": _MAX_ITERATIONS, "maxfun": 2 * _MAX_ITERATIONS, "ftol": 1e-4},
        )
        self._lengths, self._signal, self._noise = self._hyperparameters(found.x)
        self._solve()

    def _hyperparameters(self, standardised: Array) -> tuple[Array, float, float]:
        values = np.exp(self._centre + self._width * standardised)
        return values[:-2], values[-2], values[-1]

    def _loss(self, standardised: Array, squares: Array) -> tuple[float, Array]:
        """The negative log posterior of the hyperparameters, and its gradient."""
        lengths, signal, noise = self._hyperparameters(standardised)
        size = len(self._y)
        kernel, slope = _matern((squares @ lengths**-2).reshape(size, size))
        factor = np.linalg.cholesky(signal * kernel + np.diag(self._variances + noise))
        inverse = linalg.cho_solve((factor, True), np.eye(size), check_finite=False)
        weights = inverse @ self._y
        loss = self._y @ weights / 2 + np.log(factor.diagonal()).sum() + standardised @ standardised / 2
        residual = (inverse - np.outer(weights, weights)) / 2
        by_length = signal * ((residual * slope).ravel() @ squares) / lengths**2
        gradient = np.append(by_length, [signal * (residual * kernel).sum(), noise * residual.trace()])
        return float(loss), gradient * self._width + standardised

    def _covariance(self, x: Array) -> Array:
        numeric = ~self._categorical
        squared = cdist((x / self._lengths)[:, numeric], (self._x / self._lengths)[:, numeric], "sqeuclidean")
        for column in np.flatnonzero(self._categorical):
            squared += (x[:, column, None] != self._x[:, column]) / self._lengths[column] ** 2
        covariance: Array = self._signal * _matern(squared)[0]
        return covariance

    def _solve(self) -> None:
        self._factor = np.linalg.cholesky(self._covariance(self._x) + np.diag(self._variances + self._noise))
        self._weights = linalg.cho_solve((self._factor, True), self._y)

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The mean and standard deviation at each row of `x`, without noise."""
        covariance = self._covariance(x)
        explained = linalg.solve_triangular(self._factor, covariance.T, lower=True, check_finite=False)
        variance = self._signal - (explained * explained).sum(axis=0)
        return covariance @ self._weights, np.sqrt(variance.clip(1e-12))

    def assume(self, x: Array, y: Array) -> None:
        """Add results that are not known yet, so that no uncertainty draws a proposal to the same place."""
        self._x, self._y = np.vstack([self._x, x]), np.append(self._y, y)
        self._variances = np.append(self._variances, np.full(len(x), _JITTER))
        self._solve()
