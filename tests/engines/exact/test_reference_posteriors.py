"""The exact engine against posteriordb's reference draws."""

import pytest

from benchmarks.accuracy import POSTERIORS, posterior_gaps


@pytest.mark.parametrize("name", POSTERIORS)
def test_means_and_sds_match_the_reference(reference, name):
    in_monte_carlo_errors, share_of_sd = posterior_gaps(reference, name)
    assert in_monte_carlo_errors < 4
    assert share_of_sd < 0.03
