"""The training rows as they would lie about a curve, with the other terms at its values."""

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.families import Binomial
from bayesreg.results import inputs
from bayesreg.results.fit import Fit

_MOST_BINS, _FEWEST_IN_BIN = 30, 15


def partial_residuals(
    fit: Fit, curves: pd.DataFrame, column: str, by: str | None
) -> dict[Any, tuple[pd.DataFrame, Any, np.ndarray]]:
    """For each value of `by`: its part of `Fit.curve`'s table, and the x and y of some rows.

    y is the curve plus the row's residual, or under a log link times its ratio to the fit.
    Successes among trials are pooled over neighbouring rows. For a category, x is a position.
    """
    design, family, rows = inputs.rows_at_hand(fit), fit.posterior.family, fit.held_out
    shares = isinstance(family, Binomial)
    rows = rows if shares else rows[inputs.some_rows(len(rows.y))]
    values = inputs.column_at(design, column)
    levels, values = inputs.is_category(design, values), values.iloc[rows.positions]
    trials = 1 / design.rows.variances[rows.positions]
    strata, found = np.zeros(len(rows.y), int), dict[Any, Any]()
    parts = {None: curves}
    if by is not None:
        parts = dict(iter(curves.groupby(curves.columns[1], sort=False, observed=True)))
        strata = _nearest(inputs.column_at(design, by).iloc[rows.positions], pd.Index([*parts]))
    for k, (name, curve) in enumerate(parts.items()):
        own, grid = strata == k, pd.Index(curve.iloc[:, 0])
        x, y, fitted, count = values[own], rows.y[own], rows.fitted[own], trials[own]
        if levels:
            x = _nearest(x, grid)
            mean = curve["mean"].to_numpy()[x]
        else:
            mean = np.interp(_numbers(x), _numbers(grid), curve["mean"])
        if shares:
            found[name] = curve, *_pooled(np.asarray(x), mean + (y - fitted) / count, count, levels)
            continue
        if curves.attrs["held"] or design.groups or design.offset is not None:
            y = mean * y / fitted if family and family.ratio else mean + y - fitted
        found[name] = curve, x, y
    return found


def _numbers(values: Any) -> np.ndarray:
    return pd.to_numeric(pd.Index(values)).to_numpy(float)


def _nearest(values: pd.Series, among: pd.Index) -> np.ndarray:
    """Each value's position, or that of the nearest number if some are absent."""
    positions = among.get_indexer(values)
    if (positions >= 0).all():
        return positions
    return np.abs(_numbers(values)[:, None] - _numbers(among)).argmin(axis=1)


def _pooled(x: np.ndarray, y: np.ndarray, trials: np.ndarray, levels: bool) -> tuple[Any, Any]:
    """The median x and the mean y of each level, or of each bin of about as many rows."""
    count = np.clip(trials.sum() // _FEWEST_IN_BIN, 1, _MOST_BINS)
    table = pd.DataFrame({"x": x, "successes": y * trials, "trials": trials})
    bins = table.groupby(x if levels else np.ceil(table["x"].rank(pct=True) * count))
    middle = bins["x"].first() if levels else bins["x"].median()
    return middle.to_numpy(), (bins["successes"].sum() / bins["trials"].sum()).to_numpy()
