"""WAIC and Pareto-smoothed importance sampling, from log-likelihoods of shape (rows, draws)."""

import math
from contextlib import suppress

import numpy as np


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    top = np.nan_to_num(values.max(axis=-1), neginf=0.0)
    shifted = values - top[..., None]
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(shifted, out=shifted).mean(axis=-1))


def waic_terms(log_likelihood: np.ndarray) -> np.ndarray:
    """Each row's elpd and effective number of parameters, stacked."""
    variance = log_likelihood.var(axis=1, ddof=1)
    return np.stack([log_mean_exp(log_likelihood) - variance, variance])


def reliable_k(draws: int) -> float:
    """The largest Pareto k at which this many draws give a usable estimate."""
    return min(1 - 1 / math.log10(max(draws, 20)), 0.7)


def smoothed(log_weights: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, float]:
    """ArviZ's smoothed log weights, which sum to 1 when exponentiated, and their Pareto k."""
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"), suppress(ValueError):
        if 1e-12 < np.ptp(log_weights) < np.inf:  # ArviZ would warn of the others.
            weights, k = array_stats.psislw(-log_weights, r_eff=efficiency)
            if np.isfinite(k):
                return weights, float(k)
    # A fit fails on ties: either the weights are all but equal, or a few dwarf the rest.
    weights = log_weights - log_mean_exp(log_weights) - math.log(len(log_weights))
    return weights, math.inf if weights.max() > math.log(5 / len(weights)) else 0.0


def psis_terms(log_likelihood: np.ndarray, efficiency: float = 1.0) -> np.ndarray:
    """Each row's leave-one-out elpd and Pareto k, stacked.

    `efficiency` is the effective number of draws over their number.
    """
    weights, k = zip(*(smoothed(-row, efficiency) for row in log_likelihood), strict=True)
    return np.stack([log_mean_exp(log_likelihood + weights) + math.log(len(weights[0])), k])
