import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, stats

import bayesreg as br
from bayesreg import families, priors
from tests.engines.laplace.cases import design_for, log_density, scipy_law
from tests.oracles import dense_ridge, scale_law, simulate, with_ones

BASE = br.Design.from_arrays([[-1.0], [0.0], [1.0]], [1.0, 2.0, 6.0], standardize=False)
SHAPES = pytest.mark.parametrize("shape", [(40, 5), (12, 30)], ids=["tall", "wide"])


def dense_coef(design, penalty):
    theta = dense_ridge(design, penalty) @ design.y
    return design.coefficients(theta[0], theta[1:])


def dense_evidence(design, sigma_eps, sd):
    """log p(y | scales) up to a constant, from the contrasts that the intercept cannot move."""
    contrasts = np.linalg.svd(np.ones((1, design.n)))[2][1:]
    Z = contrasts @ design.X * sd
    covariance = Z @ Z.T + sigma_eps**2 * np.eye(design.n - 1)
    return stats.multivariate_normal.logpdf(contrasts @ design.y, cov=covariance)


def peak(height, size):
    options = {"xatol": 1e-7, "fatol": 1e-12}
    best = optimize.minimize(
        lambda t: -height(*np.exp(t)), -np.ones(size), method="Nelder-Mead", options=options
    )
    return np.exp(best.x)


@SHAPES
def test_fixed_scales_give_ridge_at_the_squared_ratio(shape):
    design = br.Design.from_arrays(*simulate(*shape))
    found = br.find_map(design, prior=priors.Ridge(sigma_w=0.4), family=families.Gaussian(1.2))
    assert found.kind == "fixed"
    assert (found.sigma_ratio, found.penalty) == pytest.approx((3, 9))
    assert found.coef.to_numpy() == pytest.approx(dense_coef(design, 9), rel=1e-10)


def test_a_free_noise_scale_is_the_fixed_point_of_alternating():
    design = br.Design.from_arrays(*simulate(40, 5))
    sigma_eps, A = 1.0, with_ones(design)[0]
    for _ in range(100):
        fitted = A @ dense_ridge(design, (sigma_eps / 0.2) ** 2) @ design.y
        sigma_eps = np.sqrt(np.mean((design.y - fitted) ** 2))
    found = br.find_map(design, prior=priors.Ridge(sigma_w=0.2))
    assert (found.kind, found.sigma_eps) == ("joint", pytest.approx(sigma_eps, rel=1e-10))
    assert found.coef.to_numpy() == pytest.approx(dense_coef(design, (sigma_eps / 0.2) ** 2))


def test_an_unbounded_joint_density_is_said_aloud():
    design = br.Design.from_arrays(*simulate(12, 30))
    with pytest.warns(br.BayesregWarning, match="without bound"):
        found = br.find_map(design, prior=priors.Ridge(sigma_w=5))
    assert (found.on_boundary, found.sigma_eps, found.df) == (True, 0, pytest.approx(12))


@SHAPES
@pytest.mark.parametrize("independent", [False, True], ids=["default", "independent"])
def test_free_scales_maximise_their_dense_marginal_density(shape, independent):
    design, law = br.Design.from_arrays(*simulate(*shape)), priors.HalfCauchy(0.5)

    def height(sigma_eps, sigma_w):
        odds = design.p * (sigma_w / sigma_eps) ** 2
        log_prior = np.log(odds / (1 + odds) ** 2)
        if independent:
            log_prior = sum(scale_law(law)(s) + np.log(s) for s in (sigma_eps, sigma_w))
        return dense_evidence(design, sigma_eps, sigma_w) + log_prior

    model = {"prior": priors.Ridge(sigma_w=law), "family": families.Gaussian(law)}
    found = br.find_map(design, **model if independent else {})
    assert found.kind == "marginal"
    assert [found.sigma_eps, found.sigma_w] == pytest.approx(peak(height, 2), rel=1e-5)
    assert found.coef.to_numpy() == pytest.approx(dense_coef(design, found.penalty))


def test_each_groups_scale_maximises_the_dense_marginal_density():
    design, law = br.Design.from_arrays(*simulate(40, 5)), priors.HalfNormal(1)

    def height(sigma_eps, *scales):
        log_prior = sum(scale_law(law)(s) + np.log(s) for s in scales)
        return dense_evidence(design, sigma_eps, np.repeat(scales, [2, 3])) + log_prior

    found = br.find_map(design, prior=priors.GroupedRidge({"first": [0, 1]}, sigma_w=law))
    assert list(found.sigma_w.index) == ["first", "other"]
    assert [found.sigma_eps, *found.sigma_w] == pytest.approx(peak(height, 3), rel=1e-5)
    assert "first" in repr(found)


