import pytest

import bayesreg as br
from bayesreg import families, priors


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (priors.Ridge, {"sigma_w": 1, "penalty": 2}, "Give one"),
        (priors.Lasso, {"penalty": 0}, "Flat"),
        (priors.Ridge, {"sigma_w": -1}, "above 0"),
        (priors.Ridge, {"r2": 0.5}, "Beta"),
        (priors.Flat, {"intercept": 3}, "Normal"),
        (priors.GroupedRidge, {"sigma_w": 1.0}, "learns its scales"),
        (priors.GroupedRidge, {"groups": ["a", "b"]}, "give each group a name"),
        (priors.Horseshoe, {"nonzero": 2, "global_scale": 1}, "Give one"),
        (families.StudentT, {"nu": 0}, "above 0"),
        (br.NUTS, {"target_accept": 1}, "below 1"),
        (br.NUTS, {"refits": -1}, "0 or more"),
    ],
)
def test_descriptions_refuse_bad_settings(make, options, message):
    with pytest.raises(br.InputError, match=message):
        make(**options)
