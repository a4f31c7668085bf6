import numpy as np
import pytest
import xarray as xr
from kit.claims import FAILS, HOLDS, UNDECIDED, equal, ordered
from kit.estimates import Estimate, array, estimate, spread


def noisy(mean, count=400, seed=0):
    return xr.DataArray(np.random.default_rng(seed).normal(mean, 1, count), dims="replicate")


def test_an_equality_allows_for_monte_carlo_error_and_no_more():
    assert equal("", noisy(1), 1).verdict == HOLDS
    assert equal("", noisy(1), 1.4).verdict == FAILS
    assert equal("", noisy(1), 1.4, within=0.4).verdict == HOLDS
    assert equal("", 1.0, 1 + 1e-9).verdict == FAILS


@pytest.mark.parametrize(
    ("found", "verdict"),
    [(noisy(1), HOLDS), (noisy(0), UNDECIDED), (noisy(-1), FAILS), (1e-9, HOLDS), (0.0, FAILS)],
)
def test_an_inequality_holds_only_beyond_the_noise(found, verdict):
    assert ordered("", found, ">", 0).verdict == verdict
    assert ordered("", -found, "<", 0).verdict == verdict


def test_one_bad_case_refutes_a_claim_and_is_the_one_shown():
    cases = array([1.0, 5.0, 1.0], p=[1, 2, 3])
    for claim in (equal("", cases, 1), ordered("", cases, "<", 2)):
        assert (claim.verdict, claim.found, claim.cases) == (FAILS, 5, 3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_replicate_that_is_not_finite_refutes_a_claim(bad):
    values = noisy(1)
    values[7] = bad
    with np.errstate(invalid="ignore"):
        assert equal("", values, 1).verdict == FAILS
        assert ordered("", values, "<", 9).verdict == FAILS


def test_monte_carlo_errors_equal_the_scatter_of_repeated_experiments():
    draws = np.random.default_rng(1).exponential(size=(1000, 2000))
    values = xr.DataArray(draws, dims=["experiment", "replicate"])
    for result in (estimate(values), spread(values)):
        scatter = result.value.std().item()
        assert result.error.mean().item() == pytest.approx(scatter, rel=4 / 2000**0.5)


def test_an_estimate_prints_enough_digits_to_show_its_error():
    result = Estimate(xr.DataArray(-0.12345), xr.DataArray(0.0042))
    assert f"{result:.1f}" == "−0.123 ± 0.004"
    assert f"{result:.0%}" == "−12.3% ± 0.4%"
