"""The exact engine against posteriordb's reference draws."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import priors as P

MODELS = {
    # A wide Normal stands in for the intercept's Student-t prior.
    "diamonds-diamonds": (P.Ridge(sigma_w=1, intercept=P.Normal(8, 10)), P.HalfStudentT(3, 10)),
    "kidiq-kidscore_momiq": (P.Flat(), P.HalfCauchy(2.5)),
    "mesquite-logmesquite": (P.Flat(), P.HalfFlat()),
    "sblri-blr": (P.Ridge(sigma_w=10), P.HalfNormal(10)),
}


@pytest.mark.parametrize("name", MODELS)
def test_means_and_sds_match_the_reference(reference, name):
    case = json.loads((reference / "posteriordb" / f"{name}.json").read_text())
    table = pd.read_csv(reference / "posteriordb" / case["csv"])
    if case["priors"]["intercept_is_for_centered_predictors"]:
        table = (table - table.mean()).assign(**{case["response"]: table[case["response"]]})
    prior, noise = MODELS[name]
    family = br.families.Gaussian(noise)
    ours = br.fit(case["formula"], table, standardize=False, prior=prior, family=family).summary()
    names = {"sigma": "sigma_eps", "Intercept_centered": "Intercept"}
    theirs = pd.DataFrame(case["parameters"]).T.rename(index=names)
    mean, sd, error = theirs[["mean", "sd", "mcse_mean"]].to_numpy(float).T
    assert np.all(np.abs(ours.loc[theirs.index, "mean"] - mean) < 4 * error)
    np.testing.assert_allclose(ours.loc[theirs.index, "sd"], sd, rtol=0.03)
