import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import priors as P
from bayesreg.families import Gaussian
from tests.oracles import DensePosterior, dense_ridge, precise_log_evidence, simulate, with_ones

arrays = br.Design.from_arrays


def assert_loo_equals_precise_refits(fit, rows, u, tolerance=1e-8):
    X, y, loo = fit.design.X, fit.design.y, fit.pointwise("loo")
    whole = precise_log_evidence(X, y, X.shape[1], u)
    assert fit.log_evidence == pytest.approx(whole, abs=tolerance)
    for i in rows:
        others = precise_log_evidence(np.delete(X, i, 0), np.delete(y, i), X.shape[1], u)
        assert loo.iloc[i] == pytest.approx(whole - others, abs=tolerance)


def test_intercept_only_is_student_t():
    y = simulate(9, 1)[1]
    fit = br.fit("y ~ 1", {"y": y})
    law = stats.t(8, y.mean(), stats.sem(y))
    expected = [y.mean(), law.std(), y.mean(), *law.interval(0.95)]
    np.testing.assert_allclose(fit.summary().loc["Intercept"], expected, rtol=1e-10)
    assert fit.summary().loc["sigma_ratio"].isna().all()
    left_out = stats.t(7, y[1:].mean(), y[1:].std(ddof=1) * np.sqrt(9 / 8))
    assert fit.pointwise("loo")[0] == pytest.approx(left_out.logpdf(y[0]), abs=1e-10)
    assert fit.idata.posterior["intercept"].shape == (4, 1000)
    assert br.ridge(fit.design).coef.item() == pytest.approx(y.mean())
    assert fit.predict(pd.DataFrame(index=[5]))["mean"][5] == pytest.approx(y.mean())


