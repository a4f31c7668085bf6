"""NUTS where there is an exact answer. All the ridge fits share one compiled model."""

import numpy as np
import pymc as pm
import pytest
from nutpie.compiled_pyfunc import from_pyfunc
from scipy import special, stats

import bayesreg as br
from bayesreg import families, priors
from bayesreg.builders import build_model, set_rows
from bayesreg.builders.models import worth_integrating
from bayesreg.engines.laplace.collapsed import left_out_log_density
from bayesreg.engines.laplace.start import rough_start
from bayesreg.engines.nuts import built_in
from bayesreg.engines.nuts.chains import interpreted, run_chains
from bayesreg.model.model import describe_model
from tests.engines.nuts.monte_carlo import assert_converged, assert_moments, errors_off
from tests.oracles import simulate


def assert_agrees(tree, exact, limit=4):
    summary, draws = exact.summary(), tree["posterior"]
    named = {"Intercept": draws["intercept"], "sigma_eps": draws["sigma_eps"]}
    for name, values in (
        named | {t: draws["w"].sel(term=t) for t in exact.design.features}
    ).items():
        assert_moments(values.values, *summary.loc[name, ["mean", "sd"]], limit)
    for column, level in {"lower": 0.025, "median": 0.5, "upper": 0.975}.items():
        assert errors_off(draws["sigma_ratio"] < summary.loc["sigma_ratio", column], level) < limit


@pytest.fixture(scope="module", params=[(60, 4), (15, 30)], ids=["tall", "wide"])
def fits(request):
    X, y = simulate(*request.param, seed=2)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    design = br.Design.from_arrays(X, y, weights=weights)
    return br.fit(design, engine=br.NUTS(), seed=1), br.fit(design), X[:5] + 0.5


def test_nuts_agrees_with_the_exact_engine(fits):
    assert_agrees(fits[0].idata, fits[1])
    assert list(fits[0].summary().index) == list(fits[1].summary().index)


def test_loo_from_the_draws_is_the_exact_loo(fits):
    sampled, exact, _ = fits
    # The ratios are skewed, so a short run that misses their tail also understates their spread.
    many = br.fit(exact.design, engine=br.Exact(draws=50_000), seed=1).idata["posterior"]
    draws = {name: many[name].values.ravel() for name in ("sigma_eps", "sigma_w")}
    expected = exact.pointwise("loo").to_numpy()
    rows = np.arange(exact.design.n)
    terms = np.vstack([*left_out_log_density(describe_model(exact.design), draws, rows)])
    ratios = np.exp(expected[:, None] - terms)
    loo = sampled.criterion("loo")
    # Above a Pareto k of one half the ratios have no variance from which to take a tolerance.
    light = loo.pareto_k < 0.5
    assert light.mean() > 0.9
    assert (np.abs(loo.elpd - expected) < 4 * ratios.std(axis=1) / np.sqrt(1000))[light].all()
    assert sampled.criteria().loc["aic"].equals(exact.criteria().loc["aic"])


def test_predictions_are_the_exact_ones(fits):
    sampled, exact, new = fits
    expected = exact.predict(new)
    gaps = (sampled.predict(new) - expected).div(expected["sd"], axis=0)
    quantile_error = np.sqrt(0.025 * 0.975 / 2000) / stats.norm.pdf(1.96)
    assert gaps.abs().max(axis=None) < 4 * quantile_error
    assert gaps["mean"].abs().max() < 4 / np.sqrt(2000)


def test_on_gasoline_nuts_agrees_with_the_exact_engine_and_never_diverges(reference):
    design = br.Design.from_formula("octane ~ .", br.read_table(reference / "data/gasoline.csv"))
    fit = br.fit(design, engine=br.NUTS(), seed=1)
    assert fit.posterior.diagnostics.divergences == 0
    assert_agrees(fit.idata, br.fit(design), limit=4.5)  # there are 800 comparisons


