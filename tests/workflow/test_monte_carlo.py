import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from bayesreg.workflow.monte_carlo import z_limit, z_scores


def normal_summary(count):
    row = {"mean": 0.0, "sd": 1.0, "median": 0.0, "lower": -1.959964, "upper": 1.959964}
    return pd.DataFrame([row] * count)


def chains(count, correlation, seed=0):
    noise = np.random.default_rng(seed).normal(size=(count, 4, 700))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)[..., 200:]


@pytest.mark.parametrize("correlation", [-0.3, 0.0, 0.8])
def test_a_right_sampler_has_standard_normal_scores_however_it_mixes(correlation):
    z = z_scores(normal_summary(400), chains(400, correlation)).drop(columns="mcse")
    assert z.abs().max().max() < z_limit(z.size)
    np.testing.assert_allclose(z.std(), 1, atol=4 / np.sqrt(2 * 400))


def test_the_error_of_a_mean_is_that_of_an_autoregression():
    mcse = z_scores(normal_summary(200), chains(200, 0.8))["mcse"]
    assert mcse.median() == pytest.approx(np.sqrt(1.8 / 0.2 / 2000), rel=0.1)


@pytest.mark.parametrize(("shift", "scale"), [(0.2, 1.0), (0.0, 1.3), (0.0, 0.7)])
def test_a_wrong_center_or_spread_is_seen(shift, scale):
    z = z_scores(normal_summary(10), shift + scale * chains(10, 0.0)).drop(columns="mcse")
    assert z.abs().max().max() > z_limit(z.size)


def test_a_summary_of_draws_adds_its_own_error():
    source = chains(400, 0.5, seed=1)
    flat = source.reshape(400, -1)
    ends = np.quantile(flat, [0.5, 0.025, 0.975], axis=1)
    summary = pd.DataFrame(np.vstack([flat.mean(1), flat.std(1), ends]).T)
    summary.columns = ["mean", "sd", "median", "lower", "upper"]
    z = z_scores(summary, chains(400, 0.0), source=source).drop(columns="mcse")
    np.testing.assert_allclose(z.std(), 1, atol=4 / np.sqrt(2 * 400))


def test_the_limit_shares_the_false_alarms_among_the_comparisons():
    assert 2 * stats.norm.sf(z_limit(50)) * 50 == pytest.approx(0.001)


def test_draws_that_repeat_a_few_values_count_as_those_few():
    rng = np.random.default_rng(2)
    flat = rng.permuted(rng.normal(size=(400, 1000)).repeat(10, axis=1), axis=1)
    ends = np.quantile(flat, [0.5, 0.025, 0.975], axis=1)
    summary = pd.DataFrame(np.vstack([flat.mean(1), flat.std(1), ends]).T)
    summary.columns = ["mean", "sd", "median", "lower", "upper"]
    given = summary, chains(400, 0.0), (), flat.reshape(400, 4, -1)
    assert z_scores(*given)["median"].std() > 1.3
    z = z_scores(*given, most_ess=1000).drop(columns="mcse")
    np.testing.assert_allclose(z.std(), 1, atol=4 / np.sqrt(2 * 400))
