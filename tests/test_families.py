import numpy as np
import pytest

from bayesreg import families
from tests.engines.laplace.cases import FAMILIES, kind, log_density, scipy_law

pytestmark = pytest.mark.parametrize(
    "family", [*FAMILIES, families.Gamma(), families.Binomial()], ids=kind
)
VALUES = {"sigma_eps": 0.7, "nu": 6.0, "phi": 3.0, "shape": 2.5}
ETA = np.linspace(-3, 3, 13)


def likelihood(family, eta, values):
    return family.at(eta, values, np.full(len(eta), 7.0) if kind(family) == "Binomial" else None)


def test_density_distribution_function_and_moments_are_scipys(family):
    at, law = likelihood(family, ETA, VALUES), scipy_law(family, ETA, **VALUES)
    y = law.rvs(random_state=1).astype(float)
    assert at.log_density(y) == pytest.approx(log_density(law, y), rel=1e-11)
    assert at.cdf(y) == pytest.approx(law.cdf(y), rel=1e-10)
    assert at.cdf(y - 1) == pytest.approx(law.cdf(y - 1), rel=1e-10)
    assert at.mean() == pytest.approx(law.mean())
    assert at.variance() == pytest.approx(law.var())


def test_the_score_is_the_slope_of_the_log_density(family):
    y = scipy_law(family, ETA).rvs(random_state=2)
    above, below = (log_density(scipy_law(family, ETA + h, **VALUES), y) for h in (1e-6, -1e-6))
    score = likelihood(family, ETA, VALUES).score(y)
    assert score == pytest.approx((above - below) / 2e-6, abs=1e-6)


def test_simulations_have_the_mean_and_the_information_that_are_claimed(family):
    at = likelihood(family, np.full(40_000, 0.8), VALUES)
    y = at.simulate(np.random.default_rng(3))
    for terms, claimed in [(y, at.mean()[0]), (at.score(y) ** 2, at.information()[0])]:
        assert abs(terms.mean() - claimed) < 4 * terms.std() / np.sqrt(len(y))
