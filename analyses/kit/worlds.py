"""Simulated data whose truth is known."""

from typing import Any

import numpy as np

import bayesreg as br

SINE_NOISE = 0.3
# A mean over these points stands for the mean over uniform x.
GRID = (np.arange(200) + 0.5) / 200


def literal(X: np.ndarray, y: Any = None) -> br.Design:
    """The textbook model: no intercept, no scaling, and every weight penalised."""
    y = np.zeros(len(X)) if y is None else y
    return br.Design.from_arrays(X, y, intercept=False, standardize=False)


def correlated(rng: np.random.Generator, n: int, p: int, rho: float) -> np.ndarray:
    """Gaussian columns of variance 1, with correlation rho^|j − k|."""
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return rng.standard_normal((n, p)) @ np.linalg.cholesky(rho**lags).T


def sine(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * x)


def powers(x: np.ndarray, degree: int) -> np.ndarray:
    """The columns 1, x, ..., x^degree."""
    return np.vander(x, degree + 1, increasing=True)
