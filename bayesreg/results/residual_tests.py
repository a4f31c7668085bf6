"""Tests on quantile residuals z, which are about independent and standard normal under the model.

Each gives a p-value, and a size by which to judge whether the departure matters.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.design.columns import is_numeric
from bayesreg.results import inputs
from bayesreg.results.uses import coded_levels

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

# The level of each check. Together they raise a false alarm in under 5% of fits.
LEVEL = 0.005
_BINS, _RUN, _MOST_COLUMNS = 5, 5, 30


class Residuals:
    """A fit's held-out rows, or short runs of them, with what they are tested against.

    df_share: 1 − mean leverage. A sum of the z has at most 1/df_share times the variance that
        independence gives.
    columns: the model's inputs as floats, or categories as integer codes.
    predictions: the fitted or the left-out means, if either is nearly free of the rows' own noise.
    """

    def __init__(self, fit: Fit) -> None:
        rows = fit.held_out
        # Enough to see any departure that matters, and few enough to cost less than the fit.
        if len(rows.y) > (most := min(max(len(rows.y) // 20, 2000), 5000)):
            starts = inputs.some_rows(len(rows.y) // _RUN, most // _RUN) * _RUN
            rows = rows[(starts[:, None] + np.arange(_RUN)).ravel()]
        self.fit, self.rows = fit, rows
        self.design, self.family = fit.design.sample, fit.posterior.family
        self.df_share = max(1 - float(np.nan_to_num(rows.leverage).mean()), 0.05)
        self.binary = self.design.response.trials is None and bool(np.isin(rows.y, (0, 1)).all())
        self.columns, self.predictions = self._columns(), self._predictions()

    def _columns(self) -> dict[str, np.ndarray]:
        """Of many, those in smooths and those most correlated with the predictions."""
        design, positions, found = self.design, self.rows.positions, {}
        if len(names := inputs.input_names(design)) > _MOST_COLUMNS:
            centred = self.rows.fitted - self.rows.fitted.mean()
            strengths = design.scaling.transposed_product(design.basis[positions], centred[:, None])
            order = np.argsort(-np.abs(strengths[:, 0]))[:_MOST_COLUMNS]
            first = [name for term in design.smooths for name in term.columns]
            first += [design.features[j] for j in order if design.features[j] in names]
            names = [*dict.fromkeys([*first, *names])][:_MOST_COLUMNS]
        for name in names:
            values, coded = inputs.column_at(design, name), coded_levels(design, name)
            if is_numeric(values.dtype) and not coded:
                found[name] = values.to_numpy(float)[positions]
            elif values.dtype.kind in "mM" and not coded:
                days = (values - values.min()) / pd.Timedelta(days=1)
                found[name] = days.to_numpy(float)[positions]
            else:
                found[name] = pd.factorize(values.iloc[positions])[0]
        return found

    def _predictions(self) -> np.ndarray | None:
        design, rows = self.design, self.rows
        unit = design.rows.variances[rows.positions] if design.response.trials else 1
        for mean in (rows.fitted * unit, rows.mean * unit):
            if np.ptp(mean) <= 1e-9 * np.abs(mean).max():
                return None
            if len(mean) * correlation(mean, rows.z) ** 4 < 0.3:
                return np.round((mean - mean.min()) / np.ptp(mean), 9)
        return None

    def unused_categories(self) -> dict[str, tuple[float, float]]:
        """`anova` by each column outside the model that may name groups of rows."""
        whole, table, found = self.design.whole_table, self.design.table, {}
        if whole is None or table is None:
            return {}
        unused = ~whole.columns.isin(table.columns) & ~whole.columns.duplicated(keep=False)
        labels = [k for k in np.flatnonzero(unused) if whole.dtypes.iloc[k].kind != "f"]
        for k in labels[:_MOST_COLUMNS]:
            values, z = whole.iloc[self.design.positions[self.rows.positions], k], self.rows.z
            if values.isna().any() or not pd.api.types.is_hashable(values.iloc[0]):
                continue
            codes, levels = pd.factorize(values.astype(str) if values.dtype == object else values)
            if 5 <= len(levels) <= 0.75 * len(codes):
                if is_numeric(values.dtype):
                    # A smooth trend in a whole number is a measurement's, and not a label's.
                    basis = _spline_basis(values.to_numpy(float))[:, : 2 + len(levels) // 10]
                    z = z - basis @ (z @ basis)
                found[str(values.name)] = anova(z, codes, self.df_share)
        return found


def anova(values: np.ndarray, codes: np.ndarray, df_share: float = 1.0) -> tuple[float, float]:
    """The p-value of equal means, and the intraclass correlation. `df_share` multiplies F."""
    sizes = np.bincount(codes)
    values, n, k = values - values.mean(), len(values), np.count_nonzero(sizes)
    between = np.sum(np.bincount(codes, values) ** 2 / np.maximum(sizes, 1))
    if not 1 < k < n:
        return 1.0, 0.0
    ratio = between / (k - 1) / max((values @ values - between) / (n - k), 1e-300)
    size = (n - sizes @ sizes / n) / (k - 1)
    return float(special.fdtrc(k - 1, n - k, ratio * df_share)), (ratio - 1) / (ratio - 1 + size)


class Spread(NamedTuple):
    """`ratio` is that of z's root mean squares in the `widest` bin and in the narrowest."""

    p_value: float
    ratio: float
    widest: np.ndarray


