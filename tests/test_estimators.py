import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, RidgeCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils import estimator_checks

import bayesreg as br
from bayesreg.estimators import BayesianLogisticClassifier, BayesianRidgeRegressor


@pytest.fixture(scope="module")
def diabetes():
    return load_diabetes(return_X_y=True, as_frame=True, scaled=False)


# Some checks copy a column of X into y, or pass three rows.
@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@estimator_checks.parametrize_with_checks([BayesianRidgeRegressor(), BayesianLogisticClassifier()])
def test_it_passes_scikit_learns_check(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


@pytest.mark.parametrize("kind", [BayesianRidgeRegressor, BayesianLogisticClassifier])
def test_column_names_are_checked_as_scikit_learn_checks_them(kind):
    estimator_checks.check_dataframe_column_names_consistency("it", kind())


def test_it_gives_what_fit_gives(diabetes):
    X, y = diabetes
    model, fit = BayesianRidgeRegressor().fit(X, y), br.fit(br.Design.from_arrays(X, y))
    summary, predicted = fit.summary(), fit.predict(X[:9])
    np.testing.assert_allclose([model.intercept_, *model.coef_], fit.coef, rtol=1e-10)
    np.testing.assert_allclose(model.coef_sd_, summary.loc[X.columns, "sd"], rtol=1e-10)
    scales = [summary["median"]["penalty"], *summary["mean"][["sigma_eps", "df"]]]
    np.testing.assert_allclose([model.penalty_, model.sigma_eps_, model.df_], scales, rtol=1e-10)
    both = model.predict(X[:9], return_std=True)
    np.testing.assert_allclose(both, predicted[["mean", "sd"]].T, rtol=1e-9)
    assert model.fit_.coef.index.tolist() == ["Intercept", *X.columns]


def test_each_output_has_its_own_posterior(diabetes):
    X, y = diabetes
    Y = np.column_stack([y, np.random.default_rng(0).normal(size=len(y))])
    model = BayesianRidgeRegressor().fit(X, Y)
    mean, sd = model.predict(X[:4], return_std=True)
    for j in range(2):
        alone = BayesianRidgeRegressor().fit(X, Y[:, j])
        np.testing.assert_allclose([mean[:, j], sd[:, j]], alone.predict(X[:4], True), rtol=5e-8)
        assert model.penalty_[j] == pytest.approx(alone.penalty_)
    assert len(model.fit_) == 2


def test_intervals_are_those_of_the_fit_and_pass_through_a_pipeline(diabetes):
    X, y = diabetes
    pipeline = make_pipeline(StandardScaler(), BayesianRidgeRegressor()).fit(X, y)
    expected = br.fit(br.Design.from_arrays(X, y)).predict(X[:6], prob=0.8)
    results = pipeline.predict(X[:6], return_std=True, interval=0.8)
    np.testing.assert_allclose(results, expected[["mean", "sd", "lower", "upper"]].T, rtol=1e-8)
    with pytest.raises(br.InputError, match="interval=95"):
        pipeline.predict(X[:6], interval=95)


def test_an_output_with_no_noise_spoils_no_other(diabetes):
    X, y = diabetes
    with pytest.warns(br.BayesregWarning, match="no noise"):
        model = BayesianRidgeRegressor().fit(X, np.column_stack([2 * X["bmi"], y]))
    mean, sd, lower, upper = model.predict(X[:4], return_std=True, interval=0.95)
    alone = BayesianRidgeRegressor().fit(X, y)
    np.testing.assert_allclose(mean.T, [2 * X["bmi"][:4], alone.predict(X[:4])], rtol=1e-9)
    np.testing.assert_allclose(model.coef_sd_[1], alone.coef_sd_, rtol=5e-8)
    np.testing.assert_allclose(upper - lower, 2 * 1.96 * sd, rtol=0.01)
    assert sd[:, 0].max() < 1e-6


def test_a_column_of_one_output_keeps_its_shape(diabetes):
    X, y = diabetes
    model = BayesianRidgeRegressor().fit(X, y.to_frame())
    assert model.coef_.shape == model.coef_sd_.shape == (1, 10)
    assert np.shape(model.predict(X[:3], return_std=True, interval=0.5)) == (4, 3, 1)


def test_the_fit_keeps_the_tables_row_labels(diabetes):
    X, y = (each.iloc[100:140] for each in diabetes)
    assert BayesianRidgeRegressor().fit(X, y).fit_.pointwise().index.equals(X.index)


def test_a_formula_librarys_intercept_column_is_harmless(diabetes):
    X, y = diabetes
    model = BayesianRidgeRegressor().fit(X.assign(Intercept=1.0), y)
    np.testing.assert_allclose(model.coef_, [*BayesianRidgeRegressor().fit(X, y).coef_, 0])


def test_a_fixed_penalty_is_scikit_learns_alpha_with_more_columns_than_rows():
    rng = np.random.default_rng(5)
    X, y = rng.normal(size=(15, 40)) + 3, rng.normal(size=15)
    ours = BayesianRidgeRegressor(prior=br.priors.Ridge(penalty=2.5), standardize=False).fit(X, y)
    theirs = Ridge(alpha=2.5).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-9)
    assert ours.intercept_ == pytest.approx(theirs.intercept_)


