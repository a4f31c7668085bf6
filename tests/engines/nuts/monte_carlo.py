"""Tolerances that come from the draws themselves."""

import arviz as az
import numpy as np


def errors_off(draws, expected):
    """How many Monte Carlo errors the mean of `draws`, (chain, draw), lies from `expected`."""
    draws = np.asarray(draws, dtype=float)
    return abs(draws.mean() - expected) / float(az.mcse(draws, method="mean"))


def assert_moments(draws, mean, sd, limit=4):
    assert errors_off(draws, mean) < limit
    assert errors_off((draws - mean) ** 2, sd**2) < limit


def assert_converged(fit):
    """By ArviZ, and not by the engine's own checks."""
    draws = fit.idata["posterior"].dataset
    assert not fit.idata["sample_stats"]["diverging"].any()
    for name, values in draws.data_vars.items():
        if np.ptp(values.values) > 0:
            assert az.rhat(values).max() < 1.01, name
            assert min(az.ess(values, method=kind).min() for kind in ("bulk", "tail")) > 400, name