def test_a_seed_repeats_the_draws_and_a_short_run_warns():
    design, engine = br.Design.from_arrays(*simulate(30, 3)), br.NUTS(draws=40)
    with pytest.warns(br.BayesregWarning, match="Raise draws"):
        first, again, other = (br.fit(design, engine=engine, seed=seed) for seed in (1, 1, 2))
    assert first.summary().equals(again.summary())
    assert not first.summary().equals(other.summary())


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_extreme_units_and_a_nearly_exact_fit_sample_as_well(unit):
    X, y = simulate(40, 3, noise=1e-5)
    design = br.Design.from_arrays(X / unit, y * unit)
    assert_agrees(br.fit(design, engine=br.NUTS(), seed=1).idata, br.fit(design))


def test_an_improper_posterior_is_refused_before_sampling():
    X, _ = simulate(20, 2)
    with pytest.raises(br.InputError, match="fit is exact"):
        br.fit(br.Design.from_arrays(X, X.sum(axis=1)), prior=priors.Lasso())
    counts = br.Design.from_arrays(X, np.arange(20))
    with pytest.raises(br.InputError, match="may be improper"):
        br.fit(counts, prior=priors.Ridge(sigma_w=priors.HalfFlat()), family=families.Poisson())


def test_pymcs_own_functions_sample_extend_and_predict_from_the_model():
    design = br.Design.from_arrays(*simulate(15, 30, seed=2))
    exact = br.fit(design)
    with build_model(design) as model:
        pm.Deterministic("contrast", model["w"][0] - model["w"][1])
        tree = pm.sample(
            chains=4, random_seed=1, progressbar=False, compute_convergence_checks=False
        )
        assert not tree["sample_stats"]["diverging"].any()
        assert_agrees(tree, exact)
        assert errors_off(tree["posterior"]["contrast"], exact.coef["x0"] - exact.coef["x1"]) < 4
        new = design.basis[:3] + 1
        set_rows(model, new)
        with interpreted():
            made = pm.sample_posterior_predictive(
                tree, predictions=True, random_seed=1, progressbar=False
            )
    for label, row in zip(range(3), exact.predict(new).itertuples(), strict=True):
        assert_moments(made["predictions"]["y"].sel(obs=label).values, row.mean, row.sd)


def test_grouped_ridge_is_a_dense_quadrature_over_its_scales_with_real_refits_for_loo():
    X, y = simulate(25, 5, seed=4)
    design, law = br.Design.from_arrays(X, y), priors.LogNormal(-1, 0.7)
    prior = priors.GroupedRidge({"first": [0, 1]}, sigma_w=law)
    fit = br.fit(design, prior=prior, family=families.Gaussian(1.1), engine=br.NUTS(), seed=2)
    logs = np.stack(np.meshgrid(*[np.linspace(-5, 3, 41)] * 2), axis=-1).reshape(-1, 2)
    variances = np.exp(2 * logs).repeat([2, 3], axis=1)
    covariance = 1e6 + (design.X * variances[:, None]) @ design.X.T + 1.1**2 * np.eye(25)

    def log_joint(rows):
        K = covariance[:, rows][:, :, rows]
        misfit = np.linalg.solve(K, y[rows]) @ y[rows] + np.linalg.slogdet(2 * np.pi * K)[1]
        return stats.norm.logpdf(logs, -1, 0.7).sum(axis=1) - misfit / 2

    full, draws = log_joint(np.arange(25)), fit.idata["posterior"]
    weights = special.softmax(full)
    for j, group in enumerate(["first", "other"]):
        assert errors_off(np.log(draws["sigma_w"].sel(group=group)), weights @ logs[:, j]) < 4
    for j, mean in enumerate(weights @ (np.linalg.solve(covariance, y) @ design.X * variances)):
        assert errors_off(draws["w_std"][..., j], mean) < 4
    refits = [special.logsumexp(log_joint(np.delete(np.arange(25), i))) for i in range(25)]
    expected = special.logsumexp(full) - np.array(refits)
    assert fit.pointwise("loo").to_numpy() == pytest.approx(expected, abs=4 * 0.3 / np.sqrt(2000))
    assert "sigma_w[first]" in fit.summary().index


