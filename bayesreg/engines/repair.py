"""Leave-one-out densities for the rows on which plain importance sampling fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesreg.blocks import Values
from bayesreg.engines.laplace.collapsed import left_out_log_density
from bayesreg.engines.psis import log_mean_exp, psis_terms
from bayesreg.engines.responses import linear_blocks
from bayesreg.errors import Inaccurate, InputError, listing
from bayesreg.model.model import Model
from bayesreg.posterior import Pointwise
from bayesreg.progress import tracked

# Multiplications after which the closed form uses every second, third ... draw of the scales.
_MOST_WORK = 2e10
_FEWEST_DRAWS = 500
# A bridge's error is about one over the root of the number of draws that its two ends share.
_FEWEST_SHARED = 10


@dataclass(frozen=True)
class Refitter:
    """`run(row)` samples without that row.

    It returns the row's log-likelihood under each of the fit's draws, and under each new one.
    """

    run: Callable[[int], tuple[np.ndarray, np.ndarray]]
    budget: int
    progress: bool


def _is_collapsible(model: Model) -> bool:
    return model.is_gaussian and model.is_plain and model.mean.plain is not None


def _scale_draws(model: Model, draws: Values, rows: int) -> Values:
    """Draws of the scales, thinned if the closed form for `rows` rows would take long."""
    q, count = len(model.mean.shrunk), len(next(iter(draws.values())))
    work = count * min(q, len(model.data)) ** 2 * (rows + q)
    step = int(np.clip(work / _MOST_WORK, 1, max(count // _FEWEST_DRAWS, 1)))
    return model.fixed | {h.name: draws[h.name][::step] for h in model.learned}


def integrated_loo(model: Model, draws: Values, efficiency: float) -> np.ndarray | None:
    """Each row's elpd and Pareto k by importance sampling over the scales alone, if it can be."""
    if not _is_collapsible(model):
        return None
    n = len(model.data)
    blocks = left_out_log_density(model, _scale_draws(model, draws, n), np.arange(n))
    elpd, k = np.hstack([psis_terms(block, efficiency) for block in blocks])
    return np.stack([elpd, np.where(np.isnan(elpd), 0, k)])


def refitter(
    model: Model, fitted: Values, draw: Callable[[Model, int], Values], budget: int, progress: bool
) -> Refitter:
    """For a built-in model. `draw(model, number)` gives joined draws, by a seed for that number."""
    return Refitter(partial(_refit, model, fitted, draw), budget, progress)


def _refit(
    model: Model, fitted: Values, draw: Callable[[Model, int], Values], row: int
) -> tuple[np.ndarray, np.ndarray]:
    def terms(draws: Values) -> np.ndarray:
        rows = np.array([row])
        if _is_collapsible(model):
            return next(left_out_log_density(model, _scale_draws(model, draws, 1), rows))[0]
        ((_, at),) = linear_blocks(model.design, model.family, draws, model.design.rows[rows])
        return at.log_density(model.design.y[rows, None])[0]

    return terms(fitted), terms(draw(model.without(row), row + 1))


def bridge(fitted: np.ndarray, refitted: np.ndarray) -> tuple[float, float]:
    """log p(y_i | y₋ᵢ), and the number of draws' worth by which the two posteriors overlap.

    The arguments are the row's log-likelihoods with it and without it. The mean likelihood of the
    refit alone is far too low for a surprising row, since a few rare draws carry it. Bridge
    sampling (Meng and Wong, 1996) needs draws only half way out into each posterior's tail.
    """

    def shares(log_density: float) -> tuple[np.ndarray, np.ndarray]:
        above, below = map(special.log_expit, (refitted - log_density, log_density - fitted))
        return log_mean_exp(above), log_mean_exp(below)

    ends = fitted.min(), fitted.max(), refitted.max()
    root = optimize.brentq(lambda x: np.subtract(*shares(x)), min(ends) - 50, max(ends) + 50)
    return root, float(np.exp(shares(root)[0])) * min(len(fitted), len(refitted))


def repaired_loo(
    terms: np.ndarray, lppd: np.ndarray, limit: float, index: pd.Index, refitter: Refitter | None
) -> Pointwise:
    """Refit the rows of `terms`, elpd above Pareto k, whose k is over `limit`, worst first.

    A repaired row's Pareto k is given as 0.
    """
    elpd, k = terms.copy()
    worst = np.argsort(-k)[: np.count_nonzero(k > limit)]
    chosen, left = np.split(worst, [refitter.budget if refitter else 0])
    asked = bool(refitter and refitter.progress)
    for row in tracked(chosen, "Refitting for LOO: row", always=asked):
        assert refitter is not None
        try:
            elpd[row], shared = bridge(*refitter.run(int(row)))
        except Inaccurate:
            shared = 0
        except InputError:
            elpd[row], shared = np.nan, np.inf
        k[row] = 0 if shared >= _FEWEST_SHARED else k[row]
    notes = []
    if np.isnan(elpd).any():
        notes.append(
            f"LOO is undefined for rows {listing(index[np.isnan(elpd)])}: without one of them, an "
            "unpenalised weight is not determined. Shrink that term, or drop the row."
        )
    if len(far := np.sort(chosen[k[chosen] > limit])):
        notes.append(
            f"LOO is only rough for rows {listing(index[far])}: each moves the posterior so far "
            "that even a refit cannot measure it. Check those rows, or use a family with heavier "
            "tails, such as StudentT or NegativeBinomial."
        )
    if len(left):
        notes.append(
            f"LOO is unreliable, and probably too high, for rows {listing(index[np.sort(left)])}: "
            f"their importance weights are too uneven. Refit them with refits={len(worst)} in the "
            "engine's settings."
        )
    return Pointwise(elpd, lppd - elpd, k, " ".join(notes))
