import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from sklearn import linear_model

import bayesreg as br
from bayesreg import families, priors
from tests.engines.laplace.cases import FAMILIES, design_for, kind, sample
from tests.oracles import with_ones

UNSCALED = {"standardize": False, "offset": None}


@pytest.mark.parametrize(
    ("family", "theirs"),
    [
        (families.Bernoulli(), sm.families.Binomial()),
        (families.Poisson(), sm.families.Poisson()),
        (families.NegativeBinomial(phi=2.5), sm.families.NegativeBinomial(alpha=0.4)),
    ],
    ids=kind,
)
def test_a_flat_prior_gives_statsmodels_glm(family, theirs):
    X, y, offset = sample(family)
    glm = sm.GLM(y, sm.add_constant(X), theirs, offset=offset).fit(tol=1e-13)
    ours = br.penalized_estimate(design_for(family), priors.Flat(), family)
    assert ours.coef.to_numpy() == pytest.approx(glm.params, rel=1e-6)
    assert ours.fitted.to_numpy() == pytest.approx(glm.fittedvalues, rel=1e-6)
    assert (ours.df, ours.aic, ours.penalty) == pytest.approx((5, glm.aic, 0))


def test_a_learned_dispersion_is_statsmodels_and_counts_in_aic():
    family = families.NegativeBinomial()
    X, y, offset = sample(family, n=200)
    theirs = sm.NegativeBinomial(y, sm.add_constant(X), offset=offset).fit(disp=0, gtol=1e-8)
    ours = br.penalized_estimate(design_for(family, n=200), priors.Flat(), family)
    found = [*ours.coef, 1 / ours.values["phi"]]
    assert found == pytest.approx(theirs.params, rel=1e-4)
    assert ours.aic == pytest.approx(theirs.aic, abs=1e-6)


@pytest.mark.parametrize("nu", [4.0, priors.LogNormal(2, 1)], ids=["fixed", "learned"])
def test_student_t_maximises_scipys_likelihood(nu):
    family = families.StudentT(nu=nu)
    X, y, offset = sample(family, n=200)
    A, learned = sm.add_constant(X), not isinstance(nu, float)

    def loss(point):
        df = np.exp(point[6]) if learned else nu
        return -stats.t.logpdf(y, df, offset + A @ point[:5], np.exp(point[5])).sum()

    best = optimize.minimize(loss, np.r_[np.linalg.lstsq(A, y)[0], 0, [1.0] * learned])
    ours = br.penalized_estimate(design_for(family, n=200), priors.Flat(), family)
    assert ours.coef.to_numpy() == pytest.approx(best.x[:5], abs=1e-4)
    assert ours.aic == pytest.approx(2 * best.fun + 2 * len(best.x), abs=1e-5)


@pytest.mark.parametrize("shape", [(80, 4), (20, 50)], ids=["tall", "wide"])
@pytest.mark.parametrize("family", [families.Bernoulli(), families.Poisson()], ids=kind)
def test_a_ridge_penalty_gives_scikit_learns_estimate_and_the_hat_trace(family, shape):
    X, y, _ = sample(family, *shape)
    options = {"solver": "newton-cholesky", "tol": 1e-12}
    if isinstance(family, families.Bernoulli):
        theirs = linear_model.LogisticRegression(alpha=2.5, **options).fit(X, y)
    else:
        theirs = linear_model.PoissonRegressor(alpha=2.5 / len(y), **options).fit(X, y)
    design = design_for(family, *shape, **UNSCALED)
    ours = br.penalized_estimate(design, priors.Ridge(penalty=2.5), family)
    assert ours.coef.to_numpy() == pytest.approx(np.append(theirs.intercept_, theirs.coef_))
    mean, (A, shrunk) = ours.fitted.to_numpy(), with_ones(design)
    information = (A.T * mean * (1 - mean * isinstance(family, families.Bernoulli))) @ A
    hat = np.linalg.solve(information + 2.5 * np.diag(shrunk), information)
    assert (ours.df, ours.penalty) == pytest.approx((np.trace(hat), 2.5))
    assert ours.aic == pytest.approx(2 * np.trace(hat) - 2 * ours.log_likelihood)


@pytest.mark.parametrize("shape", [(80, 8), (20, 50)], ids=["tall", "wide"])
def test_the_lasso_is_scikit_learns_at_the_mapped_penalty(shape):
    X, y, _ = sample(families.Gaussian(), *shape)
    theirs = linear_model.Lasso(alpha=0.15, tol=1e-14, max_iter=10**6).fit(X, y)
    expected = np.append(theirs.intercept_, theirs.coef_)
    assert 1 < np.count_nonzero(expected) < len(expected)
    design, penalty = br.Design.from_arrays(X, y, standardize=False), 2 * len(y) * 0.15
    by_scales = priors.Lasso(sigma_w=np.sqrt(8) * 0.7**2 / penalty), families.Gaussian(0.7)
    for prior, family in [(priors.Lasso(penalty=penalty), None), by_scales]:
        for found in (
            br.penalized_estimate(design, prior, family),
            br.find_map(design, prior=prior, family=family),
        ):
            assert found.coef.to_numpy() == pytest.approx(expected, rel=1e-8, abs=1e-14)
            assert (found.df, found.penalty) == pytest.approx((np.count_nonzero(expected), penalty))


