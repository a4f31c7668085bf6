import numpy as np
import pytest
from scipy import stats

from bayesreg.exact.student import log_density, mixture_quantiles


@pytest.mark.parametrize("dof", [1, 4, 60, 1e7, np.inf])
@pytest.mark.parametrize("spread", [1e-4, 1e-2, 0.3, 3])
def test_mixture_quantiles_are_right_to_eight_digits_of_a_scale(dof, spread):
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(7))
    loc, scale = spread * rng.normal(size=(7, 300)), np.exp(spread * rng.normal(size=(7, 300)))
    levels = [1e-6, 0.025, 0.5, 0.975]
    for level, x in zip(levels, mixture_quantiles(weights, loc, scale, dof, levels), strict=True):
        error = weights @ stats.t.cdf(x, dof, loc, scale) - level
        density_per_scale = weights @ stats.t.pdf((x - loc) / scale, dof)
        assert np.all(np.abs(error) < 2e-8 * np.maximum(density_per_scale, level))


@pytest.mark.parametrize("dof", [1, 5, 1e9, np.inf])
def test_log_density(dof):
    x = np.array([0, 1.5, 40])
    np.testing.assert_allclose(log_density(x * x, dof), stats.t.logpdf(x, dof), rtol=1e-12)
