"""A fit beside the simpler models that are quick to fit to the same rows."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bayesreg.design.design import Design
from bayesreg.engines import Exact, Laplace
from bayesreg.errors import InputError
from bayesreg.families import Family, Gaussian
from bayesreg.model.model import describe_model
from bayesreg.posterior import sum_error
from bayesreg.priors import Flat, Prior, Ridge
from bayesreg.results.criteria import trial_sums
from bayesreg.results.fit import Fit

NO_PREDICTORS = "the model with no predictors"


def loo_leads(fit: Fit) -> dict[str, tuple[float, float]]:
    """By rival, the fit's lead in LOO's elpd and its paired standard error."""
    design, family = fit.design, fit.posterior.family
    if design.streamed or (family is None and fit.posterior.discrete):
        return {}
    family = family or Gaussian()
    rivals: dict[str, tuple[Design, Prior, Family]] = {}
    if design.intercept:
        rivals[NO_PREDICTORS] = design.select([]), Flat(), family
    if design.is_plain and isinstance(fit.prior, Ridge):
        name = "least squares" if family.quadratic else "the model with no shrinkage"
        rivals[name] = design, Flat(), family
    elif design.is_plain and family.has_noise:
        rivals["Gaussian ridge"] = design, Ridge(), family if family.quadratic else Gaussian()
    own, leads = fit.criterion("loo").elpd, {}
    for name, described in rivals.items():
        # Such as least squares with more columns than rows: a rival without a posterior.
        with suppress(InputError):
            model = describe_model(*described)
            engine = Exact() if Exact().supports(model) else Laplace(refits=0)
            if engine.supports(model):
                difference = own - engine.fit(model, 0).pointwise("loo").elpd
                if np.isfinite(difference).all():
                    leads[name] = float(difference.sum()), float(sum_error(difference))
    return leads


def log_losses(fit: Fit) -> tuple[float, float, float]:
    """For successes among trials: LOO's log loss a trial, the base rate's, and that rate."""
    successes, trials, orders = fit.totals.trials if fit.totals else trial_sums(fit.design.rows)
    loss, rate = (orders - fit.criteria().loc["loo", "elpd"]) / trials, successes / trials
    return float(loss), float(special.entr([rate, 1 - rate]).sum()), float(rate)


def typical_errors(fit: Fit) -> tuple[float, float]:
    """The root mean squared error of left-out rows, and the response's SD, under any weights."""
    design: Any = fit.design
    rows, exact = fit.held_out, fit.posterior.exact
    if design.streamed and exact and design.sample.offset is None:
        # GCV has all the rows, where `held_out` has a sample.
        mse = exact.closed_form.gcv * design.n / design.qr.weight
        return mse**0.5, design.qr.lengths[-1] / design.qr.weight**0.5
    mean = partial(np.average, weights=1 / design.sample.rows.variances[rows.positions])
    return mean((rows.y - rows.mean) ** 2) ** 0.5, mean((rows.y - mean(rows.y)) ** 2) ** 0.5