def test_the_logistic_lasso_meets_the_conditions_for_a_minimum():
    family = families.Bernoulli()
    design = design_for(family, p=8)
    found = br.penalized_estimate(design, priors.Lasso(penalty=9), family)
    slope = 2 * design.X.T @ (design.y - found.fitted.to_numpy())
    signs = np.sign(found.coef.to_numpy()[1:])
    assert 0 < np.count_nonzero(signs) < 8
    assert slope[signs != 0] == pytest.approx(9 * signs[signs != 0])
    assert np.abs(slope[signs == 0]).max() < 9


def test_the_gaussian_estimate_is_the_closed_form():
    weights = np.random.default_rng(1).uniform(0.3, 3, 80)
    design = design_for(families.Gaussian(), weights=weights, unpenalized=["x1"])
    ours, closed = (
        br.penalized_estimate(design, priors.Ridge(penalty=7)),
        br.ridge(design, penalty=7),
    )
    pd.testing.assert_series_equal(ours.coef, closed.coef, rtol=1e-10)
    assert (ours.df, ours.aic) == pytest.approx((closed.df, closed.aic))
    assert f"AIC {closed.aic:.1f}" in repr(ours)


@pytest.mark.parametrize("family", FAMILIES, ids=kind)
def test_counts_are_repeated_rows(family):
    X, y, _ = sample(family, n=40)
    counts = np.arange(40) % 3 + 1
    counted = br.penalized_estimate(br.Design.from_arrays(X, y, counts=counts), family=family)
    repeated = br.Design.from_arrays(X.repeat(counts, axis=0), y.repeat(counts))
    assert counted.aic == pytest.approx(br.penalized_estimate(repeated, family=family).aic)


@pytest.mark.parametrize("prior", [priors.Ridge(), priors.Lasso(), priors.Horseshoe()], ids=kind)
@pytest.mark.parametrize("family", FAMILIES[:2], ids=kind)
def test_default_priors_are_free_of_the_units_of_y(family, prior):
    X, y, _ = sample(family)
    base, other = (
        br.penalized_estimate(br.Design.from_arrays(X, v), prior, family)
        for v in (y, 1e6 * y + 1e8)
    )
    assert other.coef[1:].to_numpy() / 1e6 == pytest.approx(base.coef[1:].to_numpy(), abs=1e-4)
    assert other.df == pytest.approx(base.df, abs=1e-3)


def test_separation_is_finite_under_the_default_prior_and_named_under_a_flat_one():
    x = np.linspace(-1, 1, 20)
    design = br.Design.from_formula("y ~ x", {"x": x, "y": np.where(x > 0, "yes", "no")})
    slope = br.penalized_estimate(design, family=families.Bernoulli()).coef["x"]
    assert 2 < slope < 50
    with pytest.raises(br.InputError, match=r"separate the two outcomes.*Ridge"):
        br.penalized_estimate(design, priors.Flat(), families.Bernoulli())


@pytest.mark.parametrize("family", FAMILIES[2:], ids=kind)
def test_a_level_with_only_zeros_is_separation_too(family):
    table = {"g": list("aaaabbbbcccc"), "y": [0, 0, 0, 0, 1, 0, 1, 1, 0, 1, 0, 0]}
    with pytest.raises(br.InputError, match="separate"):
        br.penalized_estimate(br.Design.from_formula("y ~ g", table), priors.Flat(), family)


@pytest.mark.parametrize("apart", [1, 0.03, 1e-4], ids=["distinct", "close", "nearly aliased"])
def test_many_rows_give_statsmodels_estimate_however_alike_the_columns(apart):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1)) + apart * rng.normal(size=(3000, 3))
    y = rng.poisson(np.exp(X[:, 0] / 2))
    ours = br.penalized_estimate(br.Design.from_arrays(X, y), priors.Flat(), families.Poisson())
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(tol=1e-12)
    np.testing.assert_allclose(ours.coef, theirs.params, rtol=1e-8)


def test_the_aic_of_an_estimate_that_fits_every_row_carries_a_caution():
    design = design_for(families.Poisson(), n=10, p=30)
    for penalty, cautioned in [(1e-4, True), (100, False)]:
        estimate = br.penalized_estimate(design, priors.Ridge(penalty=penalty), "poisson")
        assert ("prefer LOO" in estimate.plug_in.note) is cautioned


def test_the_lasso_beside_a_smooth_meets_the_conditions_for_a_minimum():
    X, y, _ = sample(families.Gaussian(), p=8)
    table = pd.DataFrame(X, columns=[*"abcdefgz"]).assign(y=y)
    design = br.Design.from_formula("y ~ a + b + c + d + e + f + g + s(z, k=5)", table)
    found = br.find_map(design, prior=priors.Lasso(penalty=12))
    slope = 2 * design.X.T @ (y - found.fitted.to_numpy())
    signs = np.sign(found.coef[[*"abcdefg"]].to_numpy())
    assert 0 < np.count_nonzero(signs) < 7
    assert slope[signs != 0] == pytest.approx(12 * signs[signs != 0])
    assert np.abs(slope[signs == 0]).max() < 12