@pytest.mark.parametrize("shape", [(30, 3), (8, 12)])
def test_a_column_constant_up_to_rounding_changes_nothing(shape):
    X, y = simulate(*shape)
    almost = np.where(np.arange(len(y)) % 2, 0.1, 0.3 - 0.2)
    with pytest.warns(br.BayesregWarning, match=f"x{shape[1]}"):
        padded = br.fit(arrays(np.column_stack([X, almost]), y), seed=1)
    clean, summary = br.fit(arrays(X, y)), padded.summary()
    assert not summary.loc[f"x{shape[1]}"].any()
    np.testing.assert_allclose(summary.drop(f"x{shape[1]}"), clean.summary(), rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(padded.pointwise(), clean.pointwise(), rtol=1e-9)
    assert not padded.idata.posterior["w"][..., -1].any()


@pytest.mark.parametrize("n", [30, 40_000], ids=["small", "large"])
def test_duplicate_columns_share_a_weight_or_are_named(n):
    X, y = simulate(n, 3)
    design = arrays(np.column_stack([X, 3 * X[:, 1] + 7]), y)
    theta = dense_ridge(design, 2.5) @ y
    coef = design.coefficients(theta[0], theta[1:])
    np.testing.assert_allclose(br.ridge(design, penalty=2.5).coef, coef, rtol=1e-8)
    with pytest.warns(br.BayesregWarning, match="x1, x3: they are aliased"):
        closed = br.ridge(design, penalty=0)
    assert closed.df == pytest.approx(4)
    assert list(closed.se.index[closed.se.notna()]) == ["x0", "x2"]
    with pytest.raises(br.InputError, match="x1, x3: they are aliased"):
        br.fit(design, prior=P.Flat())
    with pytest.raises(br.InputError, match="x1, x3 repeat"):
        br.ridge(arrays(design.basis, y, unpenalized=[1, 3]))


def test_duplicate_columns_keep_the_prior_between_them():
    X, y = simulate(20, 2)
    design = arrays(np.column_stack([X, X[:, 1]]), y)
    oracle = DensePosterior(design, P.Ridge(), Gaussian(), eps=(-2, 2.4), w=(-14, 7))
    a = np.array([0, 0, 0, design.scaling.factor[2]])
    np.testing.assert_allclose(
        br.fit(design).summary().iloc[3, 2:], oracle.describe(a)[2:], atol=1e-7
    )


@pytest.mark.parametrize("slopes", [(0, 0, 0), (0.1, -2, 3)], ids=["constant", "in the span"])
def test_an_exact_fit_is_called_exact(slopes):
    X = simulate(20, 3)[0]
    design = arrays(X, 0.1 + X @ slopes)
    np.testing.assert_allclose(br.ridge(design, penalty=0).coef, [0.1, *slopes], atol=1e-14)
    for prior in (P.Ridge(), P.Flat(), P.Ridge(sigma_w=P.HalfNormal(1))):
        with pytest.raises(br.InputError, match="fit is exact"):
            br.fit(design, prior=prior)
    known = br.fit(design, prior=P.Ridge(sigma_w=1e3), family=Gaussian(1e-3))
    np.testing.assert_allclose(known.coef, [0.1, *slopes], atol=1e-9)


def test_duplicate_rows_of_a_wide_design_are_left_out_and_named():
    X, y = simulate(10, 30)
    once, thrice = [*range(10), 4], [*range(10), 4, 4, 7]
    for rows, named in (once, "10"), (thrice, "10, 11, 12"):
        with pytest.warns(br.BayesregWarning, match=f"rows {named}, which repeat"):
            fit = br.fit(arrays(X[rows], y[rows]))
        np.testing.assert_allclose(fit.summary(), br.fit(arrays(X, y)).summary(), rtol=1e-8)
        assert len(fit.design.dropped) == len(rows) - 10
    known = br.fit(arrays(X[thrice], y[thrice]), family=Gaussian(1.0))
    assert np.isfinite(known.pointwise()).all()


def test_the_only_member_of_a_category_has_the_right_loo():
    X, y = simulate(16, 1)
    table = {"x": X[:, 0], "g": ["lone"] + ["a", "b", "a"] * 5, "y": y}
    fit = br.fit("y ~ x + g", table)
    others = np.arange(16) > 0
    refit = DensePosterior(fit.design, fit.prior, fit.family, others, eps=(-2.5, 3), w=(-14, 9))
    a = with_ones(fit.design)[0][0]
    assert fit.pointwise()[0] == pytest.approx(refit.log_predictive(a, y[0]), abs=1e-8)
    tiny = br.ridge(fit.design, penalty=1e-14).loo_residuals[0]
    assert tiny == pytest.approx(y[0] - a @ dense_ridge(fit.design, 1e-7, others) @ y[1:], rel=1e-6)
    for unshrunk in (
        br.fit(fit.design, prior=P.Flat()),
        br.fit("y ~ x + g", table, unpenalized="g"),
    ):
        assert list(np.flatnonzero(unshrunk.pointwise().isna())) == [0]
        assert "without row 0" in unshrunk.criteria().loc["loo", "note"]


@pytest.mark.parametrize("shape", [(40, 3), (9, 14)], ids=["tall", "wide"])
@pytest.mark.parametrize("change", ["offset", "large", "small", "float32"])
def test_offsets_scales_and_float32_give_the_well_scaled_answer(shape, change):
    X, y = (np.round(values * 256) / 256 for values in simulate(*shape))
    move, unit = {
        "offset": (lambda v: v + 1e9, 1),
        "large": (lambda v: v * 1e12, 1e12),
        "small": (lambda v: v * 1e-12, 1e-12),
        "float32": (np.float32, 1),
    }[change]
    moved, clean = br.fit(arrays(move(X), move(y))), br.fit(arrays(X, y))
    slopes = list(clean.design.features)
    np.testing.assert_allclose(moved.summary().loc[slopes], clean.summary().loc[slopes], atol=1e-9)
    np.testing.assert_allclose(moved.pointwise() + np.log(unit), clean.pointwise(), atol=1e-9)
    np.testing.assert_allclose(
        moved.predict(move(X))["sd"] / unit, clean.predict(X)["sd"], rtol=1e-9
    )


def test_a_penalty_on_badly_scaled_columns_keeps_the_small_ones():
    X, y = simulate(25, 4)
    X = X * [1e12, 1, 1e-12, 1e-6]
    with mp.workdps(80):
        A = mp.matrix(X.tolist())
        exact = mp.lu_solve(A.T * A + mp.mpf(1e-23) * mp.eye(4), A.T * mp.matrix(y.tolist()))
    closed = br.ridge(arrays(X, y, intercept=False, standardize=False), penalty=1e-23)
    np.testing.assert_allclose(closed.coef, [float(value) for value in exact], rtol=1e-11)


def test_a_nearly_perfect_fit_has_the_loo_of_real_refits():
    fit = br.fit(arrays(*simulate(30, 2, noise=1e-6)))
    assert_loo_equals_precise_refits(fit, [0, 1], np.arange(-22, 0, 0.12))


@pytest.mark.parametrize("size", [30, 1e6, 1e9])
def test_an_outlier_has_the_loo_of_a_real_refit(size):
    X, y = simulate(25, 2, noise=0.05)
    y[3] += size * 0.05
    assert_loo_equals_precise_refits(br.fit(arrays(X, y)), [3, 4], np.arange(-12, 20, 0.12))


def test_an_outlier_under_independent_priors_has_the_loo_of_a_real_refit():
    X, y = simulate(25, 2)
    y[3] += 1e6
    model = P.Ridge(sigma_w=P.LogNormal(0, 1), intercept=P.Normal(0, 5)), Gaussian(P.HalfCauchy(1))
    fit = br.fit(arrays(X, y), prior=model[0], family=model[1])
    whole = DensePosterior(fit.design, *model, eps=(10, 15), w=(-8, 8))
    others = DensePosterior(fit.design, *model, np.arange(25) != 3, eps=(-2, 2.4), w=(-8, 8))
    assert fit.pointwise()[3] == pytest.approx(whole.log_evidence - others.log_evidence, abs=1e-8)


def test_one_spare_row_needs_every_left_out_posterior_afresh():
    fit = br.fit(arrays(*simulate(7, 5)))
    assert_loo_equals_precise_refits(fit, [0, 5], np.arange(-20, 18, 0.2))


def test_two_modes_are_both_integrated_and_announced():
    rng = np.random.default_rng(0)
    x, gap, noise = rng.normal(size=(3, 60))
    with pytest.warns(br.BayesregWarning, match="2 modes"):
        fit = br.fit(arrays(np.column_stack([x, x + 1e-4 * gap]), x + 1.3 * gap + noise))
    assert (
        fit.summary().loc["sigma_ratio", "upper"] > 1e3 * fit.summary().loc["sigma_ratio", "lower"]
    )
    assert_loo_equals_precise_refits(fit, [0, 1], np.arange(-20, 18, 0.15))


@pytest.mark.parametrize(
    ("n", "means", "sds"), [(2, False, False), (3, True, False), (4, True, True)]
)
def test_with_very_few_rows_only_the_moments_that_exist_are_given(n, means, sds, recwarn):
    fit = br.fit(arrays(*simulate(n, 1)))
    slope = fit.summary().loc["x0"]
    assert list(np.isfinite(slope)) == [means, sds, True, True, True]
    assert any("do not exist" in str(w.message) for w in recwarn) != sds
    assert np.isfinite(fit.predict(np.ones((1, 1)))[["lower", "upper"]]).all(axis=None)
    if n == 2:
        assert "LOO is undefined" in fit.criteria().loc["loo", "note"]
    else:
        assert_loo_equals_precise_refits(fit, [0], np.arange(-22, 20, 0.2))


def test_an_improper_posterior_is_refused():
    with pytest.raises(br.InputError, match="improper"):
        br.fit(arrays(*simulate(20, 1)), prior=P.Ridge(sigma_w=P.HalfFlat()))
    with pytest.raises(br.InputError, match="improper"):
        br.fit(arrays(*simulate(4, 3)), prior=P.Flat())
    with pytest.raises(br.InputError, match="improper"):
        br.fit(arrays(*simulate(20, 3)), prior=P.Ridge(sigma_w=P.Jeffreys()))


def test_shrunk_columns_that_the_unpenalised_ones_span_are_refused():
    x, noise = np.random.default_rng(0).normal(size=(2, 30))
    with pytest.raises(br.InputError, match="already span d"):
        br.fit("y ~ x + d", {"x": x, "d": 2 * x, "y": x + noise}, unpenalized=["x"])


def test_a_prediction_in_the_null_space_lacks_the_moments_that_sigma_w_lacks():
    X, y = simulate(20, 1)
    fit = br.fit(arrays(X[:, [0, 0]], y), prior=P.Ridge(sigma_w=P.HalfCauchy(1)))
    # The density of σw falls as σw⁻³, and only the prior bounds the difference of the two copies.
    assert np.isinf(fit.summary().loc[["x0", "sigma_w"], "sd"]).all()
    predicted = fit.predict(np.array([[1.0, 0.0], [1.0, 1.0]]))
    assert list(np.isinf(predicted["sd"])) == [True, False]
    assert np.isfinite(predicted.drop(columns="sd")).all(axis=None)
