"""A user's table as named columns of numbers or labels, and the words for what is wrong in it."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.errors import InputError, listing, no_such_column

type Level = str | int | float | bool


def quoted(items: Iterable[Any], most: int = 5) -> str:
    return listing(map(show, items), most)


def show(value: Any) -> str:
    """A cell, label or name for a message: quoted if text, with control characters escaped."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    text = repr(value) if isinstance(value, str | tuple) else str(value)
    return text if len(text) <= 80 else text[:77] + "..."


def suggestion(name: str, known: Iterable[str], kind: str) -> str:
    """A sentence with the nearest of the `known` names, or else the first few."""
    folded = {other.casefold(): other for other in known}
    if near := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {show(folded[near[0]])}?"
    return f"The {kind} are {quoted(folded.values(), 12)}." if folded else f"There are no {kind}."


def is_frame(data: Any) -> bool:
    first = data[0] if isinstance(data, list) and data else data
    return isinstance(first, Mapping) or hasattr(data, "columns")


def as_table(data: Any) -> pd.DataFrame:
    """A pandas frame whose column names are text, from pandas, Polars, Arrow or dicts."""
    if isinstance(data, pd.DataFrame):
        table = data
    elif isinstance(data, Mapping):
        single_row = all(np.ndim(column) == 0 for column in data.values())
        try:
            table = pd.DataFrame([data] if single_row else dict(data))
        except ValueError as error:
            raise InputError(
                f"The dict is not a table: {error}. Give each column a list."
            ) from None
    elif is_frame(data) and isinstance(data, list):
        table = pd.DataFrame(data)
    elif is_frame(data) and hasattr(data, "to_pandas"):
        table = data.to_pandas()
    else:
        raise InputError(
            f"Expected a table with named columns, not a {type(data).__name__}. Pass a pandas or "
            "Polars DataFrame or a dict of columns; `read_table` reads a file, and `fit_stream` "
            "fits files and Dask collections in chunks."
        )
    if table.columns.nlevels > 1:
        raise InputError("The table has several rows of column names. Flatten them into one.")
    table = table if table.columns.inferred_type == "string" else table.rename(columns=str)
    odd = {dtype for dtype in set(table.dtypes) if not _has_take(dtype)}
    if not _has_take(table.index.dtype):
        table = table.set_axis(pd.Index(_usual(table.index), name=table.index.name))
    names = [name for name, dtype in table.dtypes.items() if dtype in odd] if odd else []
    return table.assign(**{name: _usual(table[name]) for name in names}) if names else table


def _has_take(dtype: Any) -> bool:
    """pandas cannot pick rows from big-endian numbers, or from Arrow's views of text."""
    if isinstance(dtype, np.dtype):
        return dtype.isnative
    return str(dtype) != "string_view[pyarrow]"


def _usual(values: Any) -> Any:
    if isinstance(values.dtype, np.dtype):
        return values.to_numpy().astype(values.dtype.newbyteorder())
    return pd.array(pa.array(values.array).cast(pa.large_string()), "str")


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "fiub"


