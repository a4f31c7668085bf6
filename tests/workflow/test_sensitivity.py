import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.workflow.sensitivity import penalty_choices


def design(n, p):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(n, p))
    return br.Design.from_arrays(X, X[:, 0] + X[:, 1] + 2 * rng.normal(size=n))


def test_each_row_is_a_real_fit_under_that_prior():
    small = design(25, 8)
    found = br.prior_sensitivity(br.fit(small))
    other, name = (
        br.fit(small, prior=br.priors.Ridge(r2=br.priors.Beta(4, 1))),
        found.table.index[-1],
    )
    assert name.endswith("Beta(4, 1)")
    summary, row = other.summary(), found.table.loc[name]
    assert row["sigma_ratio"] == pytest.approx(summary.loc["sigma_ratio", "median"])
    assert row["df"] == pytest.approx(summary.loc["df", "mean"])
    assert row["elpd_loo"] == pytest.approx(other.pointwise().sum())
    np.testing.assert_allclose(found.coef[name], summary["median"].iloc[1:9])


def test_the_verdict_follows_the_evidence():
    assert "hardly matters" in br.prior_sensitivity(br.fit(design(3000, 2))).verdict
    overruled = br.fit(design(200, 3), prior=br.priors.Ridge(sigma_w=0.01))
    found = br.prior_sensitivity(overruled)
    assert found.verdict.startswith("The prior on λ matters:")
    assert {"x0", "x1"} <= set(found.fragile)


def test_a_fit_without_a_ridge_prior_is_refused():
    with pytest.raises(br.InputError, match="Ridge prior"):
        br.prior_sensitivity(br.fit(design(25, 2), prior=br.priors.Flat()))


def test_each_rules_pick_is_placed_in_the_posterior():
    small = design(60, 8)
    fit = br.fit(small, seed=1)
    picks, draws = penalty_choices(fit.posterior), fit.idata["posterior"]["penalty"].values
    for rule in ("loo", "gcv", "reml"):
        closed = br.ridge(small, penalty=rule)
        expected = {"penalty": closed.penalty, "df": closed.df, "loo_mse": closed.loo_mse}
        row = picks.loc[rule.upper()]
        pd.testing.assert_series_equal(row[list(expected)], pd.Series(expected), check_names=False)
        error = 0.005 + 4 * 0.5 / np.sqrt(draws.size)
        assert row["posterior_below"] == pytest.approx(np.mean(draws < closed.penalty), abs=error)
