import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm
from sklearn.linear_model import Ridge

import bayesreg as br
from tests.oracles import dense_ridge, precisions, simulate, with_ones

SHAPES = {"tall": (30, 4), "wide": (8, 20), "saturated": (7, 6), "one spare row": (8, 6)}
OPTIONS = {
    "default": {},
    "literal": {"intercept": False, "standardize": False},
    "weighted": {"weights": True},
    "unpenalised": {"unpenalized": [1, 2], "weights": True},
}


@pytest.fixture(params=[(s, o) for s in SHAPES for o in OPTIONS], ids="-".join)
def design(request):
    (n, p), options = SHAPES[request.param[0]], dict(OPTIONS[request.param[1]])
    if "weights" in options:
        options["weights"] = np.random.default_rng(1).uniform(0.3, 3, n)
    return br.Design.from_arrays(*simulate(n, p), **options)


def test_ridge_equals_dense_algebra(design):
    closed, solver = br.ridge(design, penalty=2.5), dense_ridge(design, 2.5)
    hat, v = with_ones(design)[0] @ solver, precisions(design)
    level = solver[0] if design.intercept else np.zeros(design.n)
    to_coef = design.coefficients(level, solver[design.intercept :])
    rss = v @ (design.y - hat @ design.y) ** 2
    variance = rss / (design.n - np.trace(hat))
    np.testing.assert_allclose(closed.coef, to_coef @ design.y, rtol=1e-10)
    np.testing.assert_allclose(closed.se, np.sqrt(variance * (to_coef**2 @ (1 / v))), rtol=1e-10)
    np.testing.assert_allclose(closed.hat_matrix(), hat, atol=1e-12)
    np.testing.assert_allclose(closed.hat_diagonal, np.diag(hat), atol=1e-12)
    np.testing.assert_allclose(closed.fitted, hat @ design.y, rtol=1e-10)
    np.testing.assert_allclose(closed.predict(design.basis), hat @ design.y, rtol=1e-10)
    assert closed.df == pytest.approx(np.trace(hat), rel=1e-12)
    assert closed.gcv == pytest.approx(design.n * rss / (design.n - np.trace(hat)) ** 2, rel=1e-10)


@pytest.mark.parametrize("penalty", [1e-5, 2.5])
def test_loo_residuals_equal_real_refits(design, penalty):
    A, others = with_ones(design)[0], ~np.eye(design.n, dtype=bool)
    refits = [
        a @ dense_ridge(design, penalty, k) @ design.y[k] for a, k in zip(A, others, strict=True)
    ]
    closed = br.ridge(design, penalty=penalty)
    np.testing.assert_allclose(closed.loo_residuals, design.y - refits, rtol=1e-6)


def test_the_path_holds_the_single_fits(design):
    path = br.ridge_path(design, [0.3, 7.0, np.inf])
    for penalty in path.penalty.values:
        closed, row = br.ridge(design, penalty=penalty), path.sel(penalty=penalty)
        np.testing.assert_allclose(row.coef, closed.coef, rtol=1e-10, atol=1e-13)
        for name in ("df", "train_mse", "loo_mse", "gcv", "cp", "aic", "aicc", "bic"):
            assert row[name].item() == pytest.approx(getattr(closed, name), nan_ok=True), name


@pytest.mark.parametrize("rule", ["loo", "gcv", "reml"])
@pytest.mark.filterwarnings("ignore:The best penalty")
def test_a_rule_finds_the_global_optimum(design, rule):
    name = {"loo": "loo_mse"}.get(rule, rule)
    chosen = np.clip(br.ridge(design, penalty=rule).penalty, 1e-14, 1e14)
    path = br.ridge_path(design, [chosen, *np.geomspace(1e-8, 1e8, 3000)])[name].values
    assert path[0] <= path.min() + 1e-12 * abs(path.min())


def test_least_squares_equals_statsmodels():
    X, y = simulate(40, 3)
    v = np.linspace(0.5, 2, 40)
    theirs = sm.WLS(y, sm.add_constant(X), weights=v).fit()
    ours = br.ridge(br.Design.from_arrays(X, y, weights=v), penalty=0)
    np.testing.assert_allclose(ours.coef, theirs.params, rtol=1e-12)
    np.testing.assert_allclose(ours.se, theirs.bse, rtol=1e-12)
    assert ours.aic == pytest.approx(theirs.aic + 2, rel=1e-12)
    assert ours.bic == pytest.approx(theirs.bic + np.log(40), rel=1e-12)
    assert ours.aicc == pytest.approx(ours.aic + 2 * 5 * 6 / (40 - 5 - 1), rel=1e-12)
    assert ours.cp == pytest.approx((theirs.ssr + 2 * theirs.scale * 4) / 40, rel=1e-12)
    assert ours.cp_variance == pytest.approx(theirs.scale, rel=1e-12)


def test_converted_penalties_give_the_same_fit_in_other_tools():
    design = br.Design.from_arrays(*simulate(30, 4))
    same = br.convert_penalty(design, df=3.2)
    closed = br.ridge(design, penalty=same["penalty"])
    w = closed.coef.to_numpy()[1:] * design.basis.std(axis=0, ddof=1)
    alpha = [0] + [same["statsmodels"]] * 4
    theirs = sm.OLS(design.y, sm.add_constant(design.X)).fit_regularized(alpha=alpha, L1_wt=0)
    assert closed.df == pytest.approx(3.2, abs=1e-12)
    np.testing.assert_allclose(Ridge(alpha=same["sklearn"]).fit(design.X, design.y).coef_, w)
    np.testing.assert_allclose(theirs.params[1:], w)
    for name, value in same.items():
        np.testing.assert_allclose(br.convert_penalty(design, **{name: value}), same)


@pytest.mark.parametrize("shape", [(200, 12), (12, 200)], ids=["tall", "wide"])
def test_a_sparse_design_equals_its_dense_twin(shape):
    X = scipy.sparse.random_array(shape, density=0.4, rng=1, format="csr")
    y = X @ np.ones(shape[1]) + np.random.default_rng(2).normal(size=shape[0])
    designs = [br.Design.from_arrays(matrix, y) for matrix in (X, X.toarray())]
    ours, dense = (br.ridge(design, penalty=2.5) for design in designs)
    np.testing.assert_allclose(ours.summary(), dense.summary(), rtol=1e-9, atol=1e-13)
    np.testing.assert_allclose(ours.loo_residuals, dense.loo_residuals, rtol=1e-9)
    ours, dense = (br.fit(design) for design in designs)
    np.testing.assert_allclose(ours.summary(), dense.summary(), rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(ours.pointwise(), dense.pointwise(), rtol=1e-9)
    np.testing.assert_allclose(ours.predict(X), dense.predict(X.toarray()), rtol=1e-7, atol=1e-9)


def test_an_interpolating_fit_has_no_aic_and_says_why():
    with pytest.warns(br.BayesregWarning, match="aliased"):
        closed = br.ridge(br.Design.from_arrays(*simulate(8, 20)), penalty=0)
    assert np.isnan([closed.aic, closed.aicc, closed.bic, closed.cp]).all()
    assert "the fit is exact" in repr(closed)
    assert closed.loo_mse == pytest.approx(br.ridge(closed.design, penalty=1e-9).loo_mse)


@pytest.mark.parametrize("penalty", [-1, np.nan, "aic", [1, 2]])
def test_a_bad_penalty_is_refused(penalty):
    with pytest.raises(br.InputError, match="penalty"):
        br.ridge(br.Design.from_arrays(*simulate(10, 2)), penalty=penalty)
