"""The penalty at which LOO, GCV or REML is globally best, 0 and infinity included."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayesreg.errors import InputError
from bayesreg.linear.decomposition import Decomposition
from bayesreg.linear.interpolation import peak
from bayesreg.linear.scores import gcv, loo_mse, reml
from bayesreg.linear.spectrum import Spectrum

RULES = ("loo", "gcv", "reml")
# The scores are built from logistic functions of log(penalty), so no valley is narrower.
_STEP = 0.5


def best_penalty(decomposition: Decomposition, rule: str, sigma_eps: float | None = None) -> float:
    spectrum = decomposition.spectrum
    rules: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "loo": partial(loo_mse, decomposition),
        "gcv": partial(gcv, spectrum),
        "reml": partial(reml, spectrum, sigma_eps=sigma_eps),
    }
    if rule not in rules:
        raise InputError(f"penalty={rule!r}: give a number, or one of {', '.join(RULES)}.")
    if not spectrum.z.any():
        return np.inf if spectrum.r else 0.0
    penalty = minimise(rules[rule], *penalty_range(spectrum, sigma_eps))
    if np.isnan(penalty):
        raise InputError(
            f"{rule.upper()} is undefined here, because a row alone fixes an unpenalised weight. "
            'Give a number, or penalty="reml".'
        )
    return penalty


def penalty_range(spectrum: Spectrum, sigma_eps: float | None = None) -> tuple[float, float]:
    """Bounds on log(penalty), outside which a score is as good as at its limit."""
    noise = spectrum.rss0 / spectrum.m if sigma_eps is None else sigma_eps**2
    # The less noise, the further below the smallest s² the best penalty can lie.
    share = noise / max(spectrum.z @ spectrum.z, noise) if noise > 0 else 1e-3
    return 2 * np.log(spectrum.s[-1]) + np.log(share) - 6, 2 * np.log(spectrum.s[0]) + 12


def minimise(score: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> float:
    """The global minimum over penalties from e^low to e^high, 0 and infinity, in two calls."""
    grid = np.arange(low, high + _STEP, _STEP)
    values = score(np.concatenate([[0], np.exp(grid), [np.inf]]))
    if np.isnan(values).all():
        return np.nan
    at_zero, inner, at_infinity = values[0], values[1:-1], values[-1]
    (valleys,) = np.nonzero((inner <= values[:-2]) & (inner <= values[2:]))
    penalty, best = 0.0, np.inf
    if len(valleys):
        valleys = valleys[np.argsort(inner[valleys])[:3]]
        close = grid[valleys, None] + np.linspace(-_STEP, _STEP, 13)
        position, height = peak(-score(np.exp(close.ravel())).reshape(close.shape))
        k = height.argmax()
        penalty, best = float(np.exp(close[k, 0] + position[k] * _STEP / 6)), -height[k]
    if min(at_zero, at_infinity) <= best + 1e-14 * abs(best):
        return 0.0 if at_zero < at_infinity else np.inf
    return penalty
