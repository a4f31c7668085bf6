"""LOO and WAIC from the Gaussian approximation, and from the draws where that is rough."""

from typing import TYPE_CHECKING

import numpy as np

from bayesreg.engines.laplace.leave_out import MOST_ERROR, harmonic_mean
from bayesreg.engines.psis import log_mean_exp

if TYPE_CHECKING:
    from bayesreg.engines.sampled import SampledPosterior

_MOST_BY_DRAWS = 2500


def cavity_terms(posterior: SampledPosterior) -> np.ndarray:
    """Rows: LOO, its Monte Carlo error, WAIC and p_waic."""
    data, accuracy = posterior.approximation.expansion.model.data, posterior.accuracy
    elpd, error, lppd, p_waic = terms = posterior.leave_out().terms(data)
    # A second look at the doubtful rows alone, with more draws, saves most refits.
    if len(rows := np.flatnonzero(error > MOST_ERROR)):
        terms[:, rows] = posterior.leave_out(4, len(rows)).terms(data[rows])
    # Where the Gaussian is rough it flatters the fit. The draws do better on each row that
    # they can measure, and refits on the others.
    if accuracy and accuracy.uneven and len(data) <= _MOST_BY_DRAWS:
        own = posterior.by_row(
            lambda it: np.vstack([*harmonic_mean(it), log_mean_exp(it), it.var(axis=1)])
        )
        terms[:] = np.where(measured := own[1] < MOST_ERROR / 2, own, terms)
        budget = posterior.refitter.budget if posterior.refitter else 0
        spare = budget - np.sum(error > MOST_ERROR)
        worst = np.argsort(-own[1])[: max(min(np.sum(~measured), spare), 0)]
        error[worst] = np.maximum(error[worst], 2 * MOST_ERROR)
    return np.stack([elpd, np.nan_to_num(error), lppd - p_waic, p_waic])
