import numpy as np
import pytest
from scipy import stats

from bayesreg.engines.exact.student import cdf, log_density


@pytest.mark.parametrize("dof", [1, 5, 1e9, np.inf])
def test_log_density_is_scipys(dof):
    x = np.array([0, 1.5, 40])
    np.testing.assert_allclose(log_density(x * x, dof), stats.t.logpdf(x, dof), rtol=1e-12)


@pytest.mark.parametrize("dof", [1, 5, 300, np.inf])
def test_the_tabulated_cdf_is_scipys_inside_and_beyond_its_table(dof):
    x = np.linspace(-25, 25, 4001)
    np.testing.assert_allclose(cdf(x, dof), stats.t.cdf(x, dof), rtol=0, atol=2e-12)
