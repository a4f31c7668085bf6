"""Leave-one-out densities for the rows on which plain importance sampling fails."""

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.answers import Pointwise
from bayesreg.errors import InputError, listing
from bayesreg.families import Gaussian
from bayesreg.glm.conditional import left_out_log_density
from bayesreg.glm.problem import Problem
from bayesreg.priors import Lasso
from bayesreg.sampling.psis import psis_terms, reliable_k

# Multiplications after which the closed form uses every second, third ... draw of the scales.
_MOST_WORK = 2e10
_FEWEST_DRAWS = 500
# Seconds of refitting after which progress is shown even if it was not asked for.
_PATIENCE = 5.0


@dataclass(frozen=True)
class Refitter:
    """`run(row)` samples without that row, and returns the row's log predictive density."""

    run: Callable[[int], float]
    budget: int
    progress: bool


def has_closed_form(problem: Problem) -> bool:
    """Whether the weights integrate out, given the scales."""
    return isinstance(problem.family, Gaussian) and not isinstance(problem.prior, Lasso)


def scale_draws(
    problem: Problem, draws: Mapping[str, np.ndarray], rows: int
) -> dict[str, np.ndarray]:
    """Draws of the scales, thinned if the closed form for `rows` rows would take long."""
    q = len(problem.shrunk)
    r = min(q, len(problem.y))
    shared = all(scale.dim is None for scale in problem.learned)
    count = len(next(iter(draws.values())))
    work = count * r * (rows if shared else r * (rows + q))
    step = int(np.clip(work / _MOST_WORK, 1, max(count // _FEWEST_DRAWS, 1)))
    return problem.fixed | {scale.name: draws[scale.name][::step] for scale in problem.learned}


def integrated_loo(problem: Problem, draws: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each row's elpd and Pareto k, by importance sampling over the scales alone."""
    n = len(problem.y)
    blocks = left_out_log_density(problem, scale_draws(problem, draws, n), np.arange(n))
    elpd, k = np.hstack([psis_terms(block) for block in blocks])
    return np.stack([elpd, np.where(np.isnan(elpd), 0, k)])


def repaired_loo(
    terms: np.ndarray, lppd: np.ndarray, draws: int, index: pd.Index, refitter: Refitter | None
) -> Pointwise:
    """Refit the rows of `terms`, elpd above k, on which importance sampling failed, worst first.

    A refitted row's Pareto k is given as 0.
    """
    (elpd, k), limit = terms.copy(), reliable_k(draws)
    worst = np.argsort(-k)[: np.count_nonzero(k > limit)]
    if refitter is not None:
        chosen, began = worst[: refitter.budget], time.monotonic()
        for done, row in enumerate(chosen):
            if refitter.progress or time.monotonic() - began > _PATIENCE:
                print(f"Refitting for LOO: row {done + 1} of {len(chosen)}", file=sys.stderr)
            try:
                elpd[row], k[row] = refitter.run(int(row)), 0
            except InputError:
                elpd[row], k[row] = np.nan, 0
    notes = []
    if np.isnan(elpd).any():
        notes.append(
            f"LOO is undefined for rows {listing(index[np.isnan(elpd)])}: without one of them, an "
            "unpenalised weight is not determined. Shrink that term, or drop the row."
        )
    if len(left := np.flatnonzero(k > limit)):
        needed = len(worst) if refitter is not None else len(left)
        notes.append(
            f"LOO is unreliable, and probably too high, for rows {listing(index[left])}: their "
            f"Pareto k is above {limit:.2g}. Fit with NUTS(refits={needed}) to refit them all."
        )
    return Pointwise(elpd, lppd - elpd, k, " ".join(notes))
