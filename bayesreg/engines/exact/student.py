"""Student's t and its mixtures, fast. `dof` may be infinite, for the normal."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import poch, stdtr, stdtrit


@lru_cache(maxsize=64)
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


# The CDF is tabulated to this distance from 0, at this many points to the unit.
_REACH, _PER_UNIT = 16, 256


def _density_series(t: np.ndarray, dof: float, count: int) -> list[np.ndarray]:
    """The first `count` Taylor coefficients of f(t + τ)/f(t), where f is the density.

    They follow from (1 + t²/dof)·f′ = −(1 + 1/dof)·t·f.
    """
    h = 1 / dof
    spread = 1 + h * t * t
    terms = [0 * t, 1 + 0 * t]
    for j in range(count - 1):
        combined = (1 + h + 2 * h * j) * t * terms[-1] + (1 + h * j) * terms[-2]
        terms.append(combined / (-(j + 1) * spread))
    return terms[1:]


@lru_cache(maxsize=8)
def _table(dof: float) -> np.ndarray:
    """Rows: the CDF's Taylor coefficients of order 0 to 3 at each point, per cell of the table."""
    h = 1 / _PER_UNIT
    t = np.arange(-_REACH * _PER_UNIT, _REACH * _PER_UNIT + 1) * h
    f = h * np.exp(log_density(t * t, dof))
    _, first, second, third = (f * h**j * each for j, each in enumerate(_density_series(t, dof, 4)))
    # The trapezoid rule, with Euler and Maclaurin's end corrections.
    cdf = np.cumsum(f) - f / 2 - first / 12 + third / 120
    return np.array([cdf - cdf[0] + stdtr(dof, t[0]), f, first / 2, second / 3])


def _cdf_and_slopes(t: np.ndarray, dof: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The CDF, to 1e-12, and roughly its first two derivatives, far faster than `stdtr`."""
    x = t * _PER_UNIT
    beyond = max(t.max(), -t.min()) > _REACH
    if beyond:
        x = x.clip(-_REACH * _PER_UNIT, _REACH * _PER_UNIT)
    nearest = np.rint(x)
    x -= nearest
    nearest += _REACH * _PER_UNIT
    cell = nearest.astype(np.intp)
    cdf, first, second, third = (row.take(cell, mode="clip") for row in _table(dof))
    third *= x
    third += second
    second += third
    third *= x
    third += first
    third *= x
    cdf += third
    x *= second
    first += x
    first *= _PER_UNIT
    second *= _PER_UNIT**2
    if beyond and _table(dof)[0, 0] > 1e-15:
        far = np.abs(t) > _REACH
        cdf[far], first[far] = stdtr(dof, t[far]), np.exp(log_density(t[far] ** 2, dof))
        second[far] = first[far] * _density_series(t[far], dof, 2)[1]
    return cdf, first, second


def cdf(t: np.ndarray, dof: float) -> np.ndarray:
    """To 1e-12."""
    if t.size > 1000 and np.isfinite(t).all():
        return _cdf_and_slopes(t, dof)[0].clip(0, 1)
    return stdtr(dof, t)


def mixture_quantiles(
    weights: np.ndarray, loc: np.ndarray, variance: np.ndarray, dof: float, levels: np.ndarray
) -> np.ndarray:
    """(levels, N) quantiles of N mixtures, to about 1e-8 of a scale.

    `loc` and `variance`, the squared scale, are (K, N).
    """
    # Small probabilities keep their digits and those near 1 do not, so these are mirrored.
    signs, tails = np.where(levels > 0.5, -1.0, 1.0), np.minimum(levels, 1 - levels)
    bases, n = stdtrit(dof, tails), loc.shape[1]
    if len(weights) == 1:
        return loc + (signs * bases)[:, None] * np.sqrt(variance)
    if not (matters := weights > 1e-10 * tails.min()).all():
        weights, loc, variance = weights[matters], loc[matters], variance[matters]
    slope = 1 / np.sqrt(variance)
    offset = ((loc * slope)[:, None] * signs[:, None]).reshape(len(weights), -1)
    slope = np.tile(slope, len(levels))
    found = _solve(weights, offset, slope, dof, tails.repeat(n), bases.repeat(n))
    return signs[:, None] * found.reshape(-1, n)


def _solve(
    weights: np.ndarray,
    offset: np.ndarray,
    slope: np.ndarray,
    dof: float,
    probability: np.ndarray,
    base: np.ndarray,
) -> np.ndarray:
    """The roots of Σ weights·CDF(x·slope − offset) = probability = CDF(base).

    Halley's method, with bisection where it leaves the bracket.
    """
    mean_slope = weights @ slope
    x = (weights @ offset + base) / mean_slope
    # Each component is `gap` from its own quantile. Start from the second order in that.
    gap = x * slope - offset - base
    curvature = _density_series(base, dof, 2)[1]
    x -= (curvature / 2 * (weights @ (gap * gap))).clip(-0.1, 0.1) / mean_slope
    result, active = np.empty_like(x), np.arange(len(x))
    low = high = None
    tolerance = 3e-3 / (3 + np.minimum(-base, 6) ** 2 / 4)
    for _ in range(200):
        t = x * slope
        t -= offset
        below, density, bend = _cdf_and_slopes(t, dof)
        excess = weights @ below - probability[active]
        density *= slope
        first = weights @ density + 1e-300
        density *= slope
        bend *= slope
        bend *= slope
        with np.errstate(over="ignore", invalid="ignore"):
            newton = excess / first
            step = newton / (1 - newton * (weights @ bend) / (2 * first)).clip(0.5, 2)
            (going,) = np.nonzero(~(np.abs(step) * (weights @ density) < tolerance[active] * first))
        result[active] = x - step
        if not len(going):
            break
        active, x, step, under = active[going], x[going], step[going], excess[going] < 0
        offset, slope = offset[:, going], slope[:, going]
        if low is None or high is None:
            own = (offset + base[active]) / slope
            low, high = own.min(axis=0), own.max(axis=0)
        else:
            low, high = low[going], high[going]
        low, high = np.where(under, x, low), np.where(under, high, x)
        x = x - step
        result[active] = x = np.where((low < x) & (x < high), x, (low + high) / 2)
    return result
