"""A model of the user's own, under each kind of PyMC likelihood, against plain sampling."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
exp, invlogit = pm.math.exp, pm.math.invlogit

LIKELIHOODS = {
    "skewed": lambda m, s: (pm.SkewNormal, {"mu": m, "sigma": s, "alpha": 3}),
    "positive": lambda m, s: (pm.Weibull, {"alpha": 1 + s, "beta": exp(m / 2)}),
    "trials": lambda m, s: (pm.BetaBinomial, {"n": 7, "alpha": 4 * invlogit(m), "beta": 1 + s}),
    "waiting": lambda m, s: (pm.DiscreteWeibull, {"q": invlogit(1 + m / 2), "beta": 1 + s}),
    "lower bound": lambda m, s: (pm.TruncatedNormal, {"mu": m, "sigma": s, "lower": 0}),
    "two bounds": lambda m, s: (pm.TruncatedNormal, {"mu": m, "sigma": s, "lower": 0, "upper": 99}),
    "truncated": lambda m, s: (pm.Truncated, {"dist": pm.Laplace.dist(m, s), "lower": 0}),
    "censored": lambda m, s: (pm.Censored, {"dist": pm.Normal.dist(m, s), "lower": 0, "upper": 2}),
    "zeros": lambda m, s: (pm.ZeroInflatedPoisson, {"psi": invlogit(s), "mu": exp(m)}),
    "hurdle": lambda m, s: (pm.HurdleLogNormal, {"psi": 0.7, "mu": m / 2, "sigma": s / 2}),
    "mixture": lambda m, s: (
        pm.Mixture,
        {"w": [0.7, 0.3], "comp_dists": [pm.Normal.dist(m, s), pm.Laplace.dist(m + 3, 1)]},
    ),
}
X = np.random.default_rng(0).normal(size=(50, 1))
NEW = np.array([[-1.5], [0.0], [1.5]])


def builder(likelihood):
    def build(design):
        with pm.Model(coords=design.coords) as model:
            X = pm.Data("X", design.X, dims=("obs", "feature"))
            eta = pm.Normal("intercept", 0.5, 1) + X @ pm.Normal("w", 0, 1, dims="feature")
            pm.Deterministic("highest", pm.Deterministic("eta", eta, dims="obs").max())
            kind, parameters = likelihood(model["eta"], pm.LogNormal("s", 0, 0.3))
            pm.Deterministic("unlabelled", 2 * eta)
            kind("y", **parameters, observed=design.y, dims="obs")
        return model

    return build


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_fit_and_its_mean_are_those_of_plain_pymc(name):
    kind, parameters = LIKELIHOODS[name](0.5 + X[:, 0], 1.0)
    y = pm.draw(kind.dist(**parameters), random_seed=1, mode="FAST_COMPILE")
    design, build = br.Design.from_arrays(X, y, standardize=False), builder(LIKELIHOODS[name])
    fit = br.fit(design, model=build, engine=br.NUTS(draws=500, refits=0), seed=1)
    with build(design):
        plain = pm.sample(500, chains=4, random_seed=2, quiet=True, progressbar=False)
        pm.set_data({"X": np.tile(NEW - X.mean(), (200, 1))}, coords={"obs": range(600)})
        found = pm.sample_posterior_predictive(
            fit.idata["posterior"]
            .to_dataset()[["w_std", "intercept_std", "s"]]
            .rename(w_std="w", intercept_std="intercept"),
            var_names=["y"],
            predictions=True,
            compile_kwargs={"mode": "FAST_COMPILE"},
            random_seed=3,
            progressbar=False,
        )
    ours, theirs = fit.idata["posterior"], plain["posterior"]
    for variable in ("s", "highest", "eta", "unlabelled"):
        a, b = (tree[variable].values.reshape(4, 500, -1)[..., 0] for tree in (ours, theirs))
        assert abs(a.mean() - b.mean()) < 4.5 * np.hypot(az.mcse(a), az.mcse(b)), variable
    replicates = found["predictions"]["y"].values.reshape(2000, 200, 3)
    predicted, sd = fit.predict(NEW), replicates.std(axis=(0, 1))
    error = sd * np.sqrt(1 / 64_000 + 1 / 400_000)
    assert (np.abs(predicted["mean"] - replicates.mean(axis=(0, 1))) < 4.5 * error).all()
    # The means of 200 replicates vary as the true means do, and by a known amount more.
    spread = replicates.mean(axis=1).var(axis=0) - replicates.var(axis=1, ddof=1).mean(axis=0) / 200
    width = predicted["mean_upper"] - predicted["mean_lower"]
    np.testing.assert_allclose(width, 3.92 * np.sqrt(spread), rtol=0.2)
    assert "highest" in fit.summary().index
    assert len(fit.summary()) == 4


def test_a_named_model_with_a_discrete_unknown_fits_and_saves(tmp_path):
    def build(design):
        with pm.Model("mine", coords=design.coords) as model:
            X = pm.Data("X", design.X, dims=("obs", "feature"))
            slope = pm.Bernoulli("used", 0.5) * 0.2
            pm.Laplace("y", X[:, 0] * slope, 1.0, observed=design.y, dims="obs")
        return model

    y = np.random.default_rng(1).laplace(0.1 * X[:, 0])
    design = br.Design.from_arrays(X, y)
    fit = br.fit(design, model=build, seed=1)
    odds = np.exp(np.abs(y).sum() - np.abs(y - 0.2 * design.X[:, 0]).sum())
    used = fit.idata["posterior"]["mine::used"].values
    assert abs(used.mean() - odds / (1 + odds)) < 4 * az.mcse(used * 1.0)
    fit.save(tmp_path / "fit.nc")
    assert br.load(tmp_path / "fit.nc", model=build).predict(NEW).equals(fit.predict(NEW))


def test_a_likelihood_that_ties_the_rows_together_fits_and_has_no_criteria(tmp_path):
    covariance = 0.5 ** np.abs(np.subtract.outer(np.arange(50), np.arange(50)))
    y = np.random.default_rng(1).multivariate_normal(np.ones(50), covariance)

    def build(design):
        with pm.Model() as model:
            pm.MvNormal("y", pm.Flat("level") * np.ones(50), covariance, observed=design.y)
        return model

    fit = br.fit(br.Design.from_arrays(X, y), model=build, seed=1)
    weights, level = (
        np.linalg.solve(covariance, np.ones(50)),
        fit.idata["posterior"]["level"].values,
    )
    assert abs(level.mean() - weights @ y / weights.sum()) < 4 * az.mcse(level)
    assert fit.criteria()["elpd"].isna().all()
    assert "ties the rows together" in fit.criteria().loc["loo", "note"]
    fit.save(tmp_path / "fit.nc")
