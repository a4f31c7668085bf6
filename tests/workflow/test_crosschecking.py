import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.linear.spectrum import Spectrum


@pytest.fixture(scope="module")
def design():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(50, 6)) * [1, 10, 0.1, 1, 1, 1e3] + 5
    return br.Design.from_arrays(X, X[:, 0] + 0.1 * X[:, 1] + 2 * rng.normal(size=50))


@pytest.fixture(scope="module")
def result(design):
    return br.crosscheck(design, seed=1)


def failed(result):
    return {check.name for check in result.checks if not check.passed}


def test_the_four_routes_agree(result):
    assert result.agrees is True
    assert result.notes == ()
    assert result.verdict in repr(result)
    assert "<table" in result._repr_html_()


def test_pymcs_map_is_the_dense_ridge_solution(design, result):
    found, X = br.find_map(design), design.X
    penalty = (found.sigma_eps / found.sigma_w) ** 2
    assert penalty > 3
    w = np.linalg.solve(X.T @ X + penalty * np.eye(6), X.T @ design.y) / design.basis.std(0, ddof=1)
    for column in ("closed_form", "pymc_map"):
        np.testing.assert_allclose(result.coefficients[column].iloc[1:], w, rtol=1e-8)


def test_the_tables_hold_each_engines_own_numbers(design, result):
    import arviz as az

    table, drawn = result.coefficients, result.sampled.idata
    np.testing.assert_allclose(table["exact_mean"], br.fit(design).coef)
    np.testing.assert_allclose(table["nuts_mean"][1:], drawn.posterior.w.mean(("chain", "draw")))
    np.testing.assert_allclose(table["mcse"][1:], az.mcse(drawn, var_names="w").w, rtol=0.1)
    criteria = result.criteria
    assert criteria.loc["loo", "elpd"] == pytest.approx(br.fit(design).pointwise().sum())
    assert criteria.loc["loo_draws", "elpd"] == pytest.approx(az.loo(drawn).elpd, abs=0.02)
    assert list(result.penalties.index) == ["LOO", "GCV", "REML", "posterior median"]


def test_it_fails_if_the_closed_forms_take_the_ratio_for_the_penalty(design, monkeypatch):
    for name in ("shrinkage", "complement"):
        right = getattr(Spectrum, name)
        monkeypatch.setattr(Spectrum, name, lambda self, a, right=right: right(self, np.sqrt(a)))
    confused = br.crosscheck(design.subset(slice(None)), seed=1)
    assert confused.agrees is False
    assert failed(confused) == {"the MAP", "the posterior"}
    assert "do not agree" in confused.verdict


def test_chains_too_short_to_show_a_difference_do_not_agree(design):
    with pytest.warns(br.BayesregWarning):
        short = br.crosscheck(design, engine=br.NUTS(draws=20, chains=2), seed=1)
    assert "convergence" in failed(short)


def test_the_routes_agree_with_more_columns_than_rows(reference):
    result = br.crosscheck("octane ~ .", pd.read_csv(reference / "data" / "gasoline.csv"), seed=1)
    assert result.agrees
    assert result.sampled.posterior.diagnostics.divergences == 0
    assert result.checks[0].value < 1e-8
    assert "Pareto k" in result.criteria.loc["loo_draws", "note"]


def test_only_nuts_can_be_the_engine(design):
    with pytest.raises(br.InputError, match="NUTS"):
        br.crosscheck(design, engine=br.Exact())
