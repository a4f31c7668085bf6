"""WAIC and Pareto-smoothed importance sampling, from log-likelihoods of shape (rows, draws)."""

import math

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


def psis_terms(log_likelihood: np.ndarray) -> np.ndarray:
    """Each row's leave-one-out elpd and Pareto k, stacked.

    The importance ratios are 1/likelihood, so outside the smoothed tail each weight times its
    likelihood is the same number, and only the tail needs sorting.
    """
    draws = log_likelihood.shape[1]
    length = int(min(draws / 5, 3 * math.sqrt(draws)))
    if length < 4:
        return np.stack([-log_mean_exp(-log_likelihood), np.zeros(len(log_likelihood))])
    log_ratios = np.partition(log_likelihood, length, axis=1)
    log_ratios[:, :length].sort(axis=1)
    least = log_ratios[:, 0].copy()
    np.subtract(least[:, None], log_ratios, out=log_ratios)
    log_tail = log_ratios[:, length - 1 :: -1].copy()
    body = np.exp(log_ratios[:, length:], out=log_ratios[:, length:])
    cutoff, tail = body[:, :1], np.exp(log_tail)
    with np.errstate(all="ignore"):
        k, sigma = _fit_pareto(tail - cutoff)
        log_survival = np.log1p(-(np.arange(length) + 0.5) / length)
        smooth = cutoff + (sigma / k)[:, None] * np.expm1(-k[:, None] * log_survival)
        smooth = np.where(np.isfinite(k)[:, None], np.minimum(smooth, 1), tail)
        gains = np.where(np.isfinite(k)[:, None], np.log(smooth) - log_tail, 0)
        log_total = np.logaddexp(math.log(draws - length), log_mean_exp(gains) + math.log(length))
    elpd = least + log_total - np.log(body.sum(axis=1) + smooth.sum(axis=1))
    # A fit fails on ties: either the ratios are all but equal, or a few dwarf the rest.
    return np.stack([elpd, np.where(np.isfinite(k), k, np.where(cutoff[:, 0] > 0.5, 0, np.inf))])


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape and scale of a generalised Pareto law for each ascending row (Zhang and Stephens)."""
    size = excess.shape[1]
    nodes = 30 + int(math.sqrt(size))
    spacing = 1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))
    rates = spacing / (3 * excess[:, int(size / 4 + 0.5) - 1, None]) + 1 / excess[:, -1:]
    shapes = np.stack([np.log1p(-rate[:, None] * excess).mean(axis=1) for rate in rates.T], axis=1)
    profile = size * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (rates * weights).sum(axis=1) / weights.sum(axis=1)
    k = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (size * k + 5) / (size + 10), -k / rate
