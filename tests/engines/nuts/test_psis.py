import arviz as az
import numpy as np
import pytest
from scipy import special

from bayesreg.engines.psis import psis_terms, waic_terms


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


def test_equal_weights_are_kept_with_no_warning():
    np.testing.assert_allclose(psis_terms(np.full((2, 400), -1.5)), [[-1.5, -1.5], [0, 0]])
