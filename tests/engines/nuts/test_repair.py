"""LOO for the rows on which importance sampling fails."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg.engines.repair import bridge
from tests.oracles import simulate


def test_a_bridge_measures_a_surprising_row_and_knows_when_it_cannot():
    def run(y):
        """A mean that is Normal(0, 1) without the row, and the row is Normal(mean, 1)."""
        first, second = (np.random.default_rng(seed).normal(size=2000) for seed in (0, 1))
        means = y / 2 + first / np.sqrt(2), second
        return bridge(*(stats.norm.logpdf(y, mean) for mean in means))

    found, shared = run(7.0)
    assert found == pytest.approx(stats.norm.logpdf(7, 0, np.sqrt(2)), abs=4 / np.sqrt(shared))
    assert shared > 10 > run(20.0)[1]


def outlying(size):
    X, y = simulate(30, 2)
    y[7] += size
    return br.Design.from_arrays(pd.DataFrame(X, range(100, 130), ["a", "b"]), y)


def test_a_real_refit_gives_an_outliers_exact_loo():
    fit = br.fit(outlying(9), engine=br.NUTS(), seed=1)
    found, shared = bridge(*fit.posterior.refitter.run(7))
    assert shared > 30
    assert found == pytest.approx(br.fit(fit.design).pointwise()[107], abs=4 / np.sqrt(shared / 2))


def test_any_outlier_is_repaired_under_ridge_unless_refits_are_turned_off():
    design = outlying(1e6)
    repaired = br.fit(design, engine=br.NUTS(), seed=1).criterion("loo")
    assert (repaired.note, repaired.elpd[7]) == ("", br.fit(design).pointwise()[107])
    unrepaired = br.fit(design, engine=br.NUTS(refits=0), seed=1).criterion("loo")
    assert "rows 107:" in unrepaired.note
    assert "refits=1" in unrepaired.note
