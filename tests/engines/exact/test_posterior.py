"""The exact engine against a fixed grid with dense algebra at every node."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import bayesreg as br
from bayesreg import priors as P
from bayesreg.families import Gaussian
from tests.oracles import DensePosterior, precisions, simulate, with_ones

MODELS = [
    (P.Ridge(), Gaussian()),
    (P.Ridge(r2=P.Beta(2, 3.5)), Gaussian()),
    (P.Ridge(), Gaussian(0.8)),
    (P.Ridge(sigma_w=0.6), Gaussian()),
    (P.Ridge(sigma_w=0.6), Gaussian(0.8)),
    (P.Ridge(penalty=2.5), Gaussian()),
    (P.Ridge(penalty=2.5), Gaussian(P.Exponential(2))),
    (P.Ridge(sigma_w=P.LogNormal(0, 0.7)), Gaussian(0.8)),
    (P.Ridge(), Gaussian(P.HalfStudentT(3, 2))),
    (P.Ridge(sigma_w=P.HalfNormal(0.5)), Gaussian(P.HalfNormal(2))),
    (P.Ridge(sigma_w=P.HalfCauchy(1)), Gaussian(P.InverseGamma(3, 2))),
    (P.Ridge(sigma_w=P.InverseGamma(2, 1), intercept=P.Normal(2, 0.3)), Gaussian(P.HalfCauchy(1))),
    (P.Ridge(intercept=P.Normal(2, 0.3)), Gaussian()),
    (P.Flat(), Gaussian()),
    (P.Flat(intercept=P.Normal(2, 0.3)), Gaussian(P.HalfFlat())),
]
DESIGNS = {
    "plain": br.Design.from_arrays(*simulate(24, 3)),
    "weighted, one unpenalised": br.Design.from_arrays(
        *simulate(24, 4, seed=1), weights=np.linspace(0.4, 2.5, 24), unpenalized=[1]
    ),
}


def dense(design, prior, family, rows=slice(None)):
    heavy = isinstance(getattr(prior, "sigma_w", None), P.HalfNormal | P.HalfCauchy)
    return DensePosterior(design, prior, family, rows, eps=(-2, 2.4), w=(-27 if heavy else -14, 8))


@pytest.fixture(scope="module", params=[(d, m) for d in DESIGNS for m in MODELS], ids=str)
def pair(request):
    design, (prior, family) = DESIGNS[request.param[0]], request.param[1]
    return br.fit(design, prior=prior, family=family, seed=1), dense(design, prior, family)


def test_coefficients_and_scales_are_the_dense_grids(pair):
    fit, oracle = pair
    design, summary = fit.design, fit.summary()
    unit = np.eye(design.p + 1)
    for name, a in zip(design.coef_names, design.coefficients(unit[0], unit[1:]), strict=True):
        np.testing.assert_allclose(summary.loc[name], oracle.describe(a), atol=1e-8)
    mean = oracle.weights @ oracle.sigma
    sd = np.sqrt(oracle.weights @ (oracle.sigma - mean) ** 2)
    np.testing.assert_allclose(summary.loc["sigma_eps"].iloc[:2], [mean, sd], atol=1e-8)
    if isinstance(fit.prior, P.Ridge):
        assert summary.loc["sigma_w", "mean"] == pytest.approx(oracle.weights @ oracle.sigma_w)
        assert fit.log_evidence == pytest.approx(oracle.log_evidence, abs=1e-8)
    else:
        assert np.isnan(fit.log_evidence)


def test_predictions_are_the_dense_grids(pair):
    fit, oracle = pair
    new = simulate(2, fit.design.p, seed=5)[0]
    predicted, scored = fit.predict(new), fit.score_rows((new, [1.0, 9.0]))
    for i, a in enumerate(with_ones(fit.design, fit.design.scaling.apply(new))[0]):
        mean, _, _, *ends = oracle.describe(a)
        _, sd, _, *wider = oracle.describe(a, noise=1)
        np.testing.assert_allclose(predicted.iloc[i], [mean, *ends, sd, *wider], atol=1e-8)
        density = oracle.log_predictive(a, [1.0, 9.0][i])
        assert scored["log_density"].iloc[i] == pytest.approx(density, abs=1e-7)


def test_moments_alone_equal_those_that_come_with_quantiles(pair):
    fit, new = pair[0], simulate(2, pair[0].design.p, seed=5)[0]
    decomposition, moments = fit.posterior.decomposition, fit.posterior.moments
    expected = fit.summary().loc[list(fit.design.coef_names), ["mean", "sd"]].T
    np.testing.assert_allclose(moments(*decomposition.coefficient_blocks()), expected, rtol=1e-10)
    expected = fit.predict(new)[["mean", "sd"]].T
    np.testing.assert_allclose(moments(decomposition.at(new), np.ones(2)), expected, rtol=1e-10)


def test_loo_equals_real_refits_and_waic_its_definition(pair):
    fit, oracle = pair
    design, loo, waic = fit.design, fit.pointwise("loo"), fit.criterion("waic")
    for i in (0, int(loo.argmin())):
        row = with_ones(design)[0][i], design.y[i], precisions(design)[i]
        refit = dense(design, fit.prior, fit.family, np.arange(design.n) != i)
        assert loo[i] == pytest.approx(refit.log_predictive(*row), abs=1e-8)
        assert waic.p_eff[i] == pytest.approx(oracle.p_waic(*row), abs=1e-8)
        assert waic.elpd[i] + waic.p_eff[i] == pytest.approx(oracle.log_predictive(*row), abs=1e-8)


def test_draws_fall_around_the_exact_quantiles(pair):
    fit, _ = pair
    assert_draws_match(fit)


def assert_draws_match(fit):
    summary, posterior = fit.summary(), fit.idata.posterior
    draws = {"Intercept": posterior["intercept"]}
    draws |= {str(term): posterior["w"].sel(term=term) for term in posterior["term"].values}
    draws |= {name: posterior[name] for name in summary.index[-5:] if name in posterior}
    levels = np.array([0.5, 0.025, 0.975])
    for name, values in draws.items():
        if summary.loc[name, "sd"] > 1e-12:
            below = (values.values.reshape(-1, 1) < summary.loc[name].to_numpy()[2:]).mean(axis=0)
            error = np.sqrt(levels * (1 - levels) / values.size)
            assert np.all(np.abs(below - levels) < 4.5 * error), name


@pytest.mark.parametrize("unpenalized", [(), (0,)])
@pytest.mark.parametrize("model", [MODELS[0], MODELS[11]], ids=str)
def test_more_columns_than_rows_give_the_dense_grids_posterior(model, unpenalized):
    design = br.Design.from_arrays(*simulate(12, 14, noise=0.5), unpenalized=unpenalized)
    fit = br.fit(design, prior=model[0], family=model[1], seed=1)
    bounds = {"eps": (-7, 3), "w": (-9, 3)}
    oracle, unit = DensePosterior(design, *model, **bounds), np.eye(15)
    # Dense algebra cannot follow σε further toward 0, so the oracle lacks this much mass.
    lacking = 5 * oracle.weights[oracle.sigma < np.exp(-6)].sum() + 1e-6
    for k, a in enumerate(design.coefficients(unit[0], unit[1:])[:3]):
        np.testing.assert_allclose(fit.summary().iloc[k], oracle.describe(a), atol=lacking)
    refit = DensePosterior(design, *model, np.arange(12) > 0, **bounds)
    density = refit.log_predictive(with_ones(design)[0][0], design.y[0])
    assert fit.pointwise("loo")[0] == pytest.approx(density, abs=lacking)
    assert_draws_match(fit)


@pytest.mark.parametrize("n", [12, 3000])
def test_quantiles_of_the_scales_equal_adaptive_quadrature(n):
    design = br.Design.from_arrays(*simulate(n, 3))
    Z, y, m = design.X, design.y - design.y.mean(), n - 1
    gram, pull = Z.T @ Z, Z.T @ y

    def terms(u):
        a = np.exp(2 * u)
        Q = y @ y - pull @ np.linalg.solve(gram + a * np.eye(3), pull)
        log_det = np.linalg.slogdet(np.eye(3) + gram / a)[1]
        return -log_det / 2 - m / 2 * np.log(Q) + np.log(a / (a + 3) ** 2), Q

    summary, top = br.fit(design).summary(), max(terms(u)[0] for u in np.arange(-3, 4, 0.5))

    def mass(below, kink, high=18):
        def integrand(u):
            log_density, Q = terms(u)
            return np.exp(log_density - top) * below(u, Q)

        return integrate.quad(
            integrand, -12, high, points=[kink], epsabs=0, epsrel=1e-10, limit=300
        )[0]

    for level, column in ((0.5, "median"), (0.025, "lower"), (0.975, "upper")):
        eps, w, ratio = summary.loc[["sigma_eps", "sigma_w", "sigma_ratio"], column]
        kink = optimize.brentq(lambda u, w=w: terms(u)[1] / m - (w * np.exp(u)) ** 2, -12, 18)
        found = [
            mass(lambda u, Q, eps=eps: stats.chi2.sf(Q / eps**2, m), 0),
            mass(lambda u, Q, w=w: stats.chi2.sf(Q / (w * np.exp(u)) ** 2, m), kink),
            mass(lambda u, Q: 1, -5, np.log(ratio)),
        ]
        np.testing.assert_allclose(np.array(found) / mass(lambda u, Q: 1, 0), level, atol=1e-7)


@pytest.mark.parametrize("model", [MODELS[0], MODELS[11]], ids=str)
@pytest.mark.filterwarnings("ignore:Some new rows lie far outside")
def test_many_rows_get_the_predictions_that_they_get_alone(model):
    fit = br.fit(br.Design.from_arrays(*simulate(200, 6)), prior=model[0], family=model[1])
    new = simulate(20_000, 6, seed=3)[0]
    new[-1] *= 50
    together, picked = fit.predict(new), [0, 777, 19_999]
    np.testing.assert_allclose(
        together.iloc[picked], fit.predict(new[picked]), rtol=1e-7, atol=1e-7
    )


@pytest.mark.filterwarnings("ignore:Some new rows lie far outside")
def test_the_rule_for_one_batch_is_checked_again_for_rows_further_out():
    rng = np.random.default_rng(1)
    X, new = rng.normal(size=(60, 4)), rng.normal(size=(3000, 4))
    fit = br.fit(br.Design.from_arrays(X, X[:, 0] + rng.normal(size=60)))
    for size in (0.1, 0.3, 1, 1.5):
        fit.predict(size * new)
    alone = np.vstack([fit.predict(part) for part in np.split(8 * new, 30)])
    assert np.max(np.abs(fit.predict(8 * new).to_numpy() - alone) / alone[:, [3]]) < 3e-7


def test_moments_that_do_not_exist_are_infinite():
    summary = br.fit(DESIGNS["plain"]).summary()
    assert summary.loc["penalty", "mean"] == summary.loc["sigma_ratio", "sd"] == np.inf
    assert np.isfinite(summary.loc["sigma_ratio", "mean"])
    light = br.fit(DESIGNS["plain"], prior=P.Ridge(sigma_w=P.LogNormal(0, 0.7)))
    oracle = dense(DESIGNS["plain"], light.prior, light.family)
    mean = oracle.weights @ (oracle.sigma / oracle.sigma_w) ** 2
    assert light.summary().loc["penalty", "mean"] == pytest.approx(mean)


def test_the_engine_does_not_import_pymc():
    code = (
        "import sys, bayesreg as br\n"
        "fit = br.fit('y ~ x', {'x': [1, 2, 3, 5, 8, 9], 'y': [2, 1, 4, 4, 7, 9]})\n"
        "fit.summary(), fit.criteria(), fit.idata\n"
        "print({'pymc', 'pytensor', 'arviz', 'matplotlib', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
