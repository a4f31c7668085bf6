"""The response against one column with the others at typical values, and the rows about it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import is_numeric, pick, show
from bayesreg.design.design import Design
from bayesreg.design.expressions import quote
from bayesreg.design.formulas import columns_in
from bayesreg.errors import InputError
from bayesreg.families import Binomial
from bayesreg.results import inputs
from bayesreg.results.prediction import checked_prob, predictions

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

_POINTS, _MOST_CURVES = 100, 50
# A number with more distinct values than this is taken at three quantiles, as `by`.
_FEW = 6
_MOST_BINS, _FEWEST_IN_BIN = 30, 15


def curve(
    fit: Fit,
    column: str | int,
    *,
    by: str | None = None,
    at: Any = None,
    prob: float = 0.95,
    original_scale: bool = False,
) -> pd.DataFrame:
    """Values of a column, any `by`, and what `predict` gives there for the population.

    Other columns are at their medians or commonest labels, which are in `attrs["held"]`.
    at: the values. By default they are the levels, or 100 points across the range.
    """
    design, prob = fit.design.sample, checked_prob(prob)
    column = inputs.checked_input(design, column)
    groups = isinstance(by, str) and by in {it for term in design.groups for it in term.columns}
    groups = groups and by not in inputs.input_names(design)
    grid = _grid(design, inputs.column_at(design, column), at).to_frame(column)
    if by is not None:
        by = by if groups else inputs.checked_input(design, by)
        if by == column:
            raise InputError(f"by={show(by)} is the curve's own column. Give another.")
        grid = _strata(design, by, groups).to_frame(by).merge(grid, how="cross")[[column, by]]
    names = [*inputs.input_names(design, groups=groups), *columns_in([design.sources.offset_terms])]
    sample = inputs.input_table(design, inputs.some_rows(design.n, 20_000_000 // len(names)))
    held = _typical(pick(sample, [name for name in names if name not in grid]))
    table = pd.concat([grid, held.iloc[np.zeros(len(grid), int)].set_axis(grid.index)], axis=1)
    # One row lends its weight or its offset, which is the median.
    lent = design.offset if design.offset is not None else design.rows.variances
    like = np.full(len(grid), np.argpartition(lent, design.n // 2)[design.n // 2])
    rows = inputs.encoded(design, table, like, groups=groups)
    found = predictions(fit.posterior, [rows], prob, design.response if original_scale else None)
    own = grid.rename(columns={name: f"{name} (column)" for name in found})
    result = pd.concat([own, found], axis=1)
    result.attrs = {"held": held.iloc[0].to_dict()}
    if design.sources.offset_given and not design.sources.offset_terms:
        result.attrs["held"][design.sources.offset or "offset"] = float(lent[like[0]])
    return result


def _grid(design: Design, values: pd.Series, at: Any) -> pd.Series:
    if at is not None:
        if np.ndim(at) > 1 or not np.size(at) or pd.isna(np.ravel(at)).any():
            raise InputError(f"at= takes a list of values of {show(values.name)}.")
        inputs.warn_if_far(design, str(values.name), at)
        return pd.Series(at if np.ndim(at) else [at]).reset_index(drop=True)
    if inputs.is_category(design, values):
        return inputs.levels_of(design, values)
    if is_numeric(values.dtype):
        return pd.Series(np.linspace(values.min(), values.max(), _POINTS))
    return values.quantile(np.linspace(0, 1, _POINTS), "nearest").drop_duplicates(ignore_index=True)


def _strata(design: Design, by: str, labels: bool) -> pd.Series:
    values = inputs.column_at(design, by)
    if not (labels or inputs.is_category(design, values)) and values.nunique() > _FEW:
        return values.quantile([0.1, 0.5, 0.9], "nearest").drop_duplicates(ignore_index=True)
    if len(levels := inputs.levels_of(design, values)) > _MOST_CURVES:
        raise InputError(
            f"by={show(by)} would give {len(levels):,} curves; the limit is {_MOST_CURVES}. Use "
            "predict on the rows that you want."
        )
    return levels


def _typical(table: pd.DataFrame) -> pd.DataFrame:
    """One row, with each number's or date's lower median and each category's commonest label."""
    numbers = [name for name, kind in table.dtypes.items() if kind.kind in "fiu"]
    medians = np.quantile(table[numbers].to_numpy(float), [0.5], axis=0, method="lower")
    row = pd.DataFrame(medians, columns=numbers, index=[0])
    for name, values in table.drop(columns=numbers).items():
        typical = values.quantile([0.5], "lower") if values.dtype.kind in "mM" else values.mode()
        row[name] = typical.iloc[:1].reset_index(drop=True)
    return row


