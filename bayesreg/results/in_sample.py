"""Fitted values and R², for any fit that has its rows."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesreg.design.rows import Rows
from bayesreg.engines.responses import linear_predictor
from bayesreg.errors import InputError, warn
from bayesreg.results.held_out import affordable_draws, distributions, family_of, thinned

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit


def _rows(fit: "Fit") -> Rows:
    if fit.design.streamed:
        raise InputError(
            "A streamed fit does not keep its rows. Use predict or score on a table or a file."
        )
    return fit.design.rows


def fitted(fit: "Fit") -> pd.Series:
    rows, family, posterior = _rows(fit), family_of(fit), fit.posterior
    if posterior.exact is posterior:
        mean = posterior.predict(rows, 0.95)["mean"]
    elif family is not None and family.has_noise:
        center = {k: it.mean(axis=0, keepdims=True) for k, it in thinned(fit, 1 << 30).items()}
        mean = linear_predictor(fit.design, center, rows)[:, 0]
    else:
        blocks = distributions(fit, rows, affordable_draws(len(rows) // 100 + 1))
        mean = np.concatenate([at.mean().mean(axis=1) for _, at in blocks])
    return pd.Series(mean, fit.design.index, name="fitted")


def r2(fit: "Fit") -> pd.Series:
    rows, design = _rows(fit), fit.design
    # Trials are weights too, but of the share of successes.
    weights = 1 / rows.variances
    unit = rows.variances if design.response.trials else np.ones(len(rows))
    y, shares = design.y * unit, weights / weights.sum()
    center, sums = shares @ y, 0.0
    for block, at in distributions(fit, rows, 4 * affordable_draws(len(rows))):
        mean = at.mean() * unit[block, None] - center
        error = y[block, None] - center - mean
        sums += np.array([shares[block] @ it for it in (mean, mean**2, error, error**2)])
    explained, left = np.asarray(sums)[1::2] - np.asarray(sums)[::2] ** 2
    if fit.held_out.optimistic:
        warn("LOO R² is too high here, as rows sway their own predictions. Use cross_validate.")
    own = fit.held_out.positions
    squares = shares[own] @ (y[own] - fit.held_out.mean * unit[own]) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        loo = 1 - squares / (shares[own] @ (y[own] - center) ** 2)
        bayesian = np.mean(explained / (explained + left))
    return pd.Series({"bayesian": bayesian, "loo": loo}, name="r2")