def test_the_horseshoe_converges_on_diabetes_and_shrinks_the_idle_weights_more(reference):
    design = br.Design.from_formula("y ~ .", br.read_table(reference / "data/diabetes.csv"))
    fit, ridge = br.fit(design, prior=priors.Horseshoe(), seed=1), br.fit(design)
    assert_converged(fit)
    assert fit.coef["bmi"] > ridge.coef["bmi"]
    assert fit.summary().loc["age", "sd"] < 0.8 * ridge.summary().loc["age", "sd"]
    assert br.compare({"horseshoe": fit, "ridge": ridge}).table["elpd_diff"].abs().max() < 3


def four_groups(sds):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(1000, 48)) + rng.normal(size=(1000, 1))
    y = X @ (rng.normal(size=48) * np.repeat(sds, 12)) + rng.normal(size=1000)
    return br.Design.from_arrays(X, y), {str(j): range(12 * j, 12 * j + 12) for j in range(4)}


@pytest.mark.parametrize(("last", "integrated"), [(0.4, False), (0, True)], ids=["firm", "idle"])
def test_grouped_weights_are_integrated_out_unless_the_data_outweigh_every_prior(last, integrated):
    design, groups = four_groups([0.4, 1, 5, last])
    model = describe_model(design, priors.GroupedRidge(groups))
    assert worth_integrating(model, rough_start(model).quadratic) is integrated


def test_grouped_weights_sampled_with_their_scales_are_those_integrated_out():
    design, groups = four_groups([0.4, 1, 5, 0.4])
    joint = br.fit(design, prior=priors.GroupedRidge(groups), engine=br.NUTS(), seed=1)
    # A prior on R² that is given, even the default one, is never assumed to be wide.
    apart = br.fit(design, prior=priors.GroupedRidge(groups, r2=priors.Beta(1, 1)), seed=2)
    assert_converged(joint)
    first, second = (fit.idata["posterior"].dataset for fit in (joint, apart))
    for name in ("sigma_w", "w_std"):
        gaps = (first[name] - second[name]).to_numpy()
        assert max(errors_off(gap, 0) for gap in np.moveaxis(gaps, -1, 0)) < 4


def test_a_long_job_in_nutpies_own_code_agrees_with_the_exact_engine(monkeypatch):
    monkeypatch.setattr(built_in, "_LONG", 0)
    monkeypatch.delattr("bayesreg.engines.nuts.compiled._functions")
    design = br.Design.from_arrays(*simulate(60, 4, seed=2))
    assert_agrees(br.fit(design, engine=br.NUTS(), seed=1).idata, br.fit(design))


def test_thinning_keeps_the_draws_asked_for_and_hides_no_divergence():
    def funnel(x):
        precision = np.exp(-x[0])
        slope = [x[1] ** 2 * precision / 2 - 0.5 - x[0] / 9, -x[1] * precision]
        return -(x[0] ** 2 / 9 + x[0] + x[1] ** 2 * precision) / 2, np.array(slope)

    kept = lambda *seeds: lambda x: {"x": x.copy()}  # noqa: E731
    model = from_pyfunc(2, lambda: funnel, kept, [np.dtype(float)], [(2,)], ["x"])
    (whole, all_stats), (thinned, own) = (
        run_chains(model, {"x": "x"}, engine, np.random.default_rng(1), False, thin=thin, cores=1)
        for thin in (1, 2)
        for engine in [br.NUTS(600 // thin, 2, target_accept=0.5)]
    )
    np.testing.assert_array_equal(thinned["x"], whole["x"][:, ::2])
    even, odd = all_stats["diverging"][:, ::2], all_stats["diverging"][:, 1::2]
    assert (odd & ~even).any()
    np.testing.assert_array_equal(own["diverging"], even | odd)