def _bins(x: np.ndarray) -> np.ndarray:
    """Codes of the fifths of x. Equal values share one, and a few distinct values get one each."""
    ordered = np.sort(x)
    if len(distinct := ordered[np.append(True, np.diff(ordered) > 0)]) <= _BINS:
        return np.searchsorted(distinct, x)
    edges = np.unique(ordered[np.arange(1, _BINS) * len(x) // _BINS])
    return np.searchsorted(edges[edges > ordered[0]], x, side="right")


def spread(z: np.ndarray, x: np.ndarray) -> Spread:
    """Levene's test among integer codes, or among bins of floats joined to a test of a trend."""
    ordered = x.dtype.kind == "f"
    codes = _bins(x) if ordered else x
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


def _spline_basis(x: np.ndarray) -> np.ndarray:
    """Orthonormal columns: a constant, x, and then kinks at some quantiles of x."""
    ordered = np.sort(x)
    count = 2 if len(x) < 50 else 4 if len(x) < 300 else 7
    knots = np.unique(ordered[np.arange(1, count + 1) * len(x) // (count + 1)])
    knots = knots[(ordered[0] < knots) & (knots < ordered[-1])]
    columns = np.vstack([np.ones(len(x)), x - x.mean(), np.maximum(x - knots[:, None], 0)])
    return np.linalg.qr(columns.T)[0]


def bend(z: np.ndarray, x: np.ndarray, df_share: float) -> tuple[float, float]:
    """A test of a curve in x beyond the line, and its R².

    It takes the lesser of the classical and the HC3 statistic. The first fails under unequal
    variance, and the second where a kink rests on a few rows.
    """
    basis = _spline_basis(x)
    coordinates, (n, k) = z @ basis, basis.shape
    left, score = z - basis @ coordinates, coordinates[2:]
    if not len(score) or not left.any():
        return 1.0, 0.0
    terms = basis[:, 2:] * (left / (1 - np.einsum("ij,ij->i", basis, basis)).clip(0.1))[:, None]
    explained, variance = score @ score, left @ left / (n - k)
    robust = score @ np.linalg.solve(terms.T @ terms + 1e-9 * variance * np.eye(k - 2), score)
    ratio = df_share * min(robust, explained / variance) / (k - 2)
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


def whitened(posterior: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The shrunk columns' positions, and they and the response over the root of its covariance.

    That is the covariance under the prior, in the r directions that the columns span.
    """
    if (exact := posterior.exact) is not None:
        spectrum, design = exact.model.spectrum, exact.design
        if design.p * spectrum.r > 5e7:
            return None
        sd = np.sqrt(spectrum.s**2 + min(exact.closed_form.penalty, 1e200))
        columns = exact.decomposition.V.T * (spectrum.s / sd)[:, None]
        return np.arange(design.p), columns, spectrum.z / sd
    predictor = posterior.model.mean
    if predictor.n_dense > 2000:
        return None
    best, own = posterior.approximation, predictor.places[predictor.plain]
    sd = predictor.plain.sd(best.values).item()
    covariance = best.posteriors[0].covariance(np.arange(own.start, own.stop))[:, own]
    left, axes = np.linalg.eigh(covariance / sd**2)
    root, axes = np.sqrt(1 - left[left < 1 - 1e-9]), axes[:, left < 1 - 1e-9]
    return predictor.shrunk, (axes * root).T, best.mean[0, own] @ axes / root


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
        if p_value < max(found[0], LEVEL):
            found = min(p_value, found[0]), 1 - target @ target / total, picks.copy()
    return found
