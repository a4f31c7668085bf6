import numpy as np
import pytest
from scipy import stats

from bayesreg.engines.exact.student import mixture_quantiles


@pytest.mark.parametrize("dof", [1, 4, 60, 1e7, np.inf])
@pytest.mark.parametrize("of_loc", [0, 1e-4, 1e-2, 0.05, 0.15, 0.3, 3])
@pytest.mark.parametrize("of_scale", [0, 1e-2, 0.05, 0.3, 3])
def test_mixture_quantiles_are_right_to_eight_digits_of_a_scale(dof, of_loc, of_scale):
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.full(7, 0.3))
    loc, scale = of_loc * rng.normal(size=(7, 40)), np.exp(of_scale * rng.normal(size=(7, 40)))
    unit = 10.0 ** rng.integers(-100, 100, 40)
    levels = np.array([1e-6, 0.025, 0.3, 0.5, 0.975])
    found = mixture_quantiles(weights, loc * unit, (scale * unit) ** 2, dof, levels) / unit
    for level, x in zip(levels, found, strict=True):
        error = weights @ stats.t.cdf(x, dof, loc, scale) - level
        density_per_scale = weights @ stats.t.pdf((x - loc) / scale, dof)
        assert np.all(np.abs(error) < 2e-8 * np.maximum(density_per_scale, level))
