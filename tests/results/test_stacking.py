import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesreg as br
from bayesreg.results.stacking import stacking_weights


@given(st.integers(0, 10_000), st.integers(2, 300), st.integers(1, 12), st.floats(0.01, 30))
def test_weights_meet_the_conditions_for_a_maximum(seed, n, models, spread):
    logs = spread * np.random.default_rng(seed).normal(size=(n, models))
    w = stacking_weights(logs)
    densities = np.exp(logs - logs.max(axis=1, keepdims=True))
    gradient = (densities / (densities @ w)[:, None]).mean(axis=0)
    assert w.min() >= 0
    assert w.sum() == pytest.approx(1)
    assert gradient.max() <= 1 + 1e-6


def test_a_row_that_every_model_misses_moves_no_weight():
    logs = np.random.default_rng(0).normal(size=(50, 3))
    missed = logs - 2000 * (np.arange(50) == 7)[:, None]
    np.testing.assert_allclose(stacking_weights(missed), stacking_weights(logs), atol=1e-9)


@pytest.fixture
def table():
    """Half of the rows follow a and half follow b, so that both models earn a weight."""
    rng = np.random.default_rng(5)
    a, b = rng.normal(size=(2, 60))
    y = 9 + 2 * np.where(np.arange(60) % 2, a, b) + 0.3 * rng.normal(size=60)
    return pd.DataFrame({"a": a, "b": b, "y": y})


def predictive(formula, table, new):
    """Under a flat prior it is the Student-t of least squares."""
    ols = smf.ols(formula, table).fit()
    at = ols.get_prediction(new)
    return stats.t(ols.df_resid, at.predicted_mean, at.se_obs)


def test_predictions_describe_the_mixture(table):
    result = br.compare(["y ~ a", "y ~ b"], table, prior=br.priors.Flat())
    weights, new = result.table["weight"], pd.DataFrame({"a": [0, 2, 9], "b": [0, -1, -9]})
    assert weights.min() > 0.2
    parts = [predictive(formula, table, new) for formula in weights.index]
    found = result.predict(new, prob=0.9)
    mean = weights.to_numpy() @ [part.mean() for part in parts]
    square = weights.to_numpy() @ [part.var() + part.mean() ** 2 for part in parts]
    np.testing.assert_allclose(found[["mean", "sd"]].T, [mean, np.sqrt(square - mean**2)])
    for column, level in (("lower", 0.05), ("median", 0.5), ("upper", 0.95)):
        reached = weights.to_numpy() @ [part.cdf(found[column]) for part in parts]
        np.testing.assert_allclose(reached, level, atol=1e-7)


@pytest.mark.parametrize(("response", "sign"), [("np.log(y)", 1), ("I(1 / y)", -1)])
def test_transformed_responses_are_mixed_on_the_original_scale(table, response, sign):
    result = br.compare(["y ~ a", f"{response} ~ b"], table, prior=br.priors.Flat())
    share, new = result.table.loc["y ~ a", "weight"], table.head(6)
    assert 0.05 < share < 0.95
    plain, other = predictive("y ~ a", table, new), predictive(f"{response} ~ b", table, new)
    found = result.predict(new)
    assert list(found) == ["median", "lower", "upper"]
    for column, level in (("lower", 0.025), ("median", 0.5), ("upper", 0.975)):
        y = found[column]
        below = other.cdf(np.log(y)) if sign > 0 else other.sf(1 / y)
        np.testing.assert_allclose(share * plain.cdf(y) + (1 - share) * below, level, atol=1e-7)


def test_a_row_with_a_gap_keeps_its_place(table):
    result, new = br.compare(["y ~ a", "y ~ b"], table), table.head(3).copy()
    whole = result.predict(new)
    new.loc[1, "b"] = np.nan
    with pytest.warns(br.BayesregWarning, match="missing"):
        found = result.predict(new)
    assert found.loc[1].isna().all()
    pd.testing.assert_frame_equal(found.drop(1), whole.drop(1))


def test_a_model_that_takes_all_the_weight_predicts_alone(table):
    table["y"] = table["a"] + 0.01 * np.sin(np.arange(60))
    result = br.compare(["y ~ a", "y ~ b"], table)
    columns, new = ["mean", "sd", "lower", "upper"], table[["a"]]
    own = result.fits["y ~ a"].predict(new)
    pd.testing.assert_frame_equal(result.predict(new)[columns], own[columns])
