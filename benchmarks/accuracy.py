"""Correct digits on NIST's regressions, and agreement with posteriordb's reference draws.

`python -m benchmarks.accuracy` prints both tables. It needs BAYESREG_REFERENCE_DIR.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg import priors as P

NIST = ["Norris", "NoInt1", "Longley", "Filip", "Wampler1", "Wampler4"]
PEERS = ("r_lm", "statsmodels_ols", "sklearn_linear_regression", "numpy_lstsq")
POSTERIORS = {
    # A wide Normal stands in for the intercept's Student-t prior.
    "diamonds-diamonds": (P.Ridge(sigma_w=1, intercept=P.Normal(8, 10)), P.HalfStudentT(3, 10)),
    "kidiq-kidscore_momiq": (P.Flat(), P.HalfCauchy(2.5)),
    "mesquite-logmesquite": (P.Flat(), P.HalfFlat()),
    "sblri-blr": (P.Ridge(sigma_w=10), P.HalfNormal(10)),
}


def load(path):
    case = json.loads(path.read_text())
    return case, pd.read_csv(path.parent / case["csv"])


def digits(estimate, certified):
    """Correct significant digits of the worst entry, to at most 15."""
    certified = np.array(certified, dtype=float)
    error = np.abs(np.asarray(estimate) - certified) / np.abs(certified)
    return round(-np.log10(max(error.max(), 1e-15)), 1)


def nist_formula(model):
    powers = [(x, k + 1) for x in model["predictors"] for k in range(model["degree"] or 1)]
    terms = [x if k == 1 else f"I({x}**{k})" for x, k in powers]
    return f"{model['response']} ~ {int(model['intercept'])} + {' + '.join(terms)}"


def posterior_gaps(reference, name):
    """The largest gap in a mean, in the reference's Monte Carlo errors, and in an SD."""
    case, table = load(reference / "posteriordb" / f"{name}.json")
    if case["priors"]["intercept_is_for_centered_predictors"]:
        table = (table - table.mean()).assign(**{case["response"]: table[case["response"]]})
    prior, noise = POSTERIORS[name]
    family = br.families.Gaussian(noise)
    ours = br.fit(case["formula"], table, standardize=False, prior=prior, family=family).summary()
    names = {"sigma": "sigma_eps", "Intercept_centered": "Intercept"}
    theirs = pd.DataFrame(case["parameters"]).T.rename(index=names)
    mean, sd, error = theirs[["mean", "sd", "mcse_mean"]].to_numpy(float).T
    ours_mean, ours_sd = ours.loc[theirs.index, ["mean", "sd"]].to_numpy().T
    return np.max(np.abs(ours_mean - mean) / error), np.max(np.abs(ours_sd / sd - 1))


def main(reference):
    for name in NIST:
        case, table = load(reference / "nist" / f"{name}.json")
        closed = br.ridge(br.Design.from_formula(nist_formula(case["model"]), table), penalty=0)
        ours = digits(closed.coef, case["certified"]["coef"])
        best = max(case["peer_digits"][peer] for peer in PEERS)
        print(f"| {name} | {ours} | {best} | {case['float64_input_digits']} |")
    print()
    for name in POSTERIORS:
        mean, sd = posterior_gaps(reference, name)
        print(f"| {name} | {mean:.1f} | {sd:.1%} |")


if __name__ == "__main__":
    main(Path(os.environ["BAYESREG_REFERENCE_DIR"]))
