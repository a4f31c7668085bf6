import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import bayesreg as br
from tests.oracles import simulate


@pytest.fixture
def curve():
    rng = np.random.default_rng(3)
    x = rng.uniform(-1, 1, 80)
    return pd.DataFrame({"x": x, "y": 4 * x**3 - 3 * x + 0.3 * rng.normal(size=80)})


def test_a_sweep_over_degree_equals_least_squares_at_each(curve):
    folds = br.KFold(4, shuffle=False)
    result = br.sweep("y ~ poly(x, {degree})", curve, values=range(1, 7), penalty=0, folds=folds)
    x, y = curve.to_numpy().T
    for degree, row in result.table.iterrows():
        ols = sm.OLS(y, np.vander(x, degree + 1)).fit()
        errors = [
            y[test]
            - np.polyval(np.polyfit(np.delete(x, test), np.delete(y, test), degree), x[test])
            for test in np.split(np.arange(80), 4)
        ]
        expected = {
            "df": degree + 1,
            "train_mse": ols.ssr / 80,
            "loo_mse": np.mean(ols.get_influence().resid_press ** 2),
            "gcv": 80 * ols.ssr / ols.df_resid**2,
            "cv_mse": np.mean(np.square(errors)),
            "elpd_train": ols.llf,
            "elpd_aic": -ols.aic / 2 - 1,
            "bic": ols.bic + np.log(80),
        }
        assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert {result.winners[name] for name in ("elpd_loo", "elpd_aic", "cv_mse", "bic")} == {3}
    assert "The best degree is 3 by" in repr(result)


def test_a_sweep_with_learned_penalties_equals_compare(curve):
    result = br.sweep("y ~ cr(x, df={df})", curve, values=[3, 5, 9])
    models = {df: f"y ~ cr(x, df={df})" for df in (3, 5, 9)}
    expected = br.compare(models, curve)
    expected = expected.table.join(expected.evidence).sort_index()
    columns = ["df", "elpd_loo", "elpd_waic", "elpd_aic", "elpd_aicc", "dse", "bic", "log_evidence"]
    np.testing.assert_allclose(result.table[columns], expected[columns])
    assert any("penalty is learned" in note for note in result.notes)


def test_a_sweep_over_penalties_equals_fits_at_each():
    design, penalties = br.Design.from_arrays(*simulate(40, 6)), [0, 0.3, 7, 500, np.inf]
    result = br.sweep(design, penalty=penalties, folds=4, seed=1)
    priors = [br.priors.Flat(), *(br.priors.Ridge(penalty=a) for a in penalties[1:-1])]
    fits = [*(br.fit(design, prior=prior) for prior in priors), br.fit(design.select([]))]
    np.testing.assert_allclose(result.table["elpd_loo"], [f.pointwise().sum() for f in fits])
    np.testing.assert_allclose(result.table["gcv"], br.ridge_path(design, penalties)["gcv"])
    validation = br.cross_validate(design, penalty=penalties, folds=4, seed=1)
    np.testing.assert_allclose(result.table["elpd_cv"], validation.table["elpd"])
    assert len(br.sweep(design).table) == 50


def test_a_function_may_give_fits_which_keep_their_priors(curve):
    def fitted(sigma_w):
        return br.fit("y ~ poly(x, 5)", curve, prior=br.priors.Ridge(sigma_w=sigma_w))

    result = br.sweep(fitted, values=[0.01, 0.5])
    expected = [fitted(sigma_w).pointwise().sum() for sigma_w in (0.01, 0.5)]
    np.testing.assert_allclose(result.table["elpd_loo"], expected)


def test_aic_never_chooses_an_interpolating_model(curve):
    result = br.sweep("y ~ poly(x, {})", curve.head(8), values=[1, 3, 7], penalty=0)
    assert result.table.loc[7, ["elpd_aic", "elpd_loo", "loo_mse", "bic"]].isna().all()
    assert result.winners["elpd_aic"] == 3
    wide = br.sweep(br.Design.from_arrays(*simulate(10, 30)), penalty=[1e-6, 1, 100])
    assert wide.winners.keys().isdisjoint({"elpd_aic", "bic"})
    assert "can fit y exactly" in repr(wide)


def test_the_vc_bound_follows_its_formula_and_is_infinite_when_vacuous():
    closed = br.ridge(br.Design.from_arrays(*simulate(200, 4)), penalty=0)
    epsilon = (5 * (np.log(200 / 5) + 1) - np.log(0.1 / 4)) / 200
    assert br.vc_bound(closed, prob=0.9) == pytest.approx(closed.train_mse / (1 - epsilon**0.5))
    assert br.vc_bound(closed, dimension=190) == np.inf
    assert br.vc_bound(br.fit(closed.design)) == pytest.approx(br.vc_bound(closed), rel=0.02)


def test_the_vc_bound_covers_the_true_error_that_training_error_understates():
    rng, covered, understated = np.random.default_rng(0), [], []
    for _ in range(100):
        X = rng.normal(size=(60, 6))
        closed = br.ridge(br.Design.from_arrays(X, X[:, 0] + rng.normal(size=60)), penalty=0)
        true = 1 + np.sum((closed.coef - np.eye(7)[1]) ** 2)
        covered.append(true <= br.vc_bound(closed))
        understated.append(closed.train_mse < true)
    assert np.mean(covered) >= 0.95
    assert np.mean(understated) > 0.7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: br.sweep("y ~ poly(x, {d})", t), "values to fill in"),
        (lambda t: br.sweep("y ~ x", t, values=[1, 2]), "one blank"),
        (lambda t: br.sweep("y ~ poly(x, {d})", t, values=[2, 2]), "all different"),
        (lambda t: br.sweep("y ~ poly(x, {d})", t, values=[1, 2], penalty=[1, 2]), "one thing"),
        (lambda t: br.sweep("y ~ x", t, penalty=3), "two or more numbers"),
        (lambda t: br.sweep("y ~ x", t, family=br.families.StudentT()), "Gaussian ridge"),
        (lambda t: br.sweep("I(y * {k}) ~ x", t, values=[2, 3]), "one response"),
        (lambda t: br.sweep("y ~ 1", t), "no column that a penalty could shrink"),
        (lambda t: br.vc_bound(t), "result of ridge"),
        (lambda t: br.vc_bound(br.fit("y ~ x", t), dimension=0), "dimension=0"),
    ],
)
def test_mistakes_are_named(curve, call, message):
    with pytest.raises(br.InputError, match=message):
        call(curve)


def test_repeated_rows_that_one_model_must_leave_out_are_left_out_of_all():
    X, y = simulate(20, 30, noise=3)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    options = {"values": ["x0", "."], "folds": br.KFold(2, shuffle=False)}
    found = br.sweep("y ~ {}", table.iloc[[*range(20), 3]], **options)
    pd.testing.assert_frame_equal(found.table, br.sweep("y ~ {}", table, **options).table)
    assert "repeat earlier rows" in repr(found)