@pytest.mark.parametrize(("weighting", "weight"), [("auto", 1e6), ("counts", 1e6)])
def test_weights_that_cannot_be_counts_are_refused_with_the_remedy(diabetes, weighting, weight):
    with pytest.raises(br.InputError, match='weighting="precisions"'):
        BayesianRidgeRegressor(weighting=weighting).fit(*diabetes, weight)


def test_whole_weights_repeat_rows_unless_they_are_said_to_be_precisions(diabetes):
    X, y = diabetes
    counts = np.random.default_rng(1).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    counted = BayesianRidgeRegressor().fit(X, y, counts)
    repeated = BayesianRidgeRegressor().fit(X.iloc[rows], y.iloc[rows])
    np.testing.assert_allclose(counted.coef_sd_, repeated.coef_sd_, rtol=1e-9)

    used = counts > 0
    precise = br.fit(br.Design.from_arrays(X[used], y[used], weights=counts[used])).summary()
    model = BayesianRidgeRegressor(weighting="precisions").fit(X, y, counts)
    np.testing.assert_allclose(model.coef_sd_, precise.loc[X.columns, "sd"], rtol=1e-9)


@pytest.mark.parametrize("shape", [(40, 3), (12, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize("around", [1, 2.5, 3])
def test_the_fit_is_continuous_in_the_weights(shape, around):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    weights = around * rng.integers(1, 2 if around == 1 else 4, shape[0])
    below, at, above = (
        BayesianRidgeRegressor().fit(X, y, weights + step).predict(X + 1, return_std=True)
        for step in (-1e-9, 0, 1e-9)
    )
    np.testing.assert_allclose([below, above], [at, at], rtol=1e-6)


def test_fractional_weights_count_as_statsmodels_frequencies(diabetes):
    import statsmodels.api as sm

    X, y = diabetes
    weights = np.random.default_rng(0).uniform(0.2, 4, len(y))
    expected = sm.GLM(y, sm.add_constant(X), freq_weights=weights).fit()
    model, spare = BayesianRidgeRegressor(prior=br.priors.Flat()), weights.sum() - 11
    sd = expected.bse.iloc[1:] * np.sqrt(spare / (spare - 2))
    np.testing.assert_allclose(model.fit(X, y, weights).coef_sd_, sd, rtol=1e-8)
    assert model.df_ == pytest.approx(11)
    shares = np.full(len(y), 1 / len(y))
    np.testing.assert_allclose(model.fit(X, y, shares).coef_sd_, model.fit(X, y).coef_sd_)


def test_a_bootstrap_sample_with_more_columns_than_rows_keeps_its_noise():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(40, 60))
    y, rows = X[:, 0] + rng.normal(size=40), rng.integers(0, 40, 40)
    model = BayesianRidgeRegressor().fit(X[rows], y[rows])
    assert 0.3 < model.sigma_eps_ < 3
    weighted = BayesianRidgeRegressor(weighting="precisions").fit(X, y, np.bincount(rows, None, 40))
    np.testing.assert_allclose(model.predict(X, True), weighted.predict(X, True), atol=1e-9)


@pytest.mark.parametrize("coef", [[2.0, -1.0], [0.0, 0.0]])
def test_data_with_no_noise_are_fitted_with_a_warning(coef):
    X = np.random.default_rng(3).normal(size=(20, 2))
    with pytest.warns(br.BayesregWarning, match="no noise"):
        model = BayesianRidgeRegressor().fit(X, X @ coef + 3)
    np.testing.assert_allclose([*model.coef_, model.intercept_], [*coef, 3], atol=1e-9)


def test_it_works_in_pipelines_searches_and_pickles(diabetes):
    X, y = diabetes
    pipeline = make_pipeline(StandardScaler(), PolynomialFeatures(2), BayesianRidgeRegressor())
    tuned = make_pipeline(*pipeline[:2], StandardScaler(), RidgeCV(np.geomspace(0.1, 1e4, 30)))
    ours, theirs = (cross_val_score(each, X, y).mean() for each in (pipeline, tuned))
    assert ours == pytest.approx(theirs, abs=0.02)
    priors = [br.priors.Ridge(penalty=1e6), br.priors.Ridge()]
    search = GridSearchCV(pipeline, {"bayesianridgeregressor__prior": priors}, cv=3).fit(X, y)
    assert search.best_estimator_[-1].prior == priors[1]
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_allclose(
        copy.predict(X[:3], return_std=True), search.best_estimator_.predict(X[:3], return_std=True)
    )


def test_a_sparse_matrix_gives_the_dense_answer():
    X = sparse.random_array((60, 8), density=0.3, rng=4)
    y = X @ np.arange(8) + np.random.default_rng(4).normal(size=60)
    thin, dense = (BayesianRidgeRegressor().fit(x, y).predict(x, True) for x in (X, X.toarray()))
    np.testing.assert_allclose(thin, dense, rtol=1e-9)


def test_a_feature_may_be_called_penalty(diabetes):
    X, y = diabetes
    renamed = BayesianRidgeRegressor().fit(pd.DataFrame({"penalty": X["bmi"]}), y)
    assert renamed.penalty_ == pytest.approx(BayesianRidgeRegressor().fit(X[["bmi"]], y).penalty_)


def test_without_scikit_learn_the_import_says_what_to_install():
    code = "import sys; sys.modules['sklearn'] = None; import bayesreg.estimators"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[sklearn]'" in run.stderr.splitlines()[-1]


def test_the_classifier_gives_nearly_what_fit_gives(diabetes):
    X, y = diabetes
    labels = np.where(y > 140, "worse", "better")
    model = BayesianLogisticClassifier().fit(X, labels)
    fit = br.fit("y ~ .", X.assign(y=labels), seed=1)
    expected = fit.summary().loc[X.columns]
    np.testing.assert_allclose((model.coef_[0] - expected["mean"]) / expected["sd"], 0, atol=0.1)
    np.testing.assert_allclose(model.coef_sd_[0], expected["sd"], rtol=0.1)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], fit.predict(X)["mean"], atol=0.01)
    assert model.intercept_[0] == pytest.approx(fit.coef["Intercept"], abs=0.1)


