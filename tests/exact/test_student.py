import numpy as np
import pytest
from scipy import stats

from bayesreg.exact.student import log_density, mixture_quantiles


@pytest.mark.parametrize("dof", [1, 4, 60, 1e7, np.inf])
@pytest.mark.parametrize("spread", [1e-4, 1e-2, 0.3, 3])
def test_mixture_quantiles_have_the_right_probability(dof, spread):
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(7))
    loc, scale = spread * rng.normal(size=(7, 300)), np.exp(spread * rng.normal(size=(7, 300)))
    levels = [1e-6, 0.025, 0.5, 0.975]
    for level, x in zip(levels, mixture_quantiles(weights, loc, scale, dof, levels), strict=True):
        np.testing.assert_allclose(weights @ stats.t.cdf(x, dof, loc, scale), level, rtol=2e-8)


@pytest.mark.parametrize("dof", [1, 5, 1e9, np.inf])
def test_log_density(dof):
    x = np.array([0, 1.5, 40])
    np.testing.assert_allclose(log_density(x * x, dof), stats.t.logpdf(x, dof), rtol=1e-12)
