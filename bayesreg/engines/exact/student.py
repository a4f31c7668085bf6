"""Student's t and its mixtures, fast. `dof` may be infinite, for the normal."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import poch, stdtr, stdtrit

# The CDF is tabulated to this distance from 0, at this step.
_REACH, _STEP = 16, 1 / 256


def log_peak(dof: float) -> float:
    """Log density at 0. `poch` keeps the digits that a difference of log-gammas loses."""
    if math.isinf(dof):
        return -math.log(2 * math.pi) / 2
    return math.log(poch(dof / 2, 0.5)) - math.log(dof * math.pi) / 2


def log_density(squares: np.ndarray, dof: float) -> np.ndarray:
    """Log density at the points whose squares are given."""
    value = squares * -0.5 if math.isinf(dof) else np.log1p(squares / dof) * (-(dof + 1) / 2)
    value += log_peak(dof)
    return value


def _log_density_slope(t: np.ndarray, dof: float) -> np.ndarray:
    return -(1 + 1 / dof) * t / (1 + t * t / dof)


@lru_cache(maxsize=8)
def _table(dof: float) -> np.ndarray:
    """Rows: the CDF's Taylor coefficients of order 0 to 3 at each point."""
    t = np.arange(-_REACH, _REACH + _STEP, _STEP)
    f = np.exp(log_density(t * t, dof))
    first = f * _log_density_slope(t, dof)
    second = np.gradient(first, _STEP)
    # The trapezoid rule, with Euler and Maclaurin's end corrections.
    cdf = _STEP * (np.cumsum(f) - f / 2 - _STEP * first / 12 + _STEP**2 * np.gradient(second) / 720)
    return np.array([cdf - cdf[0] + stdtr(dof, t[0]), f, first / 2, second / 6])


def _cdf_and_slopes(t: np.ndarray, dof: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The CDF, to 1e-12, and roughly its first two derivatives, far faster than `stdtr`."""
    table, x = _table(dof), t.clip(-_REACH, _REACH)
    nearest = np.rint(x * (1 / _STEP))
    x -= nearest * _STEP
    cell = (nearest + _REACH / _STEP).astype(np.intp)
    cdf, density, quadratic, cubic = (row.take(cell, mode="clip") for row in table)
    cubic *= x
    quadratic += cubic
    cdf += (quadratic * x + density) * x
    bend = quadratic * 2 + cubic
    density += bend * x
    if table[0, 0] > 1e-15 and (far := np.abs(t) > _REACH).any():
        cdf[far], density[far] = stdtr(dof, t[far]), np.exp(log_density(t[far] ** 2, dof))
        bend[far] = density[far] * _log_density_slope(t[far], dof)
    return cdf, density, bend


def cdf(t: np.ndarray, dof: float) -> np.ndarray:
    """To 1e-12."""
    if t.size > 1000 and np.isfinite(t).all():
        return _cdf_and_slopes(t, dof)[0].clip(0, 1)
    return stdtr(dof, t)


def mixture_quantiles(
    weights: np.ndarray, loc: np.ndarray, variance: np.ndarray, dof: float, probs: np.ndarray
) -> np.ndarray:
    """(len(probs), N) quantiles of N mixtures, to about 1e-8 of a scale.

    `loc` and `variance`, the squared scale, are (K, N). Each quantile is the root of
    Σ weights·CDF(x·slope − offset) = tail, by Halley's method with bisection as a safeguard.
    """
    # Small probabilities keep their digits and those near 1 do not, so these are mirrored.
    signs, tail = np.where(probs > 0.5, -1.0, 1.0), np.minimum(probs, 1 - probs)
    standard, n = stdtrit(dof, tail), loc.shape[1]
    if len(weights) == 1 or not len(probs):
        return loc[0] + (signs * standard)[:, None] * np.sqrt(variance[0])
    if not (matters := weights > 1e-10 * tail.min()).all():
        weights, loc, variance = weights[matters], loc[matters], variance[matters]
    slope = 1 / np.sqrt(variance)
    offset = ((loc * slope)[:, None] * signs[:, None]).reshape(len(weights), -1)
    slope, tail, standard = np.tile(slope, len(probs)), tail.repeat(n), standard.repeat(n)

    # Start from the second order in each component's distance from its own quantile.
    mean_slope = weights @ slope
    x = (weights @ offset + standard) / mean_slope
    spread = weights @ (x * slope - offset - standard) ** 2
    x -= (_log_density_slope(standard, dof) / 2 * spread).clip(-0.1, 0.1) / mean_slope
    roots, active = np.empty_like(x), np.arange(len(x))
    low, high = np.full(len(x), -np.inf), np.full(len(x), np.inf)
    for _ in range(200):
        below, density, bend = _cdf_and_slopes(x * slope - offset, dof)
        density *= slope
        excess, first = weights @ below - tail, weights @ density + 1e-300
        tolerance = 3e-3 / (3 + np.minimum(-standard, 6) ** 2 / 4) * first
        with np.errstate(over="ignore", invalid="ignore"):
            step = excess / first
            step /= (1 - step * (weights @ (bend * slope * slope)) / (2 * first)).clip(0.5, 2)
            (going,) = np.nonzero(~(np.abs(step) * (weights @ (density * slope)) < tolerance))
        roots[active] = x - step
        if not len(going):
            break
        active, x, step, excess = active[going], x[going], step[going], excess[going]
        offset, slope, low, high = offset[:, going], slope[:, going], low[going], high[going]
        tail, standard = tail[going], standard[going]
        own = (offset + standard) / slope  # the components' quantiles bracket the mixture's
        low = np.where(excess < 0, x, np.maximum(low, own.min(axis=0)))
        high = np.where(excess < 0, np.minimum(high, own.max(axis=0)), x)
        x = x - step
        roots[active] = x = np.where((low < x) & (x < high), x, (low + high) / 2)
    return signs[:, None] * roots.reshape(-1, n)
