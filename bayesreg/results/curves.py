"""The response against one column, with the others held at typical values."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import is_numeric, pick, show
from bayesreg.design.design import Design
from bayesreg.design.expressions import quote
from bayesreg.design.formulas import columns_in
from bayesreg.errors import InputError
from bayesreg.results import inputs, prediction

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

_POINTS, _MOST_CURVES = 100, 50
# A number with more distinct values than this is taken at three quantiles, as `by`.
_FEW = 6


def curve(
    fit: "Fit", column: Any, by: Any, at: Any, prob: float, original_scale: bool
) -> pd.DataFrame:
    """See `Fit.curve`."""
    design = inputs.rows_at_hand(fit)
    column = inputs.checked_input(design, column)
    groups = isinstance(by, str) and by in {it for term in design.groups for it in term.columns}
    groups = groups and by not in inputs.input_names(design)
    grid = _grid(design, inputs.column_at(design, column), at).to_frame(column)
    if by is not None:
        by = by if groups else inputs.checked_input(design, by)
        if by == column:
            raise InputError(f"by={show(by)} is the curve's own column. Give another.")
        grid = grid.merge(_strata(design, by, groups).to_frame(by), how="cross")
        grid = grid.iloc[np.argsort(pd.factorize(grid[by])[0], kind="stable")]
        grid = grid.reset_index(drop=True)
    names = [*inputs.input_names(design, groups=groups), *columns_in([design.sources.offset_terms])]
    sample = inputs.input_table(design, inputs.some_rows(design.n, 20_000_000 // len(names)))
    held = _typical(pick(sample, [name for name in names if name not in grid]))
    table = pd.concat([grid, held.iloc[np.zeros(len(grid), int)].set_axis(grid.index)], axis=1)
    # One row lends its weight or its offset, which is the median.
    lent = design.offset if design.offset is not None else design.rows.variances
    like = np.full(len(grid), np.argpartition(lent, design.n // 2)[design.n // 2])
    rows = [inputs.encoded(design, table, like, groups=groups)]
    if original_scale:
        found = prediction.original_predictions(fit.posterior, design.response, rows, prob)
    else:
        found = prediction.predictions(fit.posterior, rows, prob)
    own = grid.rename(columns={name: f"{name} (column)" for name in found})
    result = pd.concat([own, found], axis=1)
    result.attrs = {"held": held.iloc[0].to_dict()}
    return result


def _grid(design: Design, values: pd.Series, at: Any) -> pd.Series:
    if at is not None:
        if np.ndim(at) > 1 or not np.size(at) or pd.isna(np.ravel(at)).any():
            raise InputError(f"at= takes a list of values of {show(values.name)}.")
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
    """One row, with each number's lower median and each category's commonest label."""
    numbers = [name for name, kind in table.dtypes.items() if kind.kind in "fiu"]
    medians = np.quantile(table[numbers].to_numpy(float), [0.5], axis=0, method="lower")
    others = {name: table[name].mode().iloc[:1] for name in table.columns.difference(numbers)}
    return pd.DataFrame(medians, columns=numbers).assign(**others)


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
