import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import bayesreg as br
from bayesreg import families, priors
from bayesreg.builders import build_model, set_rows
from bayesreg.design.terms.groups import LKJ
from bayesreg.engines.nuts.chains import interpreted
from bayesreg.results.prior_draws import log_prior, prior_draws
from bayesreg.workflow.fitting import fittable

N = 36
_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"g": list("abcdef") * 6, "x": _rng.normal(5, 2, N), "z": _rng.normal(size=N)}, range(3, N + 3)
)
TABLE["y"] = TABLE.x / 2 + _rng.normal(size=N)
TABLE["k"], TABLE["up"] = _rng.poisson(TABLE.x.abs()), 1 * (TABLE.y > 2.5)
FEW = {"draws": 100, "chains": 2}


@pytest.fixture(scope="module")
def fits():
    return {
        "y": br.fit("y ~ x + z", TABLE, engine=br.Exact(**FEW), seed=1),
        "k": br.fit("k ~ x + (1 | g)", TABLE, family="poisson", engine=br.Laplace(**FEW), seed=1),
        "up": br.fit("up ~ x", TABLE, engine=br.Laplace(**FEW), seed=1),
    }


@pytest.fixture(scope="module")
def saved(fits, tmp_path_factory):
    """The files as ArviZ alone reads them."""
    folder = tmp_path_factory.mktemp("fits")
    for name, fit in fits.items():
        fit.save(folder / name, groups="all")
    return {name: az.from_netcdf(folder / name).load() for name in fits}


def test_the_full_file_holds_every_group_and_the_default_one_few(fits, saved, tmp_path):
    for name, fit in fits.items():
        assert set(saved[name].children) == {"bayesreg", *fit.idata.children}
        for group, own in fit.idata.children.items():
            assert saved[name][group].equals(own)
    fits["y"].save(tmp_path / "small.nc")
    small = xr.load_datatree(tmp_path / "small.nc")
    assert set(small.children) == {"bayesreg", "posterior", "observed_data"}
    assert "mu" not in small["posterior"]
    assert br.load(tmp_path / "small.nc").idata.equals(fits["y"].idata)


ONE = {"var_names": ["sigma_w"]}
TWO = {"var_names": ["sigma_w", "intercept"]}
OF_PARAMETERS = """diagnose ess eti extract hdi histogram iqr kde mad mcse mean
    median mode psense psense_summary qds rhat std summary thin var plot_autocorr
    plot_convergence_dist plot_dgof plot_dgof_dist plot_dist plot_ess plot_ess_evolution plot_forest
    plot_mcse plot_pair plot_parallel plot_prior_posterior plot_psense_dist plot_psense_quantities
    plot_rank plot_rank_dist plot_ridge plot_trace plot_trace_dist"""
OF_THE_RESPONSE = """loo loo_expectations loo_influence loo_metrics loo_pit loo_score metrics
    plot_lm plot_loo_interval plot_loo_pit plot_ppc_dist plot_ppc_dist_pit plot_ppc_interval
    plot_ppc_pit plot_ppc_tstat"""
CALLS = [
    *((name, "y", TWO if "_pa" in name else ONE) for name in OF_PARAMETERS.split()),
    *((name, "y", {}) for name in OF_THE_RESPONSE.split()),
    ("bayesian_r2", "y", {"pred_mean": "mu", "scale": "sigma_eps"}),
    ("bayesian_r2", "up", {"pred_mean": "mu", "scale": None}),
    ("residual_r2", "k", {"pred_mean": "mu"}),
    ("bayes_factor", "y", {"var_names": ["sigma_eps"], "ref_vals": 1}),
    ("plot_bf", "y", {"var_names": ["intercept"]}),
    ("loo_r2", "y", {"var_name": "y"}),
    ("loo_subsample", "y", {"observations": 10}),
    ("ci_in_rope", "y", {"rope": (-1, 1), **ONE}),
    ("psense_summary", "k", {"var_names": ["w"], "prior_var_names": ["sd_std(1 | g)"]}),
    ("plot_pair_focus", "y", {"focus_var": "sigma_eps", **ONE}),
    ("plot_lm", "k", {"x": "x", "y": "mu", "group": "posterior"}),
    ("plot_ppc_dist", "y", {"group": "prior_predictive"}),
    ("plot_ppc_rootogram", "k", {}),
    ("plot_ppc_pava", "up", {}),
    ("plot_loo_pava", "up", {}),
    ("plot_ppc_pava_residuals", "up", {"x_var": "x"}),
]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore::DeprecationWarning:arviz")
@pytest.mark.parametrize(("name", "response", "options"), CALLS, ids=[it[0] for it in CALLS])
def test_arviz_takes_the_file(saved, name, response, options):
    if name.startswith("plot"):
        drawn = getattr(az, name)(saved[response], backend="none", **options)
        assert {*drawn.viz} - {"figure", "plot", "row_index", "col_index"}
    else:
        assert "nan" not in repr(getattr(az, name)(saved[response], **options))


