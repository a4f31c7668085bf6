"""Which rows a design uses, how often, and with what weights and offsets."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.bases import State
from bayesreg.design.columns import Columns, as_numbers, pick, quoted, require_finite, show
from bayesreg.design.evaluation import evaluate
from bayesreg.design.expressions import Factor
from bayesreg.design.limits import MAX_REPEATED_ROWS, check_size
from bayesreg.errors import InputError, listing
from bayesreg.io.formats import TableFormat

NO_ROWS = pd.RangeIndex(0)


@dataclass(frozen=True)
class Sources:
    """Where a design's weights, counts and offset came from, so that new rows can supply theirs.

    weights, offset, counts: the columns that those arguments named.
    offset_given: whether the argument was used, as a name or as an array.
    offset_terms: what the formula has in `offset(...)`, with what that has `learned`.
    """

    weights: str | None = None
    offset: str | None = None
    offset_given: bool = False
    offset_terms: tuple[Factor, ...] = ()
    learned: dict[str, State] = field(default_factory=dict)
    counts: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], terms: tuple[Factor, ...] = ()) -> Sources:
        """`given` has `weights`, `counts` and `offset`."""
        names: Any = {what: it for what, it in given.items() if isinstance(it, str)}
        return cls(**names, offset_given=given["offset"] is not None, offset_terms=terms)

    def total_offset(
        self, given: np.ndarray | None, columns: Columns, *, learn: bool = False
    ) -> np.ndarray | None:
        for factor in self.offset_terms:
            values = as_numbers(evaluate(factor.tree, columns, self.learned, learn=learn))
            if values.shape != (len(columns.index),):
                raise InputError(f"offset({factor.name}) must have one value for each row.")
            require_finite(values, [f"offset({factor.name})"], columns.index)
            given = values.copy() if given is None else given + values
        return given


def require_same_order(values: Any, index: pd.Index, what: str, others: pd.Index = NO_ROWS) -> None:
    """Rows are matched by position, which is surely wrong if the same labels are shuffled.

    `others` are the labels of further rows, among which `values` may have been shuffled too.
    """
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(index):
        return
    known = index.append(others) if len(others) else index
    if values.index.nlevels == index.nlevels and values.index.isin(known).all():
        raise InputError(
            f"{what} has the table's row labels in another order. Align it with "
            ".loc[table.index], or pass .to_numpy() to match rows by position."
        )


def row_values(
    given: Any, what: str, table: pd.DataFrame | None, index: pd.Index
) -> np.ndarray | None:
    """One number for each row, from a column's name or an array. A missing one is NaN."""
    if given is None:
        return None
    if isinstance(given, str):
        if table is None:
            raise InputError(f"{what}={show(given)} names a column, but X has no names.")
        given = pick(table, [given])[given]
    try:
        values = np.array(as_numbers(given))
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a column's name or numbers: {error}.") from None
    if values.shape != (len(index),):
        raise InputError(
            f"{what} has shape {values.shape}. It needs one number for each of {len(index):,} rows."
        )
    require_same_order(given, index, what)
    bad, rule = np.isinf(values), "finite"
    if what != "offset":
        bad, rule = bad | (values < 0), "finite and not negative"
    if what == "counts":
        bad, rule = bad | (values > np.floor(values)), "whole numbers from 0 (or else use weights)"
    if bad.any():
        row = int(bad.argmax())
        raise InputError(f"{what} is {values[row]:g} in row {show(index[row])}. Make them {rule}.")
    return values


def describe_missing(
    counts: Mapping[str, int], spellings: Mapping[str, list[str]] | None = None
) -> str:
    written = {name: f" written {quoted(cells)}" for name, cells in (spellings or {}).items()}
    worst = sorted(counts.items(), key=lambda item: -item[1])
    return listing(
        (f"{count:,} in {show(name)}{written.get(name, '')}" for name, count in worst), 5
    )


