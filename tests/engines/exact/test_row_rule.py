"""With many rows most get a smaller rule, which must change nothing."""

from dataclasses import replace

import numpy as np
import pytest

import bayesreg as br
from bayesreg.engines.exact.row_rule import RowRule
from bayesreg.engines.exact.scales import ScalePosterior
from tests.oracles import simulate

N = 3000


def fitted(kind):
    (X, y), rng = simulate(N, 3), np.random.default_rng(1)
    options = {"family": br.families.Gaussian(0.9)} if kind == "known noise" else {}
    if kind == "heavy tails":
        y = y + 0.2 * rng.standard_t(1.5, N)
    if kind == "leverage":
        X = X * np.exp(2 * rng.normal(size=(N, 1)))
        y = X.sum(axis=1) + rng.normal(size=N)
    if kind == "lone rows":
        X = np.column_stack([X, np.eye(N, 2)])
    weights = rng.uniform(0.1, 5, N) if kind == "weighted" else None
    return br.fit(br.Design.from_arrays(X, y, weights=weights), **options)


@pytest.mark.parametrize(
    "kind", ["plain", "known noise", "heavy tails", "leverage", "lone rows", "weighted"]
)
def test_the_smaller_rule_gives_every_rows_terms_under_the_full_one(kind, monkeypatch):
    fit = fitted(kind)
    assert RowRule.of(fit.posterior.scales).quick is not None
    found = fit.pointwise("loo"), fit.pointwise("waic")
    monkeypatch.setattr("bayesreg.engines.exact.row_rule._MANY_ROWS", np.inf)
    full = fitted(kind)
    expected = full.pointwise("loo"), full.pointwise("waic")
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-10)


def test_a_wrong_smaller_rule_is_found_out_and_not_used(monkeypatch):
    expected, right = fitted("plain").pointwise(), ScalePosterior.gauss_nodes

    def wrong(scales, size):
        nodes = right(scales, size)
        return replace(nodes, variance=1.001 * nodes.variance)

    monkeypatch.setattr(ScalePosterior, "gauss_nodes", wrong)
    np.testing.assert_allclose(fitted("plain").pointwise(), expected, rtol=0, atol=2e-10)