@pytest.mark.parametrize("law", [priors.HalfFlat(), priors.Jeffreys()], ids=repr)
def test_maximum_marginal_likelihood_is_the_same_in_any_parameterisation(law):
    found = br.find_map(BASE, prior=priors.Ridge(sigma_w=law), family=families.Gaussian(1))
    assert found.kind == "reml"
    assert (found.sigma_w**2, found.coef["x0"]) == pytest.approx((5.75, 2.3))


def test_a_marginal_likelihood_that_peaks_at_no_effect_is_said_aloud():
    table = pd.DataFrame({"x": [-1, 1, -1, 1], "y": [1, 1, 3, 3]})
    with pytest.warns(br.BayesregWarning, match="σw = 0"):
        found = br.find_map("y ~ x", table, prior=priors.Ridge(sigma_w=priors.HalfFlat()))
    assert found.on_boundary
    assert found.coef.tolist() == pytest.approx([2, 0])


def test_the_gaussian_approximation_finds_nearly_the_mode_of_the_exact_marginal():
    family, law = families.Poisson(), priors.HalfNormal(1)
    design = design_for(family, p=1, intercept=False)
    w = np.linspace(-3, 3, 1201)
    at = scipy_law(family, design.offset + w[:, None] * design.X[:, 0])
    likelihood = np.exp(log_density(at, design.y).sum(axis=1))

    def height(sigma_w):
        evidence = likelihood @ stats.norm.pdf(w, 0, sigma_w)
        return np.log(evidence * sigma_w) + scale_law(law)(sigma_w)

    found = br.find_map(design, prior=priors.Ridge(sigma_w=law), family=family)
    assert (found.kind, found.sigma_w) == ("laplace", pytest.approx(peak(height, 1)[0], rel=0.01))


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a + b + (1 | g)"])
@pytest.mark.parametrize("family", [families.Gaussian(priors.HalfNormal(2)), families.Poisson()])
def test_a_search_says_so_when_the_best_sigma_w_is_0(formula, family):
    # y is orthogonal to both columns, so any σw above 0 lowers the marginal likelihood.
    table = pd.DataFrame({"a": [1, 1, -1, -1], "b": [1, -1, 1, -1], "y": [1, 4, 4, 1]})
    table = pd.concat([table.assign(g=g, y=table["y"] + g) for g in range(5)])
    prior = priors.Ridge(sigma_w=priors.HalfFlat())
    with pytest.warns(br.BayesregWarning, match="is highest on a boundary"):
        found = br.find_map(formula, table, prior=prior, family=family)
    assert found.on_boundary
    assert found.scales["sigma_w"] < 1e-12


@pytest.mark.parametrize("weighted", [False, True])
def test_the_reml_scales_maximise_the_dense_restricted_likelihood(weighted):
    X, y = simulate(40, 5, seed=3)
    weights = np.linspace(0.5, 2, 40) if weighted else np.ones(40)
    design = br.Design.from_arrays(X, y, weights=weights if weighted else None)
    contrasts = linalg.helmert(40)

    def loss(logs):
        eps, w = np.exp(2 * logs)
        covariance = contrasts @ (np.diag(eps / weights) + w * design.X @ design.X.T) @ contrasts.T
        return -stats.multivariate_normal(cov=covariance).logpdf(contrasts @ y)

    expected = np.exp(optimize.minimize(loss, [0, 0], jac="3-point", tol=1e-9).x)
    found = br.find_map(design, prior=priors.Ridge(sigma_w=priors.HalfFlat()))
    assert found.kind == "reml"
    np.testing.assert_allclose([found.sigma_eps, found.sigma_w], expected, rtol=1e-5)


@pytest.mark.parametrize("intercept", [priors.Normal(-20, 1), priors.Normal(1, 0.1)], ids=repr)
def test_aic_stands_on_the_intercept_that_its_prior_has_pulled(intercept):
    design, prior = (
        br.Design.from_arrays(*simulate(40, 5, seed=3)),
        priors.Ridge(intercept=intercept),
    )
    fit, point = br.fit(design, prior=prior), br.penalized_estimate(design, prior)
    assert fit.criteria().loc["aic", "deviance"] == pytest.approx(point.aic, abs=1e-3)
    mse = np.mean((design.y - point.fitted) ** 2)
    assert fit.posterior.closed_form.train_mse == pytest.approx(mse, rel=1e-4)


def test_groups_with_a_model_for_the_noise_have_no_marginal_aic():
    x, y = np.random.default_rng(0).normal(size=(2, 90))
    table = {"x": x, "y": y + np.arange(90) % 6, "g": np.arange(90) % 6}
    point = br.penalized_estimate(br.Design.from_formula("y ~ x + (1 | g)", table, noise="~ x"))
    assert np.isnan(point.aic)
    assert "no marginal AIC" in repr(point)
    with pytest.raises(br.InputError, match="Expected a Design, not str"):
        br.penalized_estimate("y ~ x", table)