@dataclass(frozen=True)
class DroppedRows:
    """Of so many `rows`, those left out as `incomplete` or `unweighted`.

    gaps, spellings: by column, the number of missing values, and how the file wrote them.
    """

    rows: int = 0
    incomplete: int = 0
    unweighted: int = 0
    gaps: Mapping[str, int] = field(default_factory=dict)
    spellings: Mapping[str, list[str]] = field(default_factory=dict)

    def __add__(self, other: DroppedRows) -> DroppedRows:
        return DroppedRows(
            self.rows + other.rows,
            self.incomplete + other.incomplete,
            self.unweighted + other.unweighted,
            dict(Counter(self.gaps) + Counter(other.gaps)),
            {**self.spellings, **other.spellings},
        )

    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.incomplete:
            notes.append(
                f"Dropped {self.incomplete:,} of {self.rows:,} rows with missing values "
                f"({describe_missing(self.gaps, self.spellings)}). To keep them, fill the gaps or "
                "leave those columns out."
            )
        if self.unweighted:
            notes.append(
                f"Dropped {self.unweighted:,} of {self.rows:,} rows with weight 0. "
                "Give them a positive weight to use them."
            )
        return tuple(notes)

    def nothing_left(self) -> InputError:
        if not self.rows:
            return InputError("There are no rows. Check the table and any filter applied to it.")
        if self.incomplete == self.rows:
            return InputError(
                f"All {self.rows:,} rows have missing values "
                f"({describe_missing(self.gaps, self.spellings)}). Leave out the emptiest columns."
            )
        return InputError("Every row has a weight or count of 0. Make some of them positive.")


@dataclass(frozen=True)
class Sample:
    """`positions` in the user's table (None for all, once each), and their weights and offsets."""

    positions: np.ndarray | None
    weights: np.ndarray | None
    offset: np.ndarray | None
    dropped: pd.Index
    losses: DroppedRows

    def __len__(self) -> int:
        return self.losses.rows if self.positions is None else len(self.positions)


def complete_mask(missing: Mapping[str, np.ndarray], n: int) -> np.ndarray:
    """Which of n rows have no missing value, from a mask of those in each column."""
    return ~reduce(np.logical_or, missing.values(), np.zeros(n, dtype=bool))


def repeated(positions: np.ndarray, counts: np.ndarray, width: int) -> np.ndarray:
    """Each position as often as its count, if rows of `width` numbers then fit in memory."""
    if (total := counts.sum()) > MAX_REPEATED_ROWS:
        raise InputError(
            f"The counts add up to {total:,.0f} rows, and the limit is {MAX_REPEATED_ROWS:,}. "
            "If each row is the mean of that many observations, pass them as weights."
        )
    check_size(int(total), width)
    return np.repeat(positions, counts.astype(int))


def sift_rows(
    index: pd.Index,
    missing: Mapping[str, np.ndarray],
    table: pd.DataFrame | None,
    width: int,
    **given: Any,
) -> Sample:
    """`given` has `weights`, `counts` and `offset`. A row holds about `width` numbers."""
    n, missing = len(index), dict(missing)
    values = {what: row_values(source, what, table, index) for what, source in given.items()}
    for what, column in values.items():
        if column is not None and np.isnan(column).any():
            missing[given[what] if isinstance(given[what], str) else what] = np.isnan(column)
    weights, counts, offset = values["weights"], values["counts"], values["offset"]
    complete = complete_mask(missing, n)
    usable = complete if weights is None else complete & (weights != 0)
    incomplete, dropped = (n - int(np.count_nonzero(mask)) for mask in (complete, usable))
    by_column = {name: int(mask.sum()) for name, mask in missing.items()}
    spellings = TableFormat.of(table).missing if missing else {}
    losses = DroppedRows(n, incomplete, dropped - incomplete, by_column, spellings)
    if not dropped and counts is None:
        return Sample(None, weights, offset, NO_ROWS, losses)
    positions = np.flatnonzero(usable)
    if counts is not None:
        positions, usable = repeated(positions, counts[positions], width), usable & (counts > 0)
    weights, offset = (None if v is None else v[positions] for v in (weights, offset))
    return Sample(positions, weights, offset, NO_ROWS if usable.all() else index[~usable], losses)
