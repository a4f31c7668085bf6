"""Student's t, and quantiles of mixtures of it. `dof` may be infinite, for the normal."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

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


def _derivatives(t: Any, dof: float) -> tuple[Any, Any, Any]:
    """The density's first three derivatives, each over the density itself."""
    h = 1 / dof
    spread = 1 + h * t * t
    common = (1 + h) / spread
    first, second = -common * t, common * (spread - 2) / spread
    third = 2 * h * common * t * (4 - spread) / spread**2
    return first, first * first + second, first * (first * first + 3 * second) + third


@lru_cache(maxsize=8)
def _table(dof: float) -> np.ndarray:
    """Rows: the CDF's Taylor coefficients of order 0 to 3 at each point, per cell of the table."""
    h = 1 / _PER_UNIT
    t = np.arange(-_REACH * _PER_UNIT, _REACH * _PER_UNIT + 1) * h
    f = h * np.exp(log_density(t * t, dof))
    first, second, third = (f * h ** (k + 1) * each for k, each in enumerate(_derivatives(t, dof)))
    # The trapezoid rule, with Euler and Maclaurin's end corrections.
    cdf = np.cumsum(f) - f / 2 - first / 12 + third / 720
    return np.array([cdf - cdf[0] + stdtr(dof, t[0]), f, first / 2, second / 6])


def _cdf(t: np.ndarray, dof: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
        second[far] = first[far] * _derivatives(t[far], dof)[0]
    return cdf, first, second


def cdf(t: np.ndarray, dof: float) -> np.ndarray:
    """To 1e-12."""
    return _cdf(t, dof)[0].clip(0, 1) if t.size > 1000 and np.isfinite(t).all() else stdtr(dof, t)


def mixture_quantiles(
    weights: np.ndarray,
    loc: np.ndarray,
    scale: np.ndarray,
    dof: float,
    probabilities: Sequence[float],
) -> list[np.ndarray]:
    """Quantiles of N mixtures, to about 1e-8 of a scale. `loc` and `scale` are (K, N).

    Each starts from a series in how far the components' own quantiles lie apart. Where that is
    not already enough, Halley's method finishes it.
    """
    if len(weights) == 1:
        return [loc[0] + stdtrit(dof, p) * scale[0] for p in probabilities]
    if (weighty := weights > 1e-10 * min(*probabilities, 1 - max(probabilities))).sum() < len(loc):
        weights, loc, scale = weights[weighty], loc[weighty], scale[weighty]
    sharp = 1 / scale
    offset = loc * sharp
    width = 1 / (weights @ sharp)
    middle = (weights @ offset) * width
    from_loc = middle * sharp
    from_loc -= offset
    from_scale = width * sharp
    from_scale -= 1
    levels = np.array(probabilities)
    bases = stdtrit(dof, levels)
    quantiles, rough = (
        np.empty((len(levels), len(width))),
        np.empty((len(levels), len(width)), bool),
    )
    for k, base in enumerate(bases.tolist()):
        first, second, third = _derivatives(base, dof)
        shift = base * from_scale
        shift += from_loc
        power = shift * from_scale
        cross = weights @ power
        square = weights @ np.multiply(shift, shift, out=power)
        cube = weights @ np.multiply(power, shift, out=power)
        fourth = weights @ np.multiply(power, shift, out=power)
        series = (1 - first * cross + (first * first / 4 - second / 2) * square) * square
        series *= -first / 2
        series -= second / 6 * cube + third / 24 * fourth
        quantiles[k] = middle + (base + series * (fourth < 0.01)) * width
        rough[k] = fourth > 1e-6 / (1 + abs(base)) ** 3
    # Small probabilities keep their digits and those near 1 do not, so these are mirrored.
    signs = np.where(levels > 0.5, -1.0, 1.0)
    goals = np.array([np.minimum(levels, 1 - levels), -np.abs(bases)])
    # A level that most mixtures need is solved in place. The rest are gathered into one pass.
    common = rough.sum(axis=1) > max(0.75 * len(width), 4096 // len(weights))
    for k in np.flatnonzero(common).tolist():
        start, goal = signs[k] * quantiles[k], np.full((2, len(width)), goals[:, [k]])
        quantiles[k] = signs[k] * _solve(weights, signs[k] * offset, sharp, start, dof, *goal)
        rough[k] = False
    i, j = np.divmod(np.flatnonzero(rough), len(width))
    if len(j):
        mirrored, start = signs[i] * offset.take(j, axis=1), signs[i] * quantiles[i, j]
        roots = _solve(weights, mirrored, sharp.take(j, axis=1), start, dof, *goals[:, i])
        quantiles[i, j] = signs[i] * roots
    return list(quantiles)


def _solve(
    weights: np.ndarray,
    offset: np.ndarray,
    sharp: np.ndarray,
    x: np.ndarray,
    dof: float,
    probability: np.ndarray,
    base: np.ndarray,
) -> np.ndarray:
    """The roots of Σ weights·CDF(x·sharp − offset) = probability = CDF(base).

    Halley's method, with bisection where it strays.
    """
    result, active = np.empty_like(x), np.arange(len(x))
    low = high = None
    tolerance = 3e-3 / (3 + np.minimum(-base, 6) ** 2 / 4)
    for _ in range(200):
        t = x * sharp
        t -= offset
        below, density, slope = _cdf(t, dof)
        excess = weights @ below - probability[active]
        density *= sharp
        first = weights @ density + 1e-300
        density *= sharp
        slope *= sharp
        slope *= sharp
        with np.errstate(over="ignore", invalid="ignore"):
            newton = excess / first
            step = newton / (1 - newton * (weights @ slope) / (2 * first)).clip(0.5, 2)
            (going,) = np.nonzero(~(np.abs(step) * (weights @ density) < tolerance[active] * first))
        result[active] = x - step
        if not len(going):
            break
        active, x, step, under = active[going], x[going], step[going], excess[going] < 0
        offset, sharp = offset[:, going], sharp[:, going]
        if low is None or high is None:
            own = (offset + base[active]) / sharp
            low, high = own.min(axis=0), own.max(axis=0)
        else:
            low, high = low[going], high[going]
        low, high = np.where(under, x, low), np.where(under, high, x)
        x = x - step
        result[active] = x = np.where((low < x) & (x < high), x, (low + high) / 2)
    return result
