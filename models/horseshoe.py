"""The regularised horseshoe on two or more standardised columns: `priors.Horseshoe()` in full.

The weights are written as their SDs times standard normals, which NUTS samples more easily.
"""

import numpy as np
import pymc as pm

SLAB_DF = 4.0


def build(design):
    n, p = design.X.shape
    nonzero = min(p / 2, max(1, p / 5), n / 5)  # a guess at the number of weights that matter
    global_scale = nonzero / (p - nonzero) / np.sqrt(n)
    slab_scale = 2 * design.y.std()
    with pm.Model(coords=design.coords) as model:
        X = pm.Data("X", design.X, dims=("obs", "feature"))
        log_sigma_eps = pm.Flat("log_sigma_eps")
        sigma_eps = pm.Deterministic("sigma_eps", pm.math.exp(log_sigma_eps))
        tau = pm.HalfCauchy("tau", global_scale * sigma_eps)
        local = pm.HalfCauchy("local", 1.0, dims="feature")
        slab_variance = pm.InverseGamma("slab_variance", SLAB_DF / 2, SLAB_DF * slab_scale**2 / 2)
        sd = (1 / (tau * local) ** 2 + 1 / slab_variance) ** -0.5
        z = pm.Normal("z", 0.0, 1.0, dims="feature")
        w_std = pm.Deterministic("w_std", sd * z, dims="feature")
        intercept_std = pm.Flat("intercept_std")
        pm.Normal("y", intercept_std + X @ w_std, sigma_eps, observed=design.y, dims="obs")
    return model
