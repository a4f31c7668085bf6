import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.report.findings import Findings
from bayesreg.results.held_out import replicates
from bayesreg.results.rivals import log_losses, typical_errors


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
    found = br.fit(design, **model).held_out
    for row in (0, 17):
        rest = design.subset(np.arange(40) != row)
        refit, left_out = br.fit(rest, **model).posterior, design.held_out(rest, [row])
        assert found.mean[row] == pytest.approx(refit.predict(left_out, 0.9)["mean"][0])
        assert found.pit[row] == pytest.approx(refit.predictive_cdf(left_out, left_out.y)[0])


def test_importance_sampling_finds_the_same_rows(table):
    def held_out(intercept):
        prior = br.priors.Ridge(penalty=2, intercept=intercept)
        return br.fit("y ~ x + z", table, prior=prior, seed=1).held_out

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


def test_a_step_is_an_sd_or_a_change_of_level_and_is_shared_by_a_factors_columns(table):
    table = table.assign(two=np.where(table.z > 1, 5.0, 2.0))
    steps = Findings(br.fit("y ~ x * g + two", table)).steps
    slope = table.x[table.g != "a"].std(ddof=0)
    expected = {"x": table.x.std(ddof=0), "two": 3, "g[T.b]": 1, "g[T.c]": 1}
    assert steps.to_dict() == pytest.approx(expected | {"x:g[T.b]": slope, "x:g[T.c]": slope})


def test_a_logistic_fit_is_judged_by_loo_and_log_loss(table):
    table = table.assign(up=table.y + 6 * table.v > 33)
    fit, empty = (br.fit(f"up ~ {x}", table, seed=0) for x in "x1")
    _, choice, accuracy = Findings(fit).answers
    lead = fit.pointwise().sum() - empty.pointwise().sum()
    assert choice.full.startswith("By LOO")
    assert f"no predictors ({lead:+.1f} ±" in choice.full
    base = -stats.bernoulli.logpmf(table.up, table.up.mean()).mean()
    assert accuracy.short == f"Log loss {-fit.pointwise().mean():.3f}, against {base:.3f}"


def test_the_log_loss_of_trials_is_that_of_each_one(table):
    table = table.assign(n=np.arange(40) % 5 + 3, k=np.arange(40) % 3)
    fit = br.fit("cbind(k, n - k) ~ z", table, seed=0)
    orders = np.log(special.comb(table.n, table.k)).sum()
    loss, _, rate = log_losses(fit)
    assert loss == pytest.approx((orders - fit.pointwise().sum()) / table.n.sum())
    assert rate == pytest.approx(table.k.sum() / table.n.sum())


def test_a_treatment_that_ridge_hides_is_named():
    rng = np.random.default_rng(4)
    table = (
        pd.DataFrame(rng.normal(size=(200, 50))).add_prefix("x").assign(treat=np.arange(200) % 2)
    )
    fit = br.fit("y ~ .", table.assign(y=0.65 * table.treat + rng.normal(size=200)))
    assert fit.summary().loc["treat", "lower"] < 0 < fit.effect("treat")["lower"].item()
    assert "'treat'" in Findings(fit).answers[1].full


def test_the_choice_follows_loo(table):
    useful, useless = (Findings(br.fit(f"y ~ {x}", table)).answers[1] for x in "xz")
    assert (useful.short, useless.short) == ("The predictors help", "No clear gain from predictors")
    lead = br.fit("y ~ x", table).pointwise().sum() - br.fit("y ~ 1", table).pointwise().sum()
    assert f"no predictors ({lead:+.1f} ±" in useful.full
    overshrunk = br.fit("y ~ x", table, prior=br.priors.Ridge(penalty=300))
    assert Findings(overshrunk).answers[1].short == "Prefer least squares"


def test_a_streamed_rare_outcome_has_the_base_rate_of_all_its_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=20_000), "n": rng.integers(1, 4, 20_000)})
    table["k"] = rng.binomial(table.n, special.expit(table.x - 7))
    formula = "cbind(k, n - k) ~ x"
    streamed, whole = (log_losses(how(formula, table, seed=1)) for how in (br.fit_stream, br.fit))
    assert streamed[2] == pytest.approx(table.k.sum() / table.n.sum(), rel=1e-12)
    assert streamed == pytest.approx(whole, rel=1e-3)


def test_a_model_for_the_noise_earns_idle_predictors_no_credit():
    x, idle, noise = np.random.default_rng(1).normal(size=(3, 400))
    table = {"x": x, "idle": idle, "y": noise * np.exp(0.7 * x)}
    answer = Findings(br.fit("y ~ idle", table, noise="~ x", seed=1)).answers[1]
    assert answer.short == "No clear gain from predictors"


@pytest.mark.parametrize("how", [br.fit, br.fit_stream])
def test_the_typical_error_is_weighted_as_r2_is(how):
    x, log_weights, noise = np.random.default_rng(0).normal(size=(3, 300))
    table = pd.DataFrame({"x": x, "w": np.exp(2 * log_weights)})
    table["y"] = x + noise / np.sqrt(table.w)
    error, spread = typical_errors(how("y ~ x", table, weights="w"))
    loo = br.fit("y ~ x", table, weights="w").r2()["loo"]
    assert spread**2 == pytest.approx(np.cov(table.y, aweights=table.w, ddof=0))
    # A stream has GCV, which gives every row the mean leverage.
    assert 1 - (error / spread) ** 2 == pytest.approx(loo, abs=1e-9 if how is br.fit else 0.02)


@pytest.mark.parametrize("options", [{"prior": br.priors.Flat()}, {"unpenalized": ["x"]}], ids=str)
def test_a_streamed_fit_with_unshrunk_columns_has_a_report_and_a_prior(table, options, tmp_path):
    streamed, whole = (it("y ~ x + z", table, seed=1, **options) for it in (br.fit_stream, br.fit))
    np.testing.assert_allclose(streamed.idata["prior"]["w"], whole.idata["prior"]["w"], rtol=1e-8)
    br.write_report(streamed, tmp_path / "page.html")
    assert "How much to shrink?" in (tmp_path / "page.html").read_text(encoding="utf-8")
