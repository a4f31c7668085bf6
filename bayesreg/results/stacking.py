"""Stacking: the mixture of models that predicts left-out rows best, and its predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesreg.design.columns import Columns
from bayesreg.design.rows import Rows
from bayesreg.engines.responses import count_quantile
from bayesreg.results.fit import Fit
from bayesreg.results.prediction import predictions


def stacking_weights(log_densities: np.ndarray) -> np.ndarray:
    """The w ≥ 0 with Σw = 1 that maximises Σᵢ log Σₖ wₖ·exp(log_densities[i, k]).

    The maximum of mean log(Pw) − Σw has Σw = 1 unasked, which leaves only w ≥ 0: Newton's method
    on a vanishing barrier keeps to that, and gives equal models equal weights.
    """
    # Scaling a row moves no weight, and keeps a row that every model misses from underflowing.
    P = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    n, k = P.shape
    w = np.full(k, 1 / k)
    for barrier in np.logspace(-1, -13, 13):
        for _ in range(100):
            shares = P * w
            shares /= (P @ w)[:, None]
            curvature = shares.T @ shares / n + barrier * np.eye(k)
            step = np.linalg.solve(curvature, shares.mean(axis=0) - w + barrier)
            w *= 1 + step / max(1, -step.min() / 0.9)
            if np.abs(step).max() < 0.05:
                break
    w[w < 1e-7 / n] = 0
    return w / w.sum()


@dataclass(frozen=True)
class Predictive:
    """One fit's predictive distribution at the new rows, on the original scale if `undo`."""

    fit: Fit
    chunks: list[Rows]
    undo: bool

    def summary(self, prob: float) -> pd.DataFrame:
        """The table of `Fit.predict`, with the median."""
        table = predictions(self.fit.posterior, self.chunks, prob)
        table["median"] = predictions(self.fit.posterior, self.chunks, 0.0)["lower"].to_numpy()
        if self.undo:
            quantiles = ["lower", "median", "upper"]
            table[quantiles] = np.sort(self.fit.design.response.inverse(table[quantiles]), axis=1)
        return table

    def cdf(self, values: np.ndarray) -> np.ndarray:
        if not self.undo:
            return self._modelled_cdf(values)
        response = self.fit.design.response
        low, high = np.sort(response.inverse([-np.inf, np.inf]))
        inside = (low < values) & (values < high)
        column = {response.column: np.where(inside, values, response.original[0])}
        below = self._modelled_cdf(response.encode(Columns(pd.DataFrame(column))))
        return np.where(inside, below if response.increasing else 1 - below, values >= high)

    def _modelled_cdf(self, values: np.ndarray) -> np.ndarray:
        result, start = np.zeros(len(values)), 0
        for rows in self.chunks:
            at, start = start + np.flatnonzero(rows.complete), start + len(rows.index)
            if len(at):
                result[at] = self.fit.posterior.predictive_cdf(rows, values[at])
        return result


def mixture_predictions(
    parts: Sequence[Predictive], shares: np.ndarray, prob: float
) -> pd.DataFrame:
    """Quantiles of the mixture of the parts; moments too, if they are on the modelled scale."""
    tables = [part.summary(prob) for part in parts]
    own = {name: np.array([table[name] for table in tables]) for name in tables[0]}

    def cdf(values: np.ndarray) -> np.ndarray:
        return shares @ np.array([part.cdf(np.nan_to_num(values)) for part in parts])

    columns = {}
    if not parts[0].undo:
        columns["mean"] = mean = shares @ own["mean"]
        columns["sd"] = np.sqrt(shares @ (own["sd"] ** 2 + (own["mean"] - mean) ** 2))
    for name, p in ("median", 0.5), ("lower", (1 - prob) / 2), ("upper", (1 + prob) / 2):
        # A mixture's quantile lies between the least and the greatest of its parts' quantiles.
        low, high = own[name].min(axis=0), own[name].max(axis=0)
        if parts[0].fit.posterior.discrete:
            columns[name] = count_quantile(cdf, p, low - 1, high)
        else:
            columns[name] = _quantile(cdf, p, low, high) if (low < high).any() else low
    return pd.DataFrame(columns, tables[0].index)


def _quantile(
    cdf: Callable[[np.ndarray], np.ndarray], p: float, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Solved on the normal scale, where a predictive CDF is nearly a straight line."""
    from scipy.optimize.elementwise import find_root

    ends = np.array([low, high])
    reach = 1e12 * np.abs(ends[np.isfinite(ends)]).max()
    ends = np.nan_to_num(ends, posinf=reach, neginf=-reach)
    trial = ends[0].copy()

    def excess(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        trial[rows.astype(int)] = values
        return ndtri(cdf(trial)[rows.astype(int)].clip(1e-16, 1 - 1e-16)) - ndtri(p)

    found = find_root(excess, tuple(ends), args=(np.arange(len(low)),), tolerances={"fatol": 1e-8})
    at_an_end = np.where(found.f_bracket[0] >= 0, low, high)
    return np.where(found.success & (low < high), found.x, at_an_end)
