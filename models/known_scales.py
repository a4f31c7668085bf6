"""Ridge regression with both scales known, whose MAP is ridge at the penalty (σε/σw)².

It is `priors.Ridge(sigma_w=SIGMA_W)` and `families.Gaussian(sigma_eps=SIGMA_EPS)` in full.
"""

import pymc as pm

# In the units of the response. These suit the diabetes data: put your own here.
SIGMA_EPS = 54.0
SIGMA_W = 15.0


def build(design):
    with pm.Model(coords=design.coords) as model:
        X = pm.Data("X", design.X, dims=("obs", "feature"))
        intercept_std = pm.Flat("intercept_std")
        w_std = pm.Normal("w_std", 0.0, SIGMA_W, dims="feature")
        pm.Normal("y", intercept_std + X @ w_std, SIGMA_EPS, observed=design.y, dims="obs")
    return model
