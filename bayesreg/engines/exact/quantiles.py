"""Quantiles of many mixtures of Student's t at once."""

from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from bayesreg.design.rows import row_blocks
from bayesreg.engines.exact.student import cdf_and_slopes, density_series

_TOLERANCE = 1e-8
_HIGHEST_ORDER = 12
_FEWEST_FOR_SERIES = 64


def mixture_quantiles(
    weights: np.ndarray,
    loc: np.ndarray,
    variance: np.ndarray,
    dof: float,
    probabilities: tuple[float, ...],
) -> np.ndarray:
    """(levels, N) quantiles of N mixtures, to about 1e-8 of a scale.

    `loc` and `variance`, the squared scale, are (K, N). A series gives the quantiles of mixtures
    whose components lie close together about 0, and Halley's method the rest.
    """
    expansions = [_expansion(dof, level) for level in probabilities]
    bases = np.array([base for base, _ in expansions])
    if len(weights) == 1:
        return loc + bases[:, None] * np.sqrt(variance)
    if (weighty := weights > 1e-10 * min(*probabilities, 1 - max(probabilities))).sum() < len(loc):
        weights, loc, variance = weights[weighty], loc[weighty], variance[weighty]
    quantiles = np.empty((len(bases), loc.shape[1]))
    error = np.full(quantiles.shape, np.inf, np.float32)
    if loc.shape[1] >= _FEWEST_FOR_SERIES:
        with np.errstate(all="ignore"):
            differences = _Differences(weights, loc, variance)
            for k, (base, series) in enumerate(expansions):
                quantiles[k], error[k] = differences.correction(base, series)
                quantiles[k] += base
            quantiles *= differences.unit
    rough, levels = np.flatnonzero(~(error < _TOLERANCE)), np.array(probabilities)
    for block in row_blocks(len(rough), len(weights), cells=1 << 16):
        i, j = np.divmod(rough[block], loc.shape[1])
        # Small probabilities keep their digits and those near 1 do not, so these are mirrored.
        signs, own = np.where(levels > 0.5, -1.0, 1.0)[i], -np.abs(bases)[i]
        sharp = 1 / np.sqrt(variance.take(j, axis=1))
        offset = signs * loc.take(j, axis=1) * sharp
        linear = (weights @ offset + own) / (weights @ sharp)
        start = np.where(error[i, j] < 1e-2, signs * quantiles[i, j], linear)
        goals = np.minimum(levels, 1 - levels)[i]
        quantiles[i, j] = signs * _solve(weights, offset, sharp, start, dof, goals, own)
    return quantiles


@lru_cache(maxsize=16)
def _expansion(dof: float, probability: float) -> tuple[float, list[float]]:
    """One component's quantile, and `density_series` there."""
    base = float(stdtrit(dof, probability))
    return base, density_series(base, dof, _HIGHEST_ORDER + 2)


class _Differences:
    """How each component differs from the typical one of its mixture, whose scale is `unit`.

    They are held in float32, which is twice as fast and rounds relative to their small size.
    """

    def __init__(self, weights: np.ndarray, loc: np.ndarray, variance: np.ndarray) -> None:
        self.weights = weights.astype(np.float32)
        self.unit = np.sqrt(weights @ variance)
        inverse = 1 / self.unit
        ratio = loc * inverse
        self.shift = ratio.astype(np.float32)
        np.multiply(variance, inverse * inverse, out=ratio)
        root = np.sqrt(ratio, dtype=np.float32)
        ratio -= 1
        self.stretch = ratio.astype(np.float32)
        self.sharp = 1 / root
        root += 1
        self.stretch /= root
        self.stretch *= self.sharp
        self.shift *= self.sharp
        self.mean_sharp = self.weights @ self.sharp
        self.uneven = self.weights @ np.square(self.stretch, out=root)

    def correction(self, base: float, a: list[float]) -> tuple[np.ndarray, np.ndarray]:
        """Each mixture's quantile in units, less `base`, and a bound on its error.

        A point lies τ of each component's scales short of that component's own quantile. It is
        the mixture's quantile where Σ weights·(τ − a₁τ²/2 + a₂τ³/3 − …) = 0.
        """
        w, sharp = self.weights, self.sharp
        tau = base * self.stretch
        tau += self.shift
        power = tau * tau
        spread = w @ power
        power *= tau
        start = w @ tau - a[1] / 2 * spread + a[2] / 3 * (w @ power)
        tau -= np.multiply(sharp, start, out=power)

        # Rows: the moments of τ, and its first two again with each component's sharpness.
        moments = np.empty((_HIGHEST_ORDER + 2, len(start)), np.float32)
        np.matmul(w, np.multiply(tau, sharp, out=power), out=moments[0])
        np.matmul(w, np.multiply(power, tau, out=power), out=moments[1])
        np.matmul(w, tau, out=moments[2])
        for order in range(2, _HIGHEST_ORDER + 1):
            np.multiply(tau if order == 2 else power, tau, out=power)
            np.matmul(w, power, out=moments[order + 1])
            if order > 2 and order % 2 == 0:
                error = sum(map(abs, a[order - 1 : order + 2])) / order * moments[order + 1]
                if np.count_nonzero(error < _TOLERANCE) > 0.99 * len(error):
                    break
        signed = [(-1) ** j * term for j, term in enumerate(a[: order + 1])]
        of_value = [0, 0, *(term / (j + 1) for j, term in enumerate(signed[:-1]))]
        of_slope = [*signed[1:3], 0, 0, *signed[3:]]
        step, slope = np.array([of_value, of_slope], np.float32) @ moments[: order + 2]
        slope += self.mean_sharp
        step /= slope
        start += step
        square = step * step
        start -= a[1] / 2 * square
        # The slope's higher terms, and the curvature, took every component as the typical one.
        size = np.abs(step)
        square *= size + spread + self.uneven
        square += size * spread * np.sqrt(spread * self.uneven)
        rounding = 4e-7 * spread
        return start, error + (1 + a[1] ** 2) * square + rounding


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
        below, density, slope = cdf_and_slopes(t, dof)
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
