"""Predictions and test scores on a user's new rows, from any posterior."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.response import Response
from bayesreg.design.rows import Rows
from bayesreg.errors import InputError
from bayesreg.posterior import PREDICTION_COLUMNS, Posterior, sum_error

ORIGINAL_COLUMNS = ("median", "median_lower", "median_upper", "lower", "upper", "mean")


def checked_prob(prob: float) -> float:
    if not isinstance(prob, float | np.floating) or not 0 < prob < 1:
        raise InputError(
            f"prob={prob!r}: give an interval's probability between 0 and 1, like 0.95."
        )
    return float(prob)


def by_row(
    chunks: Iterable[Rows], columns: Sequence[Any], compute: Callable[[Rows], Sequence[np.ndarray]]
) -> pd.DataFrame:
    """A table with a row for each row given, and NaN in those that have a gap."""
    parts, indexes = [], []
    for rows in chunks:
        part: Any = compute(rows) if rows.basis.shape[0] else np.empty((len(columns), 0))
        if rows.basis.shape[0] < len(rows.index):
            part, values = np.full((len(columns), len(rows.index)), np.nan), part
            part[:, rows.complete] = values
        parts.append(part)
        indexes.append(rows.index)
    table = np.empty((len(columns), sum(map(len, indexes))))
    for column, *pieces in zip(table, *parts, strict=True):
        np.concatenate(pieces, out=column)
    return pd.DataFrame(table.T, indexes[0].append(indexes[1:]), list(columns), copy=False)


def predictions(posterior: Posterior, chunks: Iterable[Rows], prob: float) -> pd.DataFrame:
    def compute(rows: Rows) -> list[np.ndarray]:
        values = posterior.predict(rows, prob)
        return [values[name] for name in PREDICTION_COLUMNS]

    return by_row(chunks, PREDICTION_COLUMNS, compute)


def original_predictions(
    posterior: Posterior, response: Response, chunks: Iterable[Rows], prob: float
) -> pd.DataFrame:
    """Quantiles survive a monotone transform. For the mean, see `_original_mean`."""
    low, high = ("lower", "upper") if response.increasing else ("upper", "lower")

    def compute(rows: Rows) -> list[np.ndarray]:
        values = posterior.predict(rows, prob)
        ends = [values[name] for name in (f"mean_{low}", f"mean_{high}", low, high)]
        quantiles = [response.inverse(v) for v in (_median(posterior, rows), *ends)]
        return [*quantiles, _original_mean(posterior, response, values)]

    return by_row(chunks, ORIGINAL_COLUMNS, compute)


def _original_mean(
    posterior: Posterior, response: Response, values: dict[str, np.ndarray]
) -> np.ndarray:
    """With the predictive taken as normal, since its t tails make every mean of exp(·) infinite.

    It is NaN where that will not do: for other noise, unless two moments settle the matter.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    gaussian = posterior.family is not None and posterior.family.quadratic
    if not gaussian and response.transform not in ("identity", "affine", "sqrt"):
        return np.full(len(values["mean"]), np.nan)
    with np.errstate(invalid="ignore"):
        points = (values["mean"] + x * values["sd"] for x in nodes)
        mean = sum(w * response.inverse(v) for w, v in zip(weights, points, strict=True))
    return np.where(np.isfinite(mean), mean / weights.sum(), np.nan)


def _median(posterior: Posterior, rows: Rows) -> np.ndarray:
    return posterior.predict(rows, 0.0)["lower"]


def row_scores(
    posterior: Posterior, response: Response | None, chunks: Iterable[Rows], prob: float
) -> pd.DataFrame:
    """Each labelled row's log density, error and coverage: given `response`, on its own scale."""

    def compute(rows: Rows) -> list[np.ndarray]:
        assert rows.y is not None
        values, density = posterior.predict(rows, prob), posterior.log_predictive(rows)
        covered = (values["lower"] <= rows.y) & (rows.y <= values["upper"])
        if response is None:
            return [density, rows.y - values["mean"], covered]
        original = response.inverse(rows.y)
        error = original - response.inverse(_median(posterior, rows))
        return [density + response.log_jacobian(original), error, covered]

    return by_row(chunks, ("log_density", "error", "covered"), compute)


def total_scores(scores: pd.DataFrame) -> pd.Series:
    density, error, covered = scores.dropna(how="all").to_numpy().T
    if not len(density):
        raise InputError("No row of the test table is complete, so there is nothing to score.")
    totals = {
        "n": len(density),
        "elpd": density.sum(),
        "se": sum_error(density),
        "mean_log_density": density.mean(),
        "mse": np.mean(error**2),
        "rmse": np.sqrt(np.mean(error**2)),
        "mae": np.abs(error).mean(),
        "coverage": covered.mean(),
    }
    return pd.Series(totals, name="score")
