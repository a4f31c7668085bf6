"""The user's own columns at a fit's rows, whether they came by a formula or as arrays."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import Columns, is_numeric, pick, quoted, show, suggestion
from bayesreg.design.design import Design
from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.evaluation import OF_DATES, as_dates, lower
from bayesreg.design.formulas import columns_in
from bayesreg.design.ranges import warn_of_extrapolation
from bayesreg.design.rows import Rows
from bayesreg.design.samples import require_same_order
from bayesreg.errors import InputError
from bayesreg.results.uses import coded_levels, functions_of


def rows_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """The positions of the rows with code 0, of those with code 1, and so on."""
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def some_rows(count: int, most: int = 2000) -> np.ndarray:
    """All the positions, or the same random ones every time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def input_names(design: Design, *, groups: bool = False) -> list[str]:
    """The columns that the model reads."""
    formula = isinstance(design.encoder, FormulaEncoder)
    return design.inputs(groups=groups) if formula else [*design.features]


def checked_input(design: Design, name: Any) -> str:
    """The name of a column that the model reads, outside its group terms. It may be a position."""
    names = input_names(design)
    if isinstance(name, int) and design.formula is None and 0 <= name < len(names):
        return names[name]
    if isinstance(name, str) and name in names:
        return name
    if isinstance(name, str) and name in input_names(design, groups=True):
        raise InputError(f"{show(name)} is only in a group term. Use group_effects for that.")
    offsets = [design.sources.offset, *columns_in([design.sources.offset_terms])]
    if isinstance(name, str) and name in offsets:
        raise InputError(f"{show(name)} is only in the offset, which is fixed. Use predict.")
    hint = suggestion(str(name), names, "columns")
    raise InputError(f"The model reads no column {show(name)}. {hint}")


def input_table(design: Design, rows: np.ndarray) -> pd.DataFrame:
    """The columns in use at these rows."""
    if design.table is not None:
        table = design.table.iloc[rows]
        for name in [name for name, kind in table.dtypes.items() if not is_numeric(kind)]:
            table[name] = _as_read(design, table[name])
        return table
    values = design.basis[rows]
    values = values if isinstance(values, np.ndarray) else values.toarray()
    table = pd.DataFrame(values, design.index[rows], [*design.features])
    for name, origin in design.encoder.origins:
        table[name] += origin
    return table


def _as_read(design: Design, values: pd.Series) -> pd.Series:
    """As dates, or in lower case, if that is the only way in which the model reads the text."""
    if is_numeric(values.dtype) or values.dtype.kind == "m":
        return values
    functions = functions_of(design, str(values.name))
    if functions and functions <= {*OF_DATES}:
        # `days` reads the instant and the others the local clock, and one column must serve all.
        dates, *others = (as_dates(values, local=it) for it in {f != "days" for f in functions})
        if all(map(dates.equals, others)):
            return dates.set_axis(values.index).rename(values.name)
    return lower(values) if functions == {"lower"} else values


def column_at(design: Design, name: str) -> pd.Series:
    """Any column of the user's table, at the design's rows."""
    if design.table is None and name in design.features:
        values = design.basis[:, [design.features.index(name)]]
        values = values if isinstance(values, np.ndarray) else values.toarray()
        origin = dict(design.encoder.origins).get(name, 0.0)
        return pd.Series(values[:, 0] + origin, design.index, name=name)
    if design.table is not None and name in design.table:
        return _as_read(design, design.table[name])
    if design.whole_table is None:
        raise InputError(
            f"This fit keeps only the columns that its model reads, and {show(name)} is not among "
            f"{quoted(input_names(design, groups=True))}. Fit again from the table, or in Python "
            "give the column's values."
        )
    return pick(design.whole_table, [name])[name].iloc[design.positions]


def labels_at(design: Design, given: Any, option: str) -> pd.Series:
    """A column by name, or values for each row of the fit or of the table that it was made from."""
    if isinstance(given, str):
        values = column_at(design, given)
    elif np.ndim(given) != 1 or design.n != len(given) <= design.positions.max():
        raise InputError(f"{option}= takes one column's name, or a label for each row.")
    else:
        values = pd.Series(given, name=getattr(given, "name", None) or option)
        whole = len(values) > design.positions.max()
        values = values.iloc[design.positions] if whole else values
        if isinstance(given, pd.Series) and whole and len(design.dropped):
            require_same_order(values, design.index, option, design.dropped)
        elif isinstance(given, pd.Series):
            design.require_same_order(values, option)
    if missing := int(values.isna().sum()):
        raise InputError(
            f"{option}= needs a label in every row, and {show(values.name)} lacks {missing:,}. "
            "Fill them, or fit without those rows."
        )
    return values


def cluster_codes(design: Design, cluster: Any) -> np.ndarray | None:
    if cluster is None:
        return None
    codes = pd.factorize(labels_at(design, cluster, "cluster"))[0]
    if codes.max() < 2:
        raise InputError(f"cluster= needs 3 clusters or more, and has {codes.max() + 1}.")
    return codes


def clusters_named(cluster: Any) -> str:
    return f"clusters by {show(cluster)}" if isinstance(cluster, str) else "clusters"


def warn_if_far(design: Design, name: str, at: Any) -> None:
    """Of values of a column that the user asks about."""
    if (values := np.ravel(at)).dtype.kind in "iuf":
        warn_of_extrapolation(design.ranges, {name: (values.min(), values.max())})


def is_category(design: Design, values: pd.Series) -> bool:
    """Whether a column holds labels, or only two values."""
    if values.dtype.kind not in "fiumM" or coded_levels(design, str(values.name)):
        return True
    return bool(((values == values.min()) | (values == values.max())).all())


def levels_of(design: Design, values: pd.Series) -> pd.Series:
    """The distinct values, in the order of the model's levels if it has them."""
    distinct = values.drop_duplicates().sort_values(ignore_index=True)
    if levels := coded_levels(design, str(values.name)):
        rank = {str(level): k for k, level in enumerate(levels)}
        order = [rank.get(str(it).removesuffix(".0"), len(rank)) for it in distinct]
        return distinct.iloc[np.argsort(order, kind="stable")].reset_index(drop=True)
    return distinct


def encoded(design: Design, table: pd.DataFrame, like: Any, *, groups: bool = False) -> Rows:
    """The rows of `table`, with the weights and any given offset of the training rows `like`."""
    columns, sources = Columns(table), design.sources
    offset = None if design.offset is None else design.offset[like]
    if sources.offset_terms:
        before = sources.total_offset(None, Columns(input_table(design, like)))
        offset = sources.total_offset(offset - before, columns)  # type: ignore[operator]
    weights = None if design.weights is None or design.response.trials else design.weights[like]
    return replace(design.encode(columns, groups=groups), offset=offset, weights=weights)
