"""Whether a statement holds, given the Monte Carlo error of the numbers behind it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from kit.estimates import Estimate, estimate

HOLDS, UNDECIDED, FAILS = "holds", "undecided", "fails"
# The chance that simulation noise alone refutes a true claim, over all the cases that it covers.
FALSE_ALARM = 1e-4
# The chance that noise alone establishes an inequality whose two sides are equal.
FALSE_PROOF = 2.5e-3


@dataclass(frozen=True)
class Claim:
    """A statement, its verdict, and the numbers of the case that comes closest to refuting it."""

    statement: str
    verdict: str
    found: float
    mc_error: float
    relation: str
    target: float
    cases: int


def equal(statement: str, found: Any, target: Any, within: float = 0.0) -> Claim:
    """In every case, `found` is no further from `target` than `within` and Monte Carlo error."""
    value, error, target, dof = _cases(found, target)
    allowed = within + _errors_allowed(FALSE_ALARM / 2 / len(value), dof) * error
    excess = np.nan_to_num(np.abs(value - target) / (allowed + 1e-300), nan=np.inf)
    k = excess.argmax()
    verdict = HOLDS if excess[k] <= 1 else FAILS
    relation = f"within {within:g} of" if within else "="
    return Claim(statement, verdict, value[k], error[k], relation, target[k], len(value))


def ordered(statement: str, found: Any, relation: str, bound: Any) -> Claim:
    """In every case `found` is "<" or ">" `bound`. It is undecided where noise hides which."""
    value, error, bound, dof = _cases(found, bound)
    margin = np.nan_to_num({">": 1, "<": -1}[relation] * (value - bound), nan=-np.inf)
    error = np.nan_to_num(error)
    refuted = margin + _errors_allowed(FALSE_ALARM / len(value), dof) * error
    shown = margin - _errors_allowed(FALSE_PROOF, dof) * error
    if refuted.min() <= 0:
        k, verdict = refuted.argmin(), FAILS
    else:
        k, verdict = shown.argmin(), HOLDS if shown.min() > 0 else UNDECIDED
    return Claim(statement, verdict, value[k], error[k], relation, bound[k], len(value))


def _cases(found: Any, target: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    result: Estimate = estimate(found)
    aligned = xr.align(result.value, result.error, xr.DataArray(target), join="exact")
    value, error, target = (each.to_numpy().ravel() for each in xr.broadcast(*aligned))
    return value, error, target.astype(float), result.dof


def _errors_allowed(chance: float, dof: float) -> float:
    return float(-stdtrit(dof, chance))
