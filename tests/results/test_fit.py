import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from tests.oracles import simulate


@pytest.fixture(scope="module")
def table():
    X, y = simulate(80, 2)
    return pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": np.exp(y / 4)}, np.arange(80) * 3 + 1)


@pytest.fixture(scope="module")
def fit(table):
    return br.fit("log(y) ~ a + b", table, seed=1)


def test_arviz_finds_the_same_criteria_from_the_draws(fit):
    log_likelihood = fit.idata.log_likelihood["y"].values.reshape(-1, 80)
    ratios = np.exp(-log_likelihood)
    error = np.std((ratios / ratios.mean(axis=0)).sum(axis=1)) / np.sqrt(len(ratios))
    assert az.loo(fit.idata).elpd == pytest.approx(fit.criteria().loc["loo", "elpd"], abs=4 * error)
    ranked = az.compare({"one": fit.elpd_data(), "two": fit.elpd_data()}, round_to="none")
    original = fit.pointwise() - fit.design.y  # the Jacobian of log(y) is 1/y
    assert ranked["elpd"].iloc[0] == pytest.approx(original.sum())
    assert ranked["se"].iloc[0] == pytest.approx(np.sqrt(80 * original.var(ddof=0)))


def test_replicates_have_the_predictive_spread(fit, table):
    replicates = fit.idata.posterior_predictive["y"].values.reshape(-1, 80)
    ratio = replicates.std(axis=0) / fit.predict(table)["sd"]
    np.testing.assert_allclose(ratio, 1, atol=4.5 / np.sqrt(2 * len(replicates)))


def test_nothing_of_size_draws_by_rows_is_made_unless_it_is_read():
    large = br.fit(br.Design.from_arrays(*simulate(200_000, 1)))
    assert "log_likelihood" in repr(large.idata)
    with pytest.raises(br.InputError, match="limit"):
        large.idata.log_likelihood["y"].to_numpy()


def test_draws_follow_the_seed_and_summaries_do_not(fit):
    same, other = br.fit(fit.design, seed=1), br.fit(fit.design, seed=2)
    assert same.idata.posterior.equals(fit.idata.posterior)
    assert not other.idata.posterior.equals(fit.idata.posterior)
    pd.testing.assert_frame_equal(other.summary(), fit.summary())


def test_aic_is_that_of_ridge_at_the_mode(fit):
    closed = br.ridge(fit.design, penalty=fit.posterior.scales.mode[0])
    assert fit.criteria()["deviance"][:2].tolist() == pytest.approx([closed.aic, closed.aicc])
    assert fit.bic == pytest.approx(closed.bic)


def test_the_shrinkage_of_columns_named_like_scales_is_that_of_the_hat_matrix(table):
    model = {"prior": br.priors.Ridge(sigma_w=0.1), "family": br.families.Gaussian(0.5)}
    fit = br.fit("y ~ df + b", table.rename(columns={"a": "df"}), **model)
    squares = np.linalg.svdvals(fit.design.X) ** 2
    found = fit.shrinkage().loc["columns", ["sigma_w", "sigma_ratio", "df"]]
    np.testing.assert_allclose(found, [0.1, 5, np.sum(squares / (squares + 25))])


def test_a_gap_in_new_rows_gives_nan_on_the_same_index(fit, table):
    new = table.head(3).assign(a=[1.0, np.nan, 2.0])
    with pytest.warns(br.BayesregWarning):
        predicted = fit.predict(new)
    assert list(predicted.index) == [1, 4, 7]
    assert predicted.isna().sum(axis=1).tolist() == [0, 6, 0]
    assert fit.predict(table.head(0)).shape == (0, 6)


def test_the_original_scale_is_log_normal_when_the_scales_are_known(table):
    known = {"prior": br.priors.Ridge(sigma_w=0.3), "family": br.families.Gaussian(0.25)}
    fit = br.fit("log(y) ~ a + b", table, **known)
    modelled, original = fit.predict(table), fit.predict(table, original_scale=True)
    law = stats.lognorm(modelled["sd"], scale=np.exp(modelled["mean"]))
    np.testing.assert_allclose(
        original[["lower", "median", "upper"]].T, law.ppf([[0.025], [0.5], [0.975]])
    )
    score = fit.score(table, original_scale=True)
    assert score["elpd"] == pytest.approx(law.logpdf(table["y"]).sum())
    assert score["mse"] == pytest.approx(np.mean((table["y"] - law.median()) ** 2))
    assert score["coverage"] == np.mean(np.abs(law.cdf(table["y"]) - 0.5) <= 0.475)


def test_an_offset_is_a_known_part_of_the_response(table):
    shifted = table.assign(y=table["y"] + table["b"])
    offset, plain = br.fit("y ~ a + offset(b)", shifted), br.fit("y ~ a", table)
    np.testing.assert_allclose(offset.pointwise(), plain.pointwise())
    np.testing.assert_allclose(
        offset.predict(table)["upper"] - table["b"], plain.predict(table)["upper"]
    )
    np.testing.assert_allclose(offset.score(shifted), plain.score(table))


def test_changing_the_users_arrays_afterwards_changes_nothing():
    X, y = simulate(30, 2)
    expected, fit = (
        br.fit(br.Design.from_arrays(X, y)).pointwise(),
        br.fit(br.Design.from_arrays(X, y)),
    )
    X[:], y[:] = 0, 0
    np.testing.assert_array_equal(fit.pointwise(), expected)


def test_a_used_fit_can_go_to_another_process(fit, table):
    before = fit.predict(table), fit.criteria(), fit.idata
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).predict(table), before[0])


def test_views_show_names_as_text():
    X, y = simulate(20, 1)
    fit = br.fit("y ~ .", {"<b>\x1b[31m": X[:, 0], "y": y})
    assert "&lt;b&gt;" in fit._repr_html_()
    assert "\x1b" not in repr(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed"),
        ({"engine": "nuts"}, "not an engine"),
        ({"prior": "ridge"}, "not a prior"),
        ({"standardize": False}, "already complete"),
        ({"engine": br.Exact(), "prior": br.priors.Lasso()}, "exact engine needs"),
    ],
)
def test_bad_options_are_refused(fit, options, message):
    with pytest.raises(br.InputError, match=message):
        br.fit(fit.design, **options)
