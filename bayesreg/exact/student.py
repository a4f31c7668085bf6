"""Student's t, and quantiles of mixtures of it. `dof` may be infinite, for the normal."""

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


@lru_cache(maxsize=64)
def _expansion(dof: float, probability: float) -> tuple[float, np.ndarray, np.ndarray]:
    """A quantile x, the Taylor series of CDF(x + ε) − probability, and how far each order reaches.

    The density's coefficients follow from (dof + t²)·f′ = −(dof + 1)·t·f.
    """
    x, h = float(stdtrit(dof, probability)), 1 / dof
    c = [0.0, float(np.exp(log_density(np.array([x * x]), dof))[0])]
    for j in range(25):
        c.append(
            -((1 + h + 2 * j * h) * x * c[-1] + (1 + j * h) * c[-2]) / ((j + 1) * (1 + h * x * x))
        )
    orders = np.arange(1, len(c))
    series = np.array(c[1:]) / orders
    single = (1e-12 * series[0] / np.maximum(np.abs(series), 1e-300)) ** (1 / orders)
    return x, series, np.maximum.accumulate(np.minimum(single[1:-1], single[2:]))


def _excess(shift: np.ndarray, dof: float, probability: float) -> np.ndarray:
    """CDF(quantile + shift) − probability. Near the quantile a series is far cheaper than the CDF."""
    x, series, reach = _expansion(dof, probability)
    farthest = max(shift.max(), -shift.min())
    order = min(int(np.searchsorted(reach, farthest)), len(reach) - 1)
    near = shift if farthest <= reach[-1] else shift.clip(-reach[-1], reach[-1])
    value = near * series[order]
    for coefficient in series[:order][::-1]:
        value += coefficient
        value *= near
    if near is not shift:
        far = near != shift
        value[far] = stdtr(dof, x + shift[far]) - probability
    return value


def mixture_quantile(
    weights: np.ndarray, loc: np.ndarray, scale: np.ndarray, dof: float, probability: float
) -> np.ndarray:
    """One quantile of each of N mixtures, to 1e-9 of a scale. `loc` and `scale` are (K, N).

    Halley's method, kept inside the bracket that the components' own quantiles give.
    """
    base, series, _ = _expansion(dof, probability)
    own = scale * base
    own += loc
    if len(weights) == 1 or not own.size:
        return own[0]
    sharp = 1 / scale
    slope = weights @ sharp
    x = weights @ (own * sharp) / slope
    shift = x - own
    shift *= sharp
    if max(shift.max(), -shift.min()) < 1e-3:
        return x - series[1] / series[0] * (weights @ (shift * shift)) / slope

    result, active = np.empty_like(x), np.arange(len(x))
    low, high = own.min(axis=0), own.max(axis=0)
    for _ in range(200):
        excess = weights @ _excess(shift, dof, probability)
        shift += base
        squares = shift * shift
        density = np.exp(log_density(squares, dof))
        density *= sharp
        first = weights @ density + 1e-300
        density *= sharp
        local_scale = first / (weights @ density + 1e-300)
        density *= shift if math.isinf(dof) else shift * (dof + 1) / (dof + squares)
        with np.errstate(over="ignore", invalid="ignore"):
            newton = excess / first
            step = newton / (1 + newton * (weights @ density) / (2 * first)).clip(0.5, 2)
        low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
        settled = np.abs(step) <= 5e-4 * local_scale
        x = x - step
        stray = ~(settled | ((low < x) & (x < high)))
        x[stray] = (low[stray] + high[stray]) / 2
        result[active] = x
        (going,) = np.nonzero(~settled & (high - low > 1e-14 * np.abs(x)))
        if not len(going):
            break
        active, x, low, high = active[going], x[going], low[going], high[going]
        own, sharp = own[:, going], sharp[:, going]
        shift = (x - own) * sharp
    return result