def pick(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The named columns, in the table's order."""
    wanted, present = dict.fromkeys(names), table.columns.tolist()
    positions = [j for j, name in enumerate(present) if name in wanted]
    found = [present[j] for j in positions]
    if absent := wanted.keys() - found:
        raise no_such_column(next(name for name in wanted if name in absent), present)
    if len(found) > len(wanted):
        twice = pd.Index(found)[pd.Index(found).duplicated()].unique()
        raise InputError(f"More than one column is called {quoted(twice)}. Rename them.")
    return table.copy(deep=False) if len(found) == len(present) else table.take(positions, axis=1)


class Columns:
    """A table whose numeric columns are converted together: pandas is slow one at a time."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self.index = table.index
        names = table.columns.tolist()
        self._positions = [j for j, dtype in enumerate(table.dtypes.tolist()) if is_numeric(dtype)]
        self.numeric = {names[j]: k for k, j in enumerate(self._positions)}
        self.others = [name for name in names if name not in self.numeric]

    @cached_property
    def _values(self) -> np.ndarray:
        block = self.table.take(self._positions, axis=1) if self.others else self.table
        return block.to_numpy(dtype=float)

    def __getitem__(self, name: str) -> np.ndarray | pd.Series:
        return self._values[:, self.numeric[name]] if name in self.numeric else self.table[name]

    def take(self, rows: np.ndarray | None) -> Columns:
        """The rows at these positions, or all for None."""
        return self if rows is None else Columns(self.table.take(rows))

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """The named columns as numbers, (n, len(names)). It may be a view of the table."""
        if not all(name in self.numeric for name in names):
            return np.array([as_numbers(self[name]) for name in names]).T
        positions = [self.numeric[name] for name in names]
        first = positions[0] if positions else 0
        if positions == list(range(first, first + len(positions))):
            return self._values[:, first : first + len(positions)]
        return self._values[:, positions]

    def missing(self) -> dict[str, np.ndarray]:
        """For each column that has missing cells, which they are. Blank text is missing."""
        found = {}
        if not all_finite(self._values):
            missing, names = np.isnan(self._values), list(self.numeric)
            found = {names[j]: missing[:, j] for j in np.flatnonzero(missing.any(axis=0))}
        for name in self.others:
            if (values := self.table[name]).dtype.kind in "mM":
                missing = values.isna().to_numpy()
            else:
                codes, labels = factorize(values)
                missing = _is_blank(labels)[codes]
            if missing.any():
                found[name] = missing
        return found


def _is_blank(labels: Sequence[Level]) -> np.ndarray:
    """For each code of `factorize`, with −1 last, whether it is a missing value."""
    return np.array([*(isinstance(label, str) and not label.strip() for label in labels), True])


def all_finite(values: np.ndarray) -> bool:
    """One pass and no temporary, unless the sum overflows. BLAS would leave a thread spinning."""
    if values.flags.forc:
        with np.errstate(all="ignore"):
            if np.isfinite(np.einsum("i->", values.ravel(order="K"))):
                return True
    return bool(np.isfinite(values).all())


def require_finite(values: np.ndarray, names: Sequence[str], index: pd.Index) -> None:
    """Refuse an infinite or undefined entry of a vector or matrix with these column names."""
    if not all_finite(values):
        matrix = values.reshape(len(values), -1)
        bad = ~np.isfinite(matrix)
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        count = int(bad[:, column].sum())
        raise InputError(
            f"{show(names[int(column)])} is {matrix[row, column]} in row {show(index[row])}"
            + (f", and not finite in {count:,} rows in all" if count > 1 else "")
            + ". Correct or remove such rows, or use a transform that is defined for them."
        )


def as_numbers(values: Any) -> np.ndarray:
    """Floats from an array or a column. Text must spell a number in every cell."""
    if not isinstance(values, pd.Series):
        if isinstance(values, str):
            raise InputError(f"{show(values)} is text. Put a column's name in `backticks`.")
        return np.asarray(values, dtype=float)
    if is_numeric(values.dtype):
        return values.to_numpy(dtype=float)
    if values.dtype.kind in "mM":
        raise InputError(
            f"Column {show(values.name)} holds dates or durations. Write days(...) around it "
            "for a number of days, or C(...) for categories."
        )
    codes, labels = factorize(values)
    numbers = np.array([*map(_parse_number, labels), np.nan])[codes]
    if (rows := np.flatnonzero(np.isnan(numbers) & ~_is_blank(labels)[codes])).size:
        cell = show(values.iloc[rows[0]])
        count = f" ({rows.size:,} such cells)" if rows.size > 1 else ""
        raise InputError(
            f"Column {show(values.name)} should hold numbers, but row {show(values.index[rows[0]])}"
            f" holds {cell}{count}. Correct such cells, or read the table with missing=[{cell}]"
            " to leave them out. If they are categories, fit with C(...) around the column."
        )
    return numbers


def _parse_number(label: Level) -> float:
    try:
        return np.nan if "_" in str(label) else float(label)  # Python reads "1_2" as 12
    except ValueError:
        return np.nan


def as_level(value: Any) -> Level:
    """A label that JSON can hold. A missing value makes floats of integers, so 2.0 is 2."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, float | Decimal):
        value = float(value)
        return int(value) if value.is_integer() and abs(value) <= 2**53 else value
    return value if isinstance(value, str | int) else str(value).removesuffix(" 00:00:00")


def factorize(values: np.ndarray | pd.Series) -> tuple[np.ndarray, list[Level]]:
    """Codes (−1 if missing) and the labels that occur: sorted, or in a Categorical's order."""
    try:
        codes, uniques = pd.factorize(values, sort=True)
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            f"Column {show(getattr(values, 'name', ''))} holds cells that are neither numbers nor "
            f"labels ({error}). Convert it, or leave it out."
        ) from None
    labels = uniques.tolist()
    return codes, labels if uniques.dtype == "str" else [as_level(label) for label in labels]


def level_codes(values: Any, levels: Sequence[Level], name: str, index: pd.Index) -> np.ndarray:
    """The position of each value among `levels`. A file may turn 1 into "1", or the reverse."""
    codes, labels = factorize(values)
    known: dict[Level, int] = {str(level): k for k, level in enumerate(levels)}
    known |= {level: k for k, level in enumerate(levels)}
    found = [known.get(x, known.get(str(x), -1)) for x in labels]
    if -1 in found and all(str(level) == str(level).lower() for level in levels):
        # Training refuses labels that differ only in case, so these are the same labels.
        found = [known.get(x, known.get(str(x).lower(), -1)) for x in labels]
    positions = np.array([*found, -1])[codes]
    if positions.size and positions.min() < 0:
        row = int(positions.argmin())
        label = labels[codes[row]] if codes[row] >= 0 else np.nan
        raise InputError(
            f"{show(name)} has the level {show(label)} in row {show(index[row])}, which the "
            f"design has not seen. {suggestion(str(label), map(str, levels), 'levels')} "
            "Correct or remove such rows, or fit on data that have this level."
        )
    return positions
