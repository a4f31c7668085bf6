"""The exact and NUTS engines beside plain PyMC, in milliseconds for each effective draw.

The effective draws are the least bulk ESS over the coefficients and learned scales. Both sides run
4 chains of 1,000 draws with nutpie, after a short run that warms the caches.
"""

import logging
import time
import warnings

import arviz as az
import numpy as np
import pymc as pm

import bayesreg as br
from bayesreg import priors
from benchmarks.harness import DIABETES, Result, main, seconds, simulate

UNIT = "ms/draw"


def plain_model(design, prior):
    """The same model as a PyMC user would write it, with the data as constants."""
    prior, y, p = prior.resolved(design, br.families.Gaussian()), design.y, design.p
    with pm.Model() as model:
        noise = pm.Deterministic("sigma_eps", y.std() * pm.math.exp(pm.Flat("log_noise")))
        if isinstance(prior, priors.Horseshoe):
            spike = pm.HalfCauchy("tau", prior.global_scale * noise) * pm.HalfCauchy(
                "local", 1, shape=p
            )
            slab = pm.InverseGamma("slab_variance", 2, 2 * prior.slab_scale**2)
            w = pm.Deterministic("w_std", (spike**-2 + 1 / slab) ** -0.5 * pm.Normal("z", shape=p))
        else:
            r2 = pm.Beta("r2", 1, 1)
            w = pm.Normal(
                "w_std", 0, pm.Deterministic("sigma_w", noise * (r2 / (1 - r2) / p) ** 0.5), shape=p
            )
        pm.Normal("y", y.mean() + pm.Flat("intercept_std") + design.X @ w, noise, observed=y)
    return model


def cost(sample):
    start = time.perf_counter()
    draws = sample()["posterior"].dataset
    spent = time.perf_counter() - start
    names = {"w_std", "intercept_std", "sigma_eps", "sigma_w", "tau"} & {*draws.data_vars}
    return 1e3 * spent / min(float(it.min()) for it in az.ess(draws[[*names]]).data_vars.values())


def by_pymc(design, prior, adaptation):
    options = {"model": plain_model(design, prior), "progressbar": False, "random_seed": 1}
    pm.sample(draws=2, tune=2, chains=1, compute_convergence_checks=False, **options)
    options |= {"chains": 4, "nuts": {"adaptation": adaptation}}
    return f"PyMC, {adaptation}", cost(
        lambda: pm.sample(compute_convergence_checks=False, **options)
    )


def by_nuts(design, prior):
    br.fit(design, prior=prior, engine=br.NUTS(draws=20, tune=20, chains=1, target_accept=0.8))
    fits = []
    spent = cost(
        lambda: fits.append(br.fit(design, prior=prior, engine=br.NUTS(), seed=1)) or fits[0].idata
    )
    print(fits[0].posterior.diagnostics)
    return spent


def ridge():
    designs = {"diabetes": br.Design.from_formula("y ~ .", br.read_table(DIABETES))}
    designs["5,000×100"] = br.Design.from_arrays(*simulate(5000, 100, correlation=0.7))
    for name, design in designs.items():
        peer = by_pymc(design, priors.Ridge(), "low_rank")

        def exact(design=design):
            fit = br.fit(design.subset(slice(None)), seed=1)
            return fit.idata, fit.criteria()

        yield Result("Exact engine, with LOO", name, seconds(exact) / 4, *peer, 50, UNIT)
        yield Result("NUTS, ridge", name, by_nuts(design, priors.Ridge()), *peer, 2, UNIT)


def horseshoe():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(100, 1000))
    design = br.Design.from_arrays(X, X[:, :5] @ [3, -2, 2, 1.5, -1] + rng.normal(size=100))
    ours, peer = by_nuts(design, priors.Horseshoe()), by_pymc(design, priors.Horseshoe(), "diag")
    yield Result("NUTS, horseshoe", "100×1,000", ours, *peer, 5, UNIT)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the warm-up runs are too short to converge
    logging.disable(logging.WARNING)
    main([ridge, horseshoe])
