import arviz as az
import numpy as np
import pytest
from scipy import signal, special, stats

from bayesreg.sampling.diagnostics import convergence, diagnose, mean_ess
from bayesreg.sampling.psis import psis_terms, waic_terms
from bayesreg.sampling.repair import bridge

NOISE = np.random.default_rng(0).normal(size=(4, 500))
CHAINS = {
    "independent": NOISE,
    "sticky": signal.lfilter([1], [1, -0.9], NOISE),
    "alternating": signal.lfilter([1], [1, 0.4], NOISE),
    "one apart": NOISE + np.array([[0], [0], [0], [1]]),
    "one wider": NOISE * np.array([[1], [1], [1], [3]]),
    "tied": NOISE.round(1),
}


@pytest.mark.parametrize("name", CHAINS)
def test_rhat_and_ess_are_arvizs(name):
    draws = CHAINS[name]
    rhat, bulk, tail = convergence(draws[None])[:, 0]
    assert rhat == pytest.approx(az.rhat(draws), rel=1e-6)
    theirs = [
        az.ess(draws, method="bulk"),
        az.ess(draws, method="tail", prob=(0.05, 0.95)),
        az.ess(draws, method="mean"),
    ]
    assert [bulk, tail, mean_ess(draws[None])[0]] == pytest.approx(np.array(theirs), rel=0.02)


@pytest.mark.parametrize(
    ("name", "divergences", "words"),
    [
        ("independent", 3, "3 of 2000 draws diverged"),
        ("one apart", 0, "disagree on b"),
        ("one wider", 0, "disagree on b"),
        ("sticky", 0, "effective draws, under 400"),
    ],
)
def test_each_failure_is_named(name, divergences, words):
    draws = np.stack([NOISE[::-1], CHAINS[name], np.ones_like(NOISE)])
    assert words in " ".join(diagnose("abc", draws, divergences).problems)


def test_healthy_chains_pass_and_chains_that_never_move_fail():
    assert not diagnose("ab", np.stack([NOISE, np.ones_like(NOISE)]), 0).problems
    assert diagnose("a", np.ones((1, 4, 500)), 0).problems


def test_psis_is_arvizs_and_waic_its_definition():
    rng = np.random.default_rng(1)
    means = rng.normal(size=2000) * np.linspace(0.1, 1.1, 12)[:, None]
    terms = -((np.linspace(-2, 3, 12)[:, None] - means) ** 2) / 2
    groups = {"posterior": {"a": means[:1]}, "log_likelihood": {"y": terms.T[None]}}
    with pytest.warns(UserWarning, match="Pareto"):
        theirs = az.loo(az.from_dict(groups), reff=1.0)
    elpd, k = psis_terms(terms)
    assert k == pytest.approx(theirs.pareto_k.values, abs=0.02)
    assert elpd == pytest.approx(theirs.elpd_i.values, abs=0.02)
    lppd = special.logsumexp(terms, axis=1) - np.log(2000)
    assert waic_terms(terms)[0] == pytest.approx(lppd - terms.var(axis=1, ddof=1))


def test_a_bridge_measures_a_surprising_row_and_knows_when_it_cannot():
    def run(y):
        """A mean that is Normal(0, 1) without the row, and the row is Normal(mean, 1)."""
        means = y / 2 + NOISE.ravel() / np.sqrt(2), np.random.default_rng(1).normal(size=2000)
        return bridge(*(stats.norm.logpdf(y, mean) for mean in means))

    found, shared = run(7.0)
    assert found == pytest.approx(stats.norm.logpdf(7, 0, np.sqrt(2)), abs=4 / np.sqrt(shared))
    assert shared > 10 > run(20.0)[1]
