import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg.report.findings import Findings
from bayesreg.results.held_out import replicates


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(50, 8, 40), "z": rng.normal(size=40)})
    table["g"], table["v"] = rng.choice(list("abc"), 40), rng.uniform(0.5, 2, 40)
    return table.assign(y=0.5 * table.x + rng.normal(size=40))


@pytest.mark.parametrize("prior", [br.priors.Ridge(penalty=7), br.priors.Flat()], ids=repr)
@pytest.mark.parametrize("noise", [br.priors.Jeffreys(), 1.5], ids=repr)
def test_held_out_rows_equal_real_refits(table, prior, noise):
    model = {"prior": prior, "family": br.families.Gaussian(noise)}
    design = br.Design.from_formula("y ~ x + z", table, standardize=False, weights="v")
    found = Findings(br.fit(design, **model)).held_out
    for row in (0, 17):
        rest = design.subset(np.arange(40) != row)
        refit, left_out = br.fit(rest, **model).posterior, design.held_out(rest, [row])
        assert found.mean[row] == pytest.approx(refit.predict(left_out, 0.9)["mean"][0])
        assert found.pit[row] == pytest.approx(refit.predictive_cdf(left_out, left_out.y)[0])


def test_importance_sampling_finds_the_same_rows(table):
    def held_out(intercept):
        prior = br.priors.Ridge(penalty=2, intercept=intercept)
        return Findings(br.fit("y ~ x + z", table, prior=prior, seed=1)).held_out

    exact, sampled = held_out(None), held_out(br.priors.Normal(0, 1e4))
    assert (sampled.method, sampled.optimistic) == ("by importance sampling", False)
    # A mean's posterior SD is under 0.7 here, and at least 1,000 of the draws are effective.
    np.testing.assert_allclose(sampled.mean, exact.mean, atol=4 * 0.7 / np.sqrt(1000))
    np.testing.assert_allclose(sampled.pit, exact.pit, atol=4 * 0.3 / np.sqrt(1000))


def test_an_error_that_importance_sampling_understates_is_called_a_bound():
    rng = np.random.default_rng(0)
    design = br.Design.from_arrays(rng.normal(size=(20, 200)), rng.normal(size=20))
    prior = br.priors.Ridge(penalty=0.1, intercept=br.priors.Normal(0, 10))
    assert (
        Findings(br.fit(design, prior=prior, seed=1))
        .answers[2]
        .short.startswith("Typical error above")
    )


def test_replicates_follow_the_predictive_distribution(table):
    fit = br.fit("y ~ x + z", table, seed=1)
    y, simulated = replicates(fit, 2000)
    np.testing.assert_array_equal(y, table.y)
    expected = fit.predict(table).iloc[3]
    law = stats.t(39, expected["mean"], expected["sd"] * np.sqrt(37 / 39))
    assert stats.kstest(simulated[:, 3], law.cdf).pvalue > 1e-3


def test_spreads_are_the_sds_of_the_columns_that_the_weights_multiply(table):
    spreads = Findings(br.fit("y ~ x * g", table)).spreads
    dummy = table.g == "b"
    expected = {"x": table.x, "g[T.b]": dummy, "x:g[T.b]": table.x * dummy}
    for name, column in expected.items():
        assert spreads[name] == pytest.approx(column.std(ddof=0))


def test_the_choice_follows_loo(table):
    useful, useless = (Findings(br.fit(f"y ~ {x}", table)).answers[1] for x in "xz")
    assert (useful.short, useless.short) == ("The predictors help", "No clear gain from predictors")
    lead = br.fit("y ~ x", table).pointwise().sum() - br.fit("y ~ 1", table).pointwise().sum()
    assert f"no predictors ({lead:+.1f} ±" in useful.full
    overshrunk = br.fit("y ~ x", table, prior=br.priors.Ridge(penalty=300))
    assert Findings(overshrunk).answers[1].short == "Prefer least squares"
