"""Tests on quantile residuals z, which are about independent and standard normal under the model.

Each gives a p-value, and a size by which to judge whether the departure matters.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

_BINS = 5


def bins_of(x: np.ndarray) -> np.ndarray:
    """Codes of the fifths of x. Equal values share one, and a few distinct values get one each."""
    ordered = np.sort(x)
    if len(distinct := ordered[np.append(True, np.diff(ordered) > 0)]) <= _BINS:
        return np.searchsorted(distinct, x)
    edges = np.unique(ordered[np.arange(1, _BINS) * len(x) // _BINS])
    return np.searchsorted(edges[edges > ordered[0]], x, side="right")


def anova(values: np.ndarray, codes: np.ndarray, slack: float = 1.0) -> tuple[float, float]:
    """The p-value of equal means, and the intraclass correlation. `slack` multiplies F."""
    sizes = np.bincount(codes)
    values, n, k = values - values.mean(), len(values), np.count_nonzero(sizes)
    between = np.sum(np.bincount(codes, values) ** 2 / np.maximum(sizes, 1))
    if not 1 < k < n:
        return 1.0, 0.0
    ratio = between / (k - 1) / max((values @ values - between) / (n - k), 1e-300)
    size = (n - sizes @ sizes / n) / (k - 1)
    return float(special.fdtrc(k - 1, n - k, ratio * slack)), (ratio - 1) / (ratio - 1 + size)


@dataclass(frozen=True)
class Spread:
    """`ratio` is that of z's root mean squares in the `widest` bin and in the narrowest."""

    p_value: float
    ratio: float
    widest: np.ndarray


def spread(z: np.ndarray, codes: np.ndarray, *, ordered: bool) -> Spread:
    """Levene's test among bins, joined to a test of a trend if they are ordered."""
    sizes, size = np.bincount(codes), np.abs(z).clip(max=3 * np.abs(z).mean())
    p_value = anova(size, codes)[0]
    if ordered and np.count_nonzero(sizes) > 2 and np.ptp(size):
        trend = correlation(size, codes) * math.sqrt(len(z))
        p_value = 2 * min(p_value, 2 * special.ndtr(-abs(trend)))
    large = sizes >= min(max(5, len(z) // 100), int(sizes.max()))
    squares = np.where(large, np.bincount(codes, z * z) / np.maximum(sizes, 1), np.nan)
    ratio = math.sqrt(np.nanmax(squares) / max(np.nanmin(squares), 1e-12))
    return Spread(p_value, ratio, codes == np.nanargmax(squares))


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    a, b = a - a.mean(), b - b.mean()
    return float(a @ b / (math.sqrt((a @ a) * (b @ b)) or 1))


def spline_basis(x: np.ndarray) -> np.ndarray:
    """Orthonormal columns: a constant, x, and then kinks at some quantiles of x."""
    ordered = np.sort(x)
    count = 2 if len(x) < 50 else 4 if len(x) < 300 else 7
    knots = np.unique(ordered[np.arange(1, count + 1) * len(x) // (count + 1)])
    knots = knots[(ordered[0] < knots) & (knots < ordered[-1])]
    columns = np.vstack([np.ones(len(x)), x - x.mean(), np.maximum(x - knots[:, None], 0)])
    return np.linalg.qr(columns.T)[0]


def bend(z: np.ndarray, x: np.ndarray, slack: float) -> tuple[float, float]:
    """A test of a curve in x beyond the line, and its R².

    It takes the lesser of the classical and the HC3 statistic. The first fails under unequal
    variance, and the second where a kink rests on a few rows.
    """
    basis = spline_basis(x)
    coordinates, (n, k) = z @ basis, basis.shape
    left, score = z - basis @ coordinates, coordinates[2:]
    if not len(score) or not left.any():
        return 1.0, 0.0
    terms = basis[:, 2:] * (left / (1 - np.einsum("ij,ij->i", basis, basis)).clip(0.1))[:, None]
    explained, variance = score @ score, left @ left / (n - k)
    robust = score @ np.linalg.solve(terms.T @ terms + 1e-9 * variance * np.eye(k - 2), score)
    ratio = slack * min(robust, explained / variance) / (k - 2)
    return float(special.fdtrc(k - 2, n - k, ratio)), float(explained / (explained + left @ left))


def l_moments(z: np.ndarray) -> tuple[float, float, float, float]:
    """L-skewness and its p-value, and L-kurtosis and the p-value of its excess over the normal's.

    The null variances are first-order, with terms in 1/n² that simulation gives.
    """
    n, z = len(z), np.sort(z)
    weights, b = np.ones(n), []
    for k in range(4):
        b.append(weights @ z / n)
        weights = weights * (np.arange(n) - k) / (n - 1 - k)
    scale = (2 * b[1] - b[0]) or 1
    skewness = (6 * b[2] - 6 * b[1] + b[0]) / scale
    kurtosis = (20 * b[3] - 30 * b[2] + 12 * b[1] - b[0]) / scale
    lean = abs(skewness) / math.sqrt(0.1866 / n + 0.8 / n**2)
    weight = (kurtosis - 0.1226) / math.sqrt(0.0883 / n + 0.9 / n**2)
    return skewness, 2 * special.ndtr(-lean), kurtosis, special.stdtr(n, -weight)


def few_large(columns: np.ndarray, target: np.ndarray) -> tuple[float, float, list[int]]:
    """Forward selection among `columns` (r, p) for a target that is white noise under the prior.

    It gives Bonferroni's p-value, the share of the target that is explained, and the columns.
    """
    (r, p), total = columns.shape, target @ target
    lengths = np.einsum("ij,ij->j", columns, columns)
    left, most, basis = lengths.copy(), min(10, r // 4), np.zeros((r, 0))
    picks, found = list[int](), (1.0, 0.0, list[int]())
    for k in range(most):
        gains = (target @ columns) ** 2 / np.where(left > 1e-6 * lengths.max(), left, np.inf)
        picks.append(j := int(gains.argmax()))
        if not gains[j] > 1e-12 * total:
            break
        share = min(gains[j] / (target @ target), 1)
        p_value = special.betaincc(0.5, (r - k - 1) / 2, share) * (p - k)
        unit = (columns[:, j] - basis @ (columns[:, j] @ basis)) / math.sqrt(left[j])
        target, basis = target - unit * (unit @ target), np.column_stack([basis, unit])
        left -= (unit @ columns) ** 2
        # The first step gets half of the level, and the others share the rest.
        p_value *= 2 * (most - 1) if k else 2
        if p_value < max(found[0], 0.005):
            found = min(p_value, found[0]), 1 - target @ target / total, picks.copy()
    return found
