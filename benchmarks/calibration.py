"""Simulation-based calibration: `python -m benchmarks.calibration [EXACT [NUTS [LAPLACE]]]`.

The arguments are numbers of runs.
Parameters are drawn from the prior and a response from them. If an engine is right, the rank of
each true value among its posterior draws is uniform. The script fails if one is not.
"""

import sys
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import stats

import bayesreg as br
from bayesreg import priors as P
from bayesreg.engines.responses import linear_blocks
from bayesreg.model.model import describe_model

DRAWS = 99
# The chance that a right engine fails one call of `calibrated`.
LEVEL = 0.001
SHAPES = {"tall": (40, 5), "wide": (12, 30)}
INTERCEPT = P.Normal(1, 2)


def independent_scales(rng, design):
    return stats.expon.rvs(scale=0.5, random_state=rng), stats.halfnorm.rvs(
        0, 0.7, random_state=rng
    )


def heavy_tails(rng, design):
    return 2 / rng.gamma(3), stats.halfcauchy.rvs(0, 0.3, random_state=rng)


def share_explained(rng, design):
    sigma_eps, r2 = rng.lognormal(0, 0.5), rng.beta(2, 3)
    return sigma_eps, sigma_eps * np.sqrt(r2 / (1 - r2) / design.X.var(axis=0, ddof=1).sum())


# Each prior as the package describes it, and as SciPy and NumPy draw (σε, σw) from it.
MODELS = {
    "Exponential σε, HalfNormal σw": (
        P.Ridge(sigma_w=P.HalfNormal(0.7), intercept=INTERCEPT),
        br.families.Gaussian(P.Exponential(2)),
        independent_scales,
    ),
    "InverseGamma σε, HalfCauchy σw": (
        P.Ridge(sigma_w=P.HalfCauchy(0.3), intercept=INTERCEPT),
        br.families.Gaussian(P.InverseGamma(3, 2)),
        heavy_tails,
    ),
    "LogNormal σε, Beta R²": (
        P.Ridge(r2=P.Beta(2, 3), intercept=INTERCEPT),
        br.families.Gaussian(P.LogNormal(0, 0.5)),
        share_explained,
    ),
}
EXACT = br.Exact(draws=DRAWS, chains=1)
# Thinned by 10, so that the draws are as good as independent.
NUTS = br.NUTS(draws=10 * DRAWS, chains=1)


def quantities(design, y, intercept, w, sigma_eps, sigma_w):
    """The log-likelihood is among them because it exposes a posterior that ignores the data."""
    mean = intercept[:, None] + w @ design.X.T
    return {
        "intercept": intercept,
        "first weight": w[:, 0],
        "‖w‖": np.linalg.norm(w, axis=1),
        "σε": sigma_eps,
        "σw": sigma_w,
        "log-likelihood": stats.norm.logpdf(y, mean, sigma_eps[:, None]).sum(axis=1),
    }


def ranks(shape, model, engine, runs, seed=0):
    """A row for each simulated data set: how many of the draws fall below each true value."""
    (n, p), (prior, family, draw_scales) = shape, model
    rng, rows = np.random.default_rng(seed), []
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    design = br.Design.from_arrays(X, rng.normal(size=n))
    for run in range(runs):
        sigma_eps, sigma_w = draw_scales(rng, design)
        intercept, w = rng.normal(INTERCEPT.mu, INTERCEPT.sigma), rng.normal(0, sigma_w, p)
        y = rng.normal(intercept + design.X @ w, sigma_eps)
        with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
            fit = br.fit(
                design.with_response(y), prior=prior, family=family, engine=engine, seed=run
            )
        draws = fit.posterior.draws().posterior
        names = "intercept_std", "w_std", "sigma_eps", "sigma_w"
        thinned = [draws[name].values[0, :: engine.draws // DRAWS] for name in names]
        truth = (intercept, w, sigma_eps, sigma_w)
        stacked = [np.concatenate([[t], d]) for t, d in zip(truth, thinned, strict=True)]
        rows.append({k: np.sum(v[1:] < v[0]) for k, v in quantities(design, y, *stacked).items()})
    return pd.DataFrame(rows)


_SCALES = {"intercept": P.Normal(0, 1), "sigma_w": P.HalfNormal(0.5), "term_sd": P.HalfNormal(0.7)}
_NOISE = P.LogNormal(0, 0.4)
# For the Laplace engine: a formula, a family and any model for the noise.
TERMS = {
    "smooth and groups": ("y ~ z + s(x, k=6) + (z | g)", br.families.Gaussian(_NOISE), None),
    "varying noise": ("y ~ z + s(x, k=5)", br.families.Gaussian(_NOISE), "~ x"),
    "logistic": ("y ~ x + z + (1 | g)", br.families.Bernoulli(), None),
    "Poisson": ("y ~ z + s(x, k=5) + (1 | g)", br.families.Poisson(), None),
}


def laplace_ranks(formula, family, noise, runs, seed=0):
    """As `ranks`, from the package's own prior draws, and for the fits that the engine accepts.

    That choice depends on the data alone, so it leaves the ranks uniform.
    """
    rng, rows, n = np.random.default_rng(seed), [], 80
    table = {
        "x": rng.random(n),
        "z": rng.normal(size=n),
        "g": np.arange(n) % 8,
        "y": np.arange(n) % 2,
    }
    design = br.Design.from_formula(formula, table, noise=noise)
    model = describe_model(design, P.Ridge(**_SCALES), family)
    for run in range(runs):
        truth = model.prior_draws(1, rng)
        ((_, at),) = linear_blocks(design, family, truth, design.rows)
        y = at.simulate(rng)[:, 0]
        with suppress(br.InputError):
            own = describe_model(design.with_response(y), model.prior, family)
            draws = br.Laplace(draws=DRAWS, chains=1).fit(own, run).flat
            both = {k: np.concatenate([it, draws[k]]) for k, it in truth.items()}
            ((_, at),) = linear_blocks(design, family, both, design.rows)
            both["log-likelihood"] = at.log_density(y[:, None]).sum(axis=0)
            firsts = {k: it.reshape(DRAWS + 1, -1)[:, -1] for k, it in both.items()}
            rows.append({k: np.sum(it[1:] < it[0]) for k, it in firsts.items()})
    return pd.DataFrame(rows)


def p_values(table):
    """For each quantity, a χ² test that its ranks are uniform."""
    bins = 5 if len(table) < 100 else 10
    counts = table.apply(lambda r: np.bincount(r * bins // (DRAWS + 1), minlength=bins))
    return pd.Series(stats.chisquare(counts).pvalue, table.columns)


def calibrated(table):
    return bool(p_values(table).min() > LEVEL / table.shape[1])


def main(exact_runs=2000, nuts_runs=200, laplace_runs=500):
    first = next(iter(MODELS))
    cases = [("exact", EXACT, exact_runs, name) for name in MODELS]
    passed = True
    for label, engine, runs, name in [*cases, ("NUTS", NUTS, nuts_runs, first)]:
        for n, p in SHAPES.values() if runs else ():
            table = ranks((n, p), MODELS[name], engine, runs)
            passed &= calibrated(table)
            least = p_values(table).min()
            print(f"| {label} | {name} | {n}×{p} | {runs:,} | {least:.2g} |", flush=True)
    for name, described in TERMS.items() if laplace_runs else ():
        table = laplace_ranks(*described, laplace_runs)
        passed &= calibrated(table)
        print(f"| Laplace | {name} | 80 rows | {len(table):,} | {p_values(table).min():.2g} |")
    sys.exit(0 if passed else "Some ranks are not uniform.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
