"""Ridge regression whose noise grows or shrinks with the columns. No built-in family says this.

The log of each row's noise SD is linear in the columns, and `sigma_eps` is that SD at their means.
"""

import numpy as np
import pymc as pm


def build(design):
    spread, root_p = design.y.std(), np.sqrt(design.p)
    with pm.Model(coords=design.coords) as model:
        X = pm.Data("X", design.X, dims=("obs", "feature"))
        sigma_eps = pm.HalfNormal("sigma_eps", spread)
        sigma_w = pm.HalfNormal("sigma_w", spread / root_p)
        intercept_std = pm.Normal("intercept_std", design.y.mean(), 2.5 * spread)
        w_std = pm.Normal("w_std", 0.0, sigma_w, dims="feature")
        noise_slope = pm.Normal("noise_slope", 0.0, 0.5 / root_p, dims="feature")
        noise = sigma_eps * pm.math.exp(X @ noise_slope)
        pm.Normal("y", intercept_std + X @ w_std, noise, observed=design.y, dims="obs")
    return model
