"""Point estimates that are cheap enough to repeat over many data sets."""

import warnings
from typing import Any

import numpy as np

import bayesreg as br
from kit.study import Study

SHORT_CHAIN = br.NUTS(draws=300, chains=1, tune=200, target_accept=0.9)


def coefficients(study: Study, design: br.Design, **model: Any) -> np.ndarray:
    """The posterior mean, or in a quick run the MAP, which needs no compiler."""
    model = {"prior": br.priors.Ridge(), "family": br.families.Gaussian()} | model
    engine = None if model["prior"].spectral and model["family"].quadratic else SHORT_CHAIN
    # A short chain is warned of. It is long enough for a mean, whose noise the results include.
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        if study.quick:
            return br.find_map(design, **model).coef.to_numpy()
        seed = int(study.rng.integers(2**31))
        return br.fit(design, engine=engine, seed=seed, **model).coef.to_numpy()