def curved_inputs(design: Design) -> dict[str, str | None]:
    """Each number that is in a smooth, a basis or the noise, or is the only input, and its `by`."""
    names, found = inputs.input_names(design), dict[str, str | None]()
    for term in design.smooths:
        first, *others = term.columns
        found.setdefault(first, others[-1] if others else None)
        if others and term.by is None:
            found.setdefault(others[0], first)
    bases = [name for name, at in design.terms.items() if at.stop - at.start > 1]
    wanted = [it for it in names if any(f"({quote(it)}," in term for term in bases)]
    wanted += design.noise.inputs(groups=False) if design.noise else []
    for name in names if len(names) == 1 else wanted:
        if not inputs.is_category(design, inputs.column_at(design, name)):
            found.setdefault(name, None)
    return found


def partial_residuals(
    fit: Fit, curves: pd.DataFrame, column: str, by: str | None
) -> Iterator[tuple[Any, pd.DataFrame, Any, np.ndarray]]:
    """Each value of `by`, its part of `curve`'s table, and the x and y of some rows.

    y is the curve plus the row's residual, or under a log link times its ratio to the fit.
    Successes among trials are pooled over neighbouring rows. For a category, x is a position.
    """
    design, family, rows = fit.design.sample, fit.posterior.family, fit.held_out
    binomial = isinstance(family, Binomial)
    rows = rows if binomial else rows[inputs.some_rows(len(rows.y))]
    values = inputs.column_at(design, column)
    category, values = inputs.is_category(design, values), values.iloc[rows.positions]
    strata, parts = np.zeros(len(rows.y), int), {None: curves}
    if by is not None:
        parts = dict(iter(curves.groupby(curves.columns[1], sort=False, observed=True)))
        strata = _nearest(inputs.column_at(design, by).iloc[rows.positions], pd.Index([*parts]))
    for k, (name, part) in enumerate(parts.items()):
        own, grid, mean = rows[strata == k], pd.Index(part.iloc[:, 0]), part["mean"].to_numpy()
        x, y = _nearest(values[strata == k], grid) if category else values[strata == k], own.y
        mean = mean[x] if category else np.interp(_numbers(x), _numbers(grid), mean)
        if binomial:
            trials = 1 / design.rows.variances[own.positions]
            x, y = _pooled(np.asarray(x), mean * trials + y - own.fitted, trials, category)
        elif curves.attrs["held"] or design.groups or design.offset is not None:
            y = mean * y / own.fitted if family and family.ratio else mean + y - own.fitted
        yield name, part, x, y


def _numbers(values: Any) -> np.ndarray:
    return pd.to_numeric(pd.Index(values)).to_numpy(float)


def _nearest(values: pd.Series, among: pd.Index) -> np.ndarray:
    """Each value's position, or that of the nearest number if some are absent."""
    positions = among.get_indexer(values)
    if (positions >= 0).all():
        return positions
    return np.abs(_numbers(values)[:, None] - _numbers(among)).argmin(axis=1)


def _pooled(x: np.ndarray, y: np.ndarray, trials: np.ndarray, category: bool) -> tuple[Any, Any]:
    """The median x and the share of successes y in each level, or in bins of equally many rows."""
    count = np.clip(trials.sum() // _FEWEST_IN_BIN, 1, _MOST_BINS)
    table = pd.DataFrame({"x": x, "y": y, "trials": trials})
    bins = table.groupby(x if category else np.ceil(table["x"].rank(pct=True) * count))
    middle = bins["x"].first() if category else bins["x"].median()
    return middle.to_numpy(), (bins["y"].sum() / bins["trials"].sum()).to_numpy()