def test_arviz_compares_and_mixes_fits_whose_groups_are_yet_unread():
    trees = {x: br.fit(f"y ~ {x}", TABLE, seed=1).idata for x in "xz"}
    ranked = az.compare(trees)
    assert list(ranked.index) == ["x", "z"]
    assert az.weight_predictions([*trees.values()], [0.5, 0.5])["posterior_predictive"]["y"].size
    assert az.plot_compare(ranked, backend="none").viz
    assert az.plot_khat(az.loo(trees["x"]), backend="none").viz


def test_mu_is_the_mean_and_the_log_likelihood_the_density_of_each_row(fits):
    tree = fits["k"].idata
    draws, levels = tree["posterior"], xr.DataArray(TABLE.g.to_numpy(), dims="obs")
    eta = draws["intercept"] + draws["w"].sel(term="x") * tree["constant_data"]["x"]
    mu = np.exp(eta + draws["b(1 | g)"].squeeze().sel(g_level=levels))
    np.testing.assert_allclose(draws["mu"], mu)
    np.testing.assert_allclose(tree["log_likelihood"]["y"], stats.poisson.logpmf(TABLE.k, mu))
    assert list(draws["obs"]) == list(TABLE.index)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {"unpenalized": "z", "family": families.Gaussian(priors.HalfFlat())}),
        ("y ~ x + z", {"prior": priors.Lasso(penalty=3, intercept=priors.Normal(1, 4))}),
        ("y ~ x + z", {"prior": priors.Horseshoe(), "family": families.StudentT()}),
        ("y ~ x + g", {"prior": priors.GroupedRidge(r2=priors.Beta(2, 3))}),
        ("y ~ te(x, z, k=3) + (x | g)", {"noise": "~ z + s(x, k=4)"}),
        ("k ~ x + (z || g)", {"family": "negative binomial"}),
    ],
    ids=["free", "lasso", "horseshoe", "grouped", "terms", "counts"],
)
def test_the_log_prior_is_pymcs(formula, options):
    prior, family = options.pop("prior", None), options.pop("family", None)
    own = fittable(br.Design.from_formula(formula, TABLE, **options), prior, family)
    draws = own.prior_draws(3, np.random.default_rng(1))
    fit = br.Fit(own.design, own.prior, own.family, br.NUTS(), 0, None)
    ours, model = log_prior(fit, draws), build_model(own.design, prior, family, form="plain")
    for term in (it for each in own.predictors for it in each.design.smooths):
        parts = np.split(draws[term.variable], [term.n_flat], axis=1)
        draws |= dict(
            zip((f"{term.variable}_{it}" for it in ("lines", "curves")), parts, strict=True)
        )
    draws |= {
        f"w_{it}": draws.get("w_std", np.zeros((3, 0)))[:, getattr(own.mean, it)]
        for it in ("free", "shrunk")
    }
    tree = az.from_dict({"posterior": {it.name: draws[it.name][None] for it in model.free_RVs}})
    with interpreted():
        theirs = pm.stats.compute_log_prior(tree, model=model, progressbar=False)["log_prior"]
    for name in set(ours) & set(theirs.data_vars) - {it.variable for it in own.design.groups}:
        np.testing.assert_allclose(ours[name], theirs[name][0], atol=1e-9)
    totals = [
        sum(np.reshape(np.asarray(x), (3, -1)).sum(axis=1) for x in it.values())
        for it in (ours, theirs.data_vars)
    ]
    np.testing.assert_allclose(*totals)


def test_the_laplace_engine_heeds_a_flat_prior_on_a_scale():
    options = {"family": families.Gaussian(priors.HalfFlat()), "prior": priors.Flat(), "seed": 1}
    exact = br.fit("y ~ x", TABLE[:10], **options).summary().loc["sigma_eps"]
    found = br.fit("y ~ x", TABLE[:10], engine=br.Laplace(), **options).summary().loc["sigma_eps"]
    assert found["mean"] == pytest.approx(exact["mean"], abs=4 * exact["sd"] / np.sqrt(1500))


