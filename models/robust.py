"""Regression that outliers hardly move: `priors.Ridge()` and `families.StudentT()` in full."""

import numpy as np
import pymc as pm


def build(design):
    # The signal's variance is this many times σw², so R² = c σw²/(c σw² + σε²).
    c = np.sum(design.X**2) / (design.n - 1)
    with pm.Model(coords=design.coords) as model:
        X = pm.Data("X", design.X, dims=("obs", "feature"))
        log_sigma_eps = pm.Flat("log_sigma_eps")
        r2 = pm.Beta("r2", 1.0, 1.0)
        sigma_eps = pm.Deterministic("sigma_eps", pm.math.exp(log_sigma_eps))
        sigma_w = pm.Deterministic("sigma_w", sigma_eps * pm.math.sqrt(r2 / (1 - r2) / c))
        pm.Deterministic("sigma_ratio", sigma_eps / sigma_w)
        intercept_std = pm.Flat("intercept_std")
        w_std = pm.Normal("w_std", 0.0, sigma_w, dims="feature")
        mean = intercept_std + X @ w_std
        pm.StudentT("y", nu=4.0, mu=mean, sigma=sigma_eps, observed=design.y, dims="obs")
    return model