def test_the_classifiers_penalty_and_weights_are_scikit_learns(diabetes):
    X, y = diabetes[0], diabetes[1] > 140
    weights = np.random.default_rng(0).uniform(2, 30, len(y))
    ours = BayesianLogisticClassifier(prior=br.priors.Ridge(penalty=50), standardize=False)
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y, weights / 50)
    gaps = ours.fit(X, y, weights).coef_ - theirs.coef_
    np.testing.assert_allclose(gaps / ours.coef_sd_, 0, atol=0.1)  # the mean is not quite the mode


def test_separable_rows_get_modest_probabilities_and_no_sampler(monkeypatch):
    monkeypatch.setattr(br.NUTS, "fit", None)
    model = BayesianLogisticClassifier().fit([[0], [1], [2], [3]], list("aabb"))
    low, middle, high = model.predict_proba([[0], [1.5], [3]])[:, 1]
    np.testing.assert_allclose([low + high, middle], [1, 0.5])
    assert 0.6 < high < 0.95


def test_three_classes_get_the_probabilities_that_made_them():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    scores = X @ [[-2, 0, 2], [0, 0.5, 0]] + [0, 1, 0]
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    model = BayesianLogisticClassifier().fit(X, y)
    gaps = model.coef_ - [[2, 0.5], [4, 0], [2, -0.5]]
    np.testing.assert_allclose(gaps / model.coef_sd_, 0, atol=4)
    assert np.abs(model.predict_proba(X) - special.softmax(scores, axis=1)).mean() < 0.015


@pytest.mark.parametrize(
    ("prior", "y", "message"),
    [
        (br.priors.Lasso(), "abab", "Ridge or Flat"),
        (None, "aaaa", "only one class"),
        (br.priors.Flat(), "aabb", "priors.Ridge"),
    ],
)
def test_the_classifier_refuses_what_it_cannot_fit(prior, y, message):
    with pytest.raises(br.InputError, match=message):
        BayesianLogisticClassifier(prior=prior).fit([[0], [1], [2], [3]], list(y))


def test_fractional_counts_have_no_criteria_and_say_why():
    X, y = load_diabetes(return_X_y=True)
    fractional, whole = (BayesianRidgeRegressor().fit(X, y, w).fit_ for w in (1.4, 2))
    assert np.isnan([*fractional.criteria()["elpd"], fractional.bic]).all()
    assert 'weighting="precisions"' in fractional.criteria().loc["loo", "note"]
    assert not fractional.failed_checks
    assert np.isfinite([*whole.criteria()["elpd"], whole.bic]).all()


def test_the_classifier_converges_on_a_few_rows_of_digits():
    X, y = load_digits(return_X_y=True)
    ours, theirs = (
        kind().fit(X[:60], y[:60]) for kind in (BayesianLogisticClassifier, RidgeClassifier)
    )
    assert ours.score(X[60:], y[60:]) > theirs.score(X[60:], y[60:]) - 0.05


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_fixed_penalty_on_wide_weighted_rows_is_scikit_learns(outputs):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(43, 100)), rng.integers(1, 10, 40)
    y = np.squeeze(X[:40, :outputs] + rng.normal(size=(40, outputs)))
    model = BayesianRidgeRegressor(prior=br.priors.Ridge(penalty=200), standardize=False)
    mean, lower, upper = model.fit(X[:40], y, weights).predict(X[40:], interval=0.9)
    expected = Ridge(200).fit(X[:40], y, weights).predict(X[40:])
    np.testing.assert_allclose([mean, (lower + upper) / 2], [expected, expected], atol=1e-8)