def test_prior_draws_follow_the_prior():
    family = families.Gaussian(priors.LogNormal(0.3, 0.5))
    prior = priors.Ridge(r2=priors.Beta(2, 3), intercept=priors.Normal(1, 4))
    fit = br.fit("y ~ x + z", TABLE, prior=prior, family=family, seed=1)
    draws, simulated = fit.idata["prior"].isel(chain=0), fit.idata["prior_predictive"]["y"][0]
    total = (fit.design.X**2).sum() / (N - 1)
    for values, law in (
        (draws["sigma_eps"], stats.lognorm(0.5, scale=np.exp(0.3))),
        (total / (total + draws["penalty"]), stats.beta(2, 3)),
        (draws["intercept_std"], stats.norm(1, 4)),
        (draws["w_std"][:, 1] / draws["sigma_w"], stats.norm()),
        (((simulated - draws["mu"]) / draws["sigma_eps"])[:, 5], stats.norm()),
    ):
        assert stats.kstest(values.values, law.cdf).pvalue > 1e-3
    line = draws["intercept"].values + draws["w"].values @ TABLE[["x", "z"]].iloc[5]
    np.testing.assert_allclose(draws["mu"][:, 5], line)


def test_group_effects_have_the_prior_spread_and_an_lkj_correlation():
    fit = br.fit("y ~ (x | g)", TABLE, seed=1)
    draws = prior_draws(fit, 2000).flat
    (sd, effects), odds = (
        (draws[f"{it}(x | g)"] for it in ("sd_std", "b")),
        draws["cor_std(x | g, 0)"],
    )
    white, rho = effects[:, 0] / sd, np.tanh(np.log(odds[:, 0]))
    assert stats.kstest((rho + 1) / 2, stats.beta(LKJ, LKJ).cdf).pvalue > 1e-3
    rest = (white[:, 1] - rho * white[:, 0]) / np.sqrt(1 - rho**2)
    assert stats.kstest(np.append(white[:, 0], rest), special.ndtr).pvalue > 1e-3


def test_a_users_model_has_the_groups_of_the_built_in_one():
    exact = br.fit("y ~ x + z", TABLE, engine=br.Exact(250), seed=1)
    fit = br.from_pymc(build_model(exact.design, form="plain"), exact.idata, seed=1)
    set_rows(fit.model, TABLE[:5])
    assert set(fit.idata.children) == {"sample_stats", *exact.idata.children}
    for name, values in exact.idata["log_prior"].data_vars.items():
        xr.testing.assert_allclose(fit.idata["log_prior"][name], values)
    prior = fit.idata["prior"].isel(chain=0)
    white = (fit.idata["prior_predictive"]["y"][0] - prior["mu"]) / prior["sigma_eps"]
    assert stats.kstest(white.values.ravel(), special.ndtr).pvalue > 1e-3


def test_a_prior_that_cannot_be_drawn_from_is_left_out():
    exact = br.fit("y ~ 1", TABLE, engine=br.Exact(250), seed=1)
    with pm.Model() as model:
        level, noise = pm.Flat("intercept"), pm.HalfNormal("sigma_eps", 2)
        pm.Normal("y", level, noise, observed=TABLE.y)
    tree = br.from_pymc(model, exact.idata, exact.design).idata
    assert "prior" not in tree.children
    expected = stats.halfnorm.logpdf(tree["posterior"]["sigma_eps"], scale=2)
    np.testing.assert_allclose(tree["log_prior"]["sigma_eps"], expected)


def test_columns_with_awkward_names_or_types_are_saved(tmp_path):
    table = TABLE.assign(obs=TABLE.x**2, weights=TABLE.z**2, **{"a/b": TABLE.z > 0, ".": TABLE.k})
    fit = br.fit("y ~ g + obs + weights + `a/b` + `.`", table, weights=np.arange(1.0, N + 1))
    fit.save(tmp_path / "fit.nc", groups="all")
    data = xr.load_datatree(tmp_path / "fit.nc")["constant_data"]
    np.testing.assert_array_equal(data["obs (column)"], table.obs)
    np.testing.assert_array_equal(data["weights (column)"], table.weights)
    assert list(data["g"].values) == list(table.g)
    assert br.load(tmp_path / "fit.nc").summary().equals(fit.summary())


def test_built_in_models_need_no_pymc():
    code = (
        "import sys, bayesreg as br\n"
        "table = {'x': [1, 2, 3, 4, 5, 6], 'y': [1, 3, 2, 5, 4, 9]}\n"
        "for name in ('gaussian', 'poisson'): br.fit('y ~ x', table, family=name).idata.load()\n"
        "assert 'pymc' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
